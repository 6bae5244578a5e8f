"""Listens for a run's connections, and gives each a task.

A sealed sandbox has a network of its own with nothing in it. Its first program opens listening
sockets there and sends them out over a socket pair (launcher/commands.py), so the proxy accepts
inside the sandbox and dials outside it. A run that is not sealed reaches the routes at a port on
the machine's own loopback.
"""

import logging
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import trio

from mosaic_broker.host.destinations import Destination
from mosaic_broker.host.waiting import background_tasks
from mosaic_broker.launcher.proxy.metering import Meter
from mosaic_broker.launcher.proxy.policies import PROXY_ADDRESS, Daemon, Permits, Policy

if TYPE_CHECKING:
    from mosaic_broker.launcher.proxy.connections import Connections

log = logging.getLogger(__name__)

#: More wait in the kernel's queue. Each takes two descriptors, of the usual 1,024.
_CONNECTIONS = 256


@asynccontextmanager
async def open_proxy(
    policy: Policy,
    daemon: Daemon | None = None,
    meter: Meter | None = None,
    listener: socket.socket | None = None,
) -> AsyncIterator["Proxy"]:
    """Leaving the block cuts each connection, and reports the last counts."""
    permits = Permits(policy, daemon)
    await permits.refresh()
    async with background_tasks() as tasks:
        proxy = Proxy(tasks, policy, permits, meter)
        if meter:
            await meter.report()
            tasks.start_soon(meter.keep_reporting)
        if listener:
            tasks.start_soon(proxy.listen, listener)
        yield proxy
    if meter:
        await meter.report()


class Proxy:
    def __init__(
        self, tasks: trio.Nursery, policy: Policy, permits: Permits, meter: Meter | None
    ) -> None:
        self._tasks, self._policy, self.permits, self._meter = tasks, policy, permits, meter
        self._room = trio.Semaphore(_CONNECTIONS)
        self._last_sandbox = trio.CancelScope()

    @property
    def addresses(self) -> list[Destination]:
        """Where a sealed sandbox is to listen: for the proxy, and for each allowed local server."""
        return list(dict.fromkeys([PROXY_ADDRESS, *self.permits.on_loopback]))

    def await_listeners(self, line: socket.socket) -> None:
        """They come on `line`, from inside the sandbox. Those of the one before are closed."""
        self._last_sandbox.cancel()
        self._last_sandbox = trio.CancelScope()
        self._tasks.start_soon(self._receive, line, self._last_sandbox)

    async def _receive(self, line: socket.socket, scope: trio.CancelScope) -> None:
        with scope:
            async with trio.open_nursery() as listeners:
                with line:
                    await trio.lowlevel.wait_readable(line)
                    for descriptor in socket.recv_fds(line, 1, 250, socket.MSG_CMSG_CLOEXEC)[1]:
                        listeners.start_soon(self.listen, socket.socket(fileno=descriptor))

    async def listen(self, listening: socket.socket) -> None:
        with trio.socket.from_stdlib_socket(listening) as listener:
            at = Destination(*listener.getsockname()[:2])
            while True:
                try:
                    accepted, _ = await listener.accept()
                except OSError:  # No descriptor is free.
                    await trio.sleep(0.1)
                    continue
                await self._room.acquire()
                self._tasks.start_soon(self._serve, trio.SocketStream(accepted), at)

    async def _serve(self, stream: trio.SocketStream, at: Destination) -> None:
        try:
            async with stream:
                await self._connections.serve(stream, at)
        except Exception as error:  # Its words could hold a key.
            log.error("busctl: a defect in the proxy, please report it: %s", type(error).__name__)
        finally:
            self._room.release()

    @cached_property
    def _connections(self) -> "Connections":
        """Loaded for the first connection, because httpx and h11 would slow every launch."""
        # httpx does without its own command line, which would load rich and pygments.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
        from mosaic_broker.launcher.proxy.connections import Connections

        return Connections(self._policy, self.permits, self._meter)
