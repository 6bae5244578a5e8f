"""The bus's own copy of each project's remote, and all that git does with it."""
