"""Reads a file in a role's home. A run can write there, so no link in it is followed."""

from contextlib import suppress
from pathlib import Path

from mosaic_broker.host import files


def read(home: Path, name: str) -> str | None:
    """Empty if there is no such file. None if it is not a plain, readable text file."""
    if (content := files.read_below(home, name)) is not None:
        with suppress(UnicodeError):
            return content.decode("utf-8-sig")
    return None
