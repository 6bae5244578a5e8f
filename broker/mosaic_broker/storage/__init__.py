"""The two append-only databases, their one writer, and what is derived from them."""
