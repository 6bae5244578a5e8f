"""The two listening sockets: inherited from systemd, or bound here."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mosaic_broker.host.places import private_folder
from mosaic_schema.errors import StoreRefused

_FIRST_INHERITED = 3


def inherited() -> dict[str, socket.socket]:
    """The sockets that systemd passed, by path. Children see neither them nor the variables."""
    given = {name: os.environ.pop(f"LISTEN_{name}", "") for name in ("PID", "FDS", "FDNAMES")}
    if given["PID"] != str(os.getpid()):
        return {}
    found = [socket.socket(fileno=_FIRST_INHERITED + n) for n in range(int(given["FDS"]))]
    for listening in found:
        listening.set_inheritable(False)
    return {str(listening.getsockname()): listening for listening in found}


@contextmanager
def listening_at(path: Path, passed: dict[str, socket.socket]) -> Iterator[socket.socket]:
    """The caller holds the runtime folder's lock, so no other daemon listens at `path`."""
    # The folder is never removed: confined runs have it mounted, and find a new socket in it.
    private_folder(path.parent).chmod(0o700)
    ours = str(path) not in passed
    with socket.socket(socket.AF_UNIX) if ours else passed[str(path)] as listening:
        if ours:
            _refuse_if_held(path)
            path.unlink(missing_ok=True)
            listening.bind(str(path))
            listening.listen(socket.SOMAXCONN)
        path.chmod(0o600)
        listening.setblocking(False)
        try:
            yield listening
        finally:
            if ours:
                path.unlink(missing_ok=True)


def _refuse_if_held(path: Path) -> None:
    """Replacing a socket that systemd holds would leave the service deaf."""
    # A datagram socket tells a live socket from a stale one without starting the service.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(str(path)) == errno.EPROTOTYPE:
            raise StoreRefused(
                f"Another process, probably systemd, listens on {path}. Use the service, "
                "or run `systemctl --user stop mosaic-bus.socket` first."
            )
