"""Replaces a file whole or not at all."""

import os
import tempfile
from pathlib import Path

from mosaic_broker.host.places import private_folder


def replace(path: Path, content: bytes, *, mode: int = 0o600, sync: bool = False) -> None:
    """A link there is replaced, and not followed. Until then the file has a hidden name."""
    descriptor, draft = tempfile.mkstemp(prefix=".", dir=private_folder(path.parent))
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            if sync:
                os.fsync(descriptor)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
