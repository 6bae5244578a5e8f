"""Reads a file in a role's home. A run can write there, so no link in it is followed."""

import os
import stat
from contextlib import ExitStack
from pathlib import Path

_LONGEST_BYTES = 4 * 1024 * 1024


def read(home: Path, name: str) -> str | None:
    """Empty if there is no such file. None if it is not a plain, readable text file."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with ExitStack() as opened:
            opened.callback(os.close, descriptor := os.open(home, os.O_RDONLY))
            for part in name.split("/"):
                opened.callback(os.close, descriptor := os.open(part, flags, dir_fd=descriptor))
            found = os.fstat(descriptor)
            if stat.S_ISREG(found.st_mode) and found.st_size <= _LONGEST_BYTES:
                return os.read(descriptor, _LONGEST_BYTES).decode("utf-8-sig")
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeError):
        pass
    return None
