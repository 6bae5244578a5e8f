"""Reads the system, role, business and project files into one checked `Config`."""
