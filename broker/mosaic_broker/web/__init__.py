"""The web desk. A login only reads, and each write is signed by a passkey."""
