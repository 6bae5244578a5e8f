"""Where the agent socket is. That says nothing of who is calling, which the daemon works out."""

import os

_SOCKET, _RUNTIME = b"MOSAIC_BUS_SOCKET", b"XDG_RUNTIME_DIR"


def agent_socket() -> str:
    """The path that the launcher gave this run, else the daemon's usual one."""
    given = {name: os.environb.get(name) for name in (_SOCKET, _RUNTIME)}
    pid = os.getppid()
    while pid and not any(given.values()):  # A script may have cleared its environment.
        given, pid = _inherited(pid)
    runtime = given.get(_RUNTIME) or b"/run/user/%d" % os.getuid()
    return os.fsdecode(given.get(_SOCKET) or runtime + b"/mosaic-dev/agent/bus.sock")


def _inherited(pid: int) -> tuple[dict[bytes, bytes | None], int]:
    """The two variables as the process was started with them, and its parent."""
    try:
        with open(f"/proc/{pid}/environ", "rb") as environ, open(f"/proc/{pid}/stat", "rb") as stat:
            pairs = (entry.partition(b"=") for entry in environ.read().split(b"\0"))
            parent = int(stat.read().rpartition(b")")[2].split()[1])
    except OSError:
        return {}, 0
    return {name: value for name, _, value in pairs if name in (_SOCKET, _RUNTIME)}, parent
