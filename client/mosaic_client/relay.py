"""One call to the daemon with the standard library alone, for the verbs that must start fast.

Importing msgspec takes longer than starting Python twice, and `socket` half as long as once.
"""

import _socket
import json
import time

from mosaic_client.address import agent_socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CONNECT_SECONDS = 1


class NotConnected(OSError):
    """No daemon accepted the connection, so the call was not made."""


def call(method: str, parameters: "dict[str, Any]", deadline: float) -> "Any":
    """The reply's parameters, by the monotonic `deadline`. Raises a `Refusal` or an OSError."""
    envelope = {"method": f"io.mosaicbus.Agent.{method}", "parameters": parameters}
    request = json.dumps(envelope, ensure_ascii=False).encode(errors="surrogateescape") + b"\0"
    connection = _connect()
    try:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        try:  # noqa: SIM105
            connection.sendall(request)
        except ConnectionError:
            pass  # A daemon that turns us away has said why.
        data = b""
        while not data.endswith(b"\0"):
            if not (more := connection.recv(65536)):
                raise ConnectionResetError("it closed the connection")
            data += more
    finally:
        connection.close()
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
