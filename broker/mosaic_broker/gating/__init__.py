"""Tells which actions of the vocabulary a shell command would take."""
