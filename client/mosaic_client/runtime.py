"""The folder that holds the daemon's sockets, as the operator's programs find and check it."""

import os
import stat
from pathlib import Path

from mosaic_schema.errors import InvalidConfiguration

APPLICATION = "mosaic-dev"
_SOCKET_PATH_BYTES = 107


def folder() -> Path:
    given = Path(os.environ.get("XDG_RUNTIME_DIR", ""))
    usual = Path(f"/run/user/{os.getuid()}")
    if given.is_absolute():
        return given / APPLICATION
    import tempfile  # Slow to load.

    without_session = Path(tempfile.gettempdir(), f"runtime-{os.getuid()}")
    return (usual if os.access(usual, os.W_OK) else without_session) / APPLICATION


def operator_socket(runtime: Path) -> Path:
    return runtime / "operator" / "bus.sock"


def check(runtime: Path) -> None:
    """Refuses a folder in which another user could have put a socket."""
    if len(os.fsencode(operator_socket(runtime))) > _SOCKET_PATH_BYTES:
        raise InvalidConfiguration(
            f"{operator_socket(runtime)} is longer than the {_SOCKET_PATH_BYTES} bytes that a "
            "socket's path may have. Set XDG_RUNTIME_DIR to a shorter folder."
        )
    for folder in (runtime.parent, runtime):
        if not folder.exists():
            continue
        found = folder.stat()
        open_to_all = found.st_mode & stat.S_IWOTH and not found.st_mode & stat.S_ISVTX
        if found.st_uid not in (0, os.geteuid()) or open_to_all:
            raise InvalidConfiguration(
                f"Another user could replace the sockets in {folder}. Run `chmod 700` on it "
                "if it is yours, or set XDG_RUNTIME_DIR to a folder that is."
            )
