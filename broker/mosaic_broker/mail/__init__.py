"""Mail between roles, and the bus's own notices."""
