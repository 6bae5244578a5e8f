"""Reaches the daemon with the standard library alone, for the verbs that must start fast.

It finds the agent socket, makes one call, and words the failures that every client shares.
Importing msgspec takes longer than starting Python twice, and `socket` half as long as once. The
hook seldom needs the refusals, so they too load on first use.
"""

import _socket
import json
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from mosaic_schema.errors import Refusal

#: How long a daemon may take over a call that does not wait.
REPLY_SECONDS = 120
_CONNECT_SECONDS = 1
_SOCKET, _RUNTIME = b"MOSAIC_BUS_SOCKET", b"XDG_RUNTIME_DIR"


class NotConnected(OSError):
    """No daemon accepted the connection, so the call was not made."""


def call(method: str, parameters: "dict[str, Any]", deadline: float) -> "Any":
    """The reply's parameters, by the monotonic `deadline`. Raises a `Refusal` or an OSError."""
    connection = _connect()
    try:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        return _exchange(connection, method, {"parameters": parameters})
    finally:
        connection.close()


def upgrade(
    method: str, parameters: "dict[str, Any]", seconds: float
) -> "tuple[_socket.socket, Any]":
    """The connection that the call has upgraded, and the reply. It waits out a daemon's restart."""
    gives_up = time.monotonic() + seconds
    while True:
        try:
            connection = _connect()
            connection.settimeout(None)
            reply = _exchange(connection, method, {"parameters": parameters, "upgrade": True})
            connection.sendall(b"\n", _socket.MSG_NOSIGNAL)
            return connection, reply
        except (NotConnected, ConnectionError) as error:
            if time.monotonic() > gives_up:
                raise unreachable(agent_socket(), error) from None
            time.sleep(0.1)


def _exchange(connection: _socket.socket, method: str, fields: "dict[str, Any]") -> "Any":
    envelope = {"method": f"io.mosaicbus.Agent.{method}", **fields}
    request = json.dumps(envelope, ensure_ascii=False).encode(errors="surrogateescape") + b"\0"
    try:  # noqa: SIM105
        connection.sendall(request)
    except ConnectionError:
        pass  # A daemon that turns us away has said why.
    data = b""
    while not data.endswith(b"\0"):
        if not (more := connection.recv(65536)):
            raise ConnectionResetError("it closed the connection")
        data += more
    reply = json.loads(data[:-1])
    if "error" in reply:
        from mosaic_schema.errors import from_wire

        raise from_wire(reply["error"], reply["parameters"])
    return reply["parameters"]


def _connect() -> _socket.socket:
    gives_up = time.monotonic() + _CONNECT_SECONDS
    while True:
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            connection.settimeout(_CONNECT_SECONDS)
            connection.connect(agent_socket())
            return connection
        except OSError as error:
            connection.close()
            if time.monotonic() > gives_up:
                raise NotConnected(*error.args) from None
            time.sleep(0.1)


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


def fresh_key() -> str:
    """An idempotency key. Keys that rise with time land together in the daemon's index."""
    return f"{time.time_ns():x}{os.urandom(6).hex()}"


def outcome_unknown(method: str, key: str | None) -> "Refusal":
    from mosaic_schema.errors import OutcomeUnknown

    way = f"Repeating it with the key {key} is safe." if key else "Check before repeating it."
    return OutcomeUnknown(
        f"The daemon went away before it answered {method}, "
        f"which may or may not have taken effect. {way}"
    )


def unreachable(path: str, error: OSError) -> "Refusal":
    from mosaic_schema.errors import DaemonUnreachable

    return DaemonUnreachable(
        f"No daemon answers at {path} ({error.strerror or error}). "
        "The operator starts it with `mosaic-busd` or `systemctl --user start mosaic-bus`."
    )
