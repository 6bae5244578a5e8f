"""`busctl`, the command line of the operator."""
