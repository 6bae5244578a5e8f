"""`mosaic mcp`: the bus as tools for a model."""
