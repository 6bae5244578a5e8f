"""The types, vocabularies, errors and framing that the daemon and its clients share. No I/O."""

__version__ = "0.3.0"
