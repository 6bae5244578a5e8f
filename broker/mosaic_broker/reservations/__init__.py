"""Reservations of a project's files."""
