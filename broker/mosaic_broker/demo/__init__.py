"""`busctl demo`: a real daemon and real agent processes in a temporary place."""
