"""Where the agent socket is."""

import os


def agent_socket() -> str:
    """The path that the launcher gave this run, else the daemon's usual one."""
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    return os.environ.get("MOSAIC_BUS_SOCKET") or f"{runtime}/mosaic-dev/agent/bus.sock"
