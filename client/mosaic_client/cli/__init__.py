"""`mosaic`, the command line of an agent."""
