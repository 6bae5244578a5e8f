"""Typed clients for the bus: an agent's, blocking or for trio, and the operator's.

    with mosaic_client.Client() as bus:
        bus.send("reviewer", "The branch is ready.")

Read `exchange` first: it takes one call through its retries, and `blocking` and `awaiting` add the
socket. The rest is what runs inside an agent's sandbox: the `mosaic` command (`entry`, `cli`), the
harness `hook`, the `mcp_server`, and git's helpers. `rendering` words replies for all of them.

Names load on first use, so that the hook starts without msgspec and `Client` without trio.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from mosaic_client.awaiting import AsyncClient
    from mosaic_client.blocking import Client
    from mosaic_client.operator import OperatorClient
    from mosaic_schema.errors import Refusal

__all__ = ["AsyncClient", "Client", "OperatorClient", "Refusal"]

_HOMES = {
    "AsyncClient": "mosaic_client.awaiting",
    "Client": "mosaic_client.blocking",
    "OperatorClient": "mosaic_client.operator",
    "Refusal": "mosaic_schema.errors",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(__import__(_HOMES[name], fromlist=[name]), name)
