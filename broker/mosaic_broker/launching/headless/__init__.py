"""Drives a harness that has no terminal, from the run's supervisor."""
