"""The tracker whose tasks live in a Vikunja project."""
