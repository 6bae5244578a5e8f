"""Where tasks live: one interface, with a local and a Vikunja implementation."""
