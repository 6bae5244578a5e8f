"""One daemon for each folder that it owns."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mosaic_broker.host.places import private_folder
from mosaic_schema.errors import StoreRefused


@contextmanager
def sole_owner(folder: Path) -> Iterator[None]:
    """Holds the folder's lock. The kernel frees it when this process dies, however it does."""
    path = private_folder(folder) / "daemon.lock"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(descriptor, 20).decode(errors="replace").strip()
            raise StoreRefused(
                f"Another mosaic-busd (pid {holder}) already owns {folder}. "
                "Use that one, or stop it first."
            ) from None
        os.pwrite(descriptor, b"%-10d\n" % os.getpid(), 0)
        yield
    finally:
        os.close(descriptor)
