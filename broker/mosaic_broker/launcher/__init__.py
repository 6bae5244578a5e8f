"""Starts and supervises a run. It runs in the launcher process, never in the daemon."""
