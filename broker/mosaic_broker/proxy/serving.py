"""Serves a run's connections, in a thread of its own. One that fails costs only itself."""

import logging
import re
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import h11
import httpx
import trio

from mosaic_broker.host import destinations
from mosaic_broker.host.destinations import Destination
from mosaic_broker.host.spools import Spool
from mosaic_broker.proxy import tunnels
from mosaic_broker.proxy.clients import Client, Refused, end_to_end
from mosaic_broker.proxy.metering import Meter
from mosaic_broker.proxy.permits import Permits
from mosaic_broker.proxy.policies import PORT, Home, Policy, Traffic
from mosaic_broker.proxy.reporting import Daemon
from mosaic_broker.proxy.routes import Routes
from mosaic_broker.proxy.upstreams import Unreachable, Upstreams

log = logging.getLogger(__name__)

#: More wait in the kernel's queue. Each takes two descriptors, of the usual 1,024.
_CONNECTIONS = 256
_ABSOLUTE = re.compile(r"http://([^/?#]*)([^#]*)", re.IGNORECASE)
_OWN = Destination("127.0.0.1", PORT)
_BROKEN = (OSError, trio.BrokenResourceError, trio.TooSlowError, h11.ProtocolError)


class Proxy:
    """Leaving its block cuts each connection, and reports the last counts."""

    def __init__(self, policy: Policy, home: Home | None = None) -> None:
        self._policy, self._upstreams = policy, Upstreams()
        daemon = Daemon(str(home.socket)) if home else None
        self._meter = Meter(daemon, Spool(home.spool)) if daemon and home else None
        self._permits = Permits(policy, daemon)
        self._routes = Routes(policy, self._upstreams, self._meter)
        self._room = trio.Semaphore(_CONNECTIONS)
        self._unreachable: str | None = None
        self._ready = threading.Event()
        self._thread = threading.Thread(target=trio.run, args=(self._run,), daemon=True)

    def __enter__(self) -> "Proxy":
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._token.run_sync_soon(self._nursery.cancel_scope.cancel)
        self._thread.join()

    @property
    def addresses(self) -> list[Destination]:
        """Where a sealed sandbox is to listen: for the proxy, and for each allowed local server."""
        return list(dict.fromkeys([_OWN, *self._permits.on_loopback]))

    def take_traffic(self) -> Traffic:
        """Since the last call."""
        permits = self._permits
        traffic = Traffic(permits.refused, permits.used, self._unreachable)
        permits.refused, permits.used, self._unreachable = [], False, None
        return traffic

    def serve(self, listener: socket.socket) -> None:
        self._token.run_sync_soon(self._nursery.start_soon, self._listen, listener)

    def await_listeners(self, line: socket.socket) -> None:
        """They come on `line`, from inside the sandbox."""
        self._token.run_sync_soon(self._nursery.start_soon, self._receive, line)

    async def _run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            self._token = trio.lowlevel.current_trio_token()
            try:
                await self._permits.refresh()
                if self._meter:
                    await self._meter.report()
                    self._nursery.start_soon(self._meter.keep_reporting)
            finally:
                self._ready.set()
            await trio.sleep_forever()
        if self._meter:
            await self._meter.report()

    async def _receive(self, line: socket.socket) -> None:
        with line:
            await trio.lowlevel.wait_readable(line)
            for descriptor in socket.recv_fds(line, 1, 250, socket.MSG_CMSG_CLOEXEC)[1]:
                self._nursery.start_soon(self._listen, socket.socket(fileno=descriptor))

    async def _listen(self, listening: socket.socket) -> None:
        with listening:
            listener, at = (
                trio.socket.from_stdlib_socket(listening),
                Destination(*listening.getsockname()[:2]),
            )
            forwards = self._policy.sealed and at != _OWN
            while True:
                try:
                    accepted, _ = await listener.accept()
                except OSError:  # No descriptor is free.
                    await trio.sleep(0.1)
                    continue
                await self._room.acquire()
                serve = partial(self._forward, at) if forwards else self._converse
                self._nursery.start_soon(self._guarded, serve, trio.SocketStream(accepted))

    async def _guarded(
        self, serve: Callable[[trio.SocketStream], Awaitable[None]], stream: trio.SocketStream
    ) -> None:
        try:
            async with stream:
                with suppress(Refused, *_BROKEN):
                    await serve(stream)
        except Exception as error:  # Its words could hold a key.
            log.error("busctl: a defect in the proxy, please report it: %s", type(error).__name__)
        finally:
            self._room.release()

    async def _forward(self, to: Destination, stream: trio.SocketStream) -> None:
        ways = await self._permits.ways_to(to, resolve=True)
        async with await self._upstreams.connect(ways, None) as server:
            await tunnels.relay(stream, server)

    async def _converse(self, stream: trio.SocketStream) -> None:
        client = Client(stream)
        try:
            while request := await client.next_request():
                await self._answer(client, request)
        except Refused as refusal:
            if isinstance(refusal, Unreachable):
                self._unreachable = refusal.cause
            await client.refuse(refusal)
        except httpx.InvalidURL:
            await client.refuse(Refused(400, "This is no valid address. Correct it."))
        except (httpx.TransportError, httpx.DecodingError) as error:
            broke = f"The server's reply broke off ({type(error).__name__}). Try again."
            await client.refuse(Refused(502, broke, "api_error"))

    async def _answer(self, client: Client, request: h11.Request) -> None:
        target = request.target.decode("latin-1")
        if target.startswith("/") and request.method != b"CONNECT":
            return await self._routes.serve(client, request, target)
        if not self._policy.sealed:
            raise Refused(403, "This run has the network, and needs no proxy. Connect directly.")
        if request.method == b"CONNECT":
            return await self._tunnel(client, _destination(target, None))
        if not (absolute := _ABSOLUTE.fullmatch(target)):
            raise Refused(400, "The proxy takes http:// addresses, and CONNECT for all others.")
        authority, path = absolute[1], "/" + absolute[2].removeprefix("/")
        if (to := _destination(authority, 80)) == _OWN:
            return await self._routes.serve(client, request, path)
        return await self._pass_on(client, request, to, authority, path)

    async def _tunnel(self, client: Client, to: Destination) -> None:
        proxy = self._upstreams.proxy_for(to, "https")
        ways = await self._permits.ways_to(to, resolve=not proxy)
        async with await self._upstreams.connect(ways, proxy) as server:
            sent = await client.become_tunnel()
            await tunnels.relay(client.stream, server, sent, None if to.address else to.host)

    async def _pass_on(
        self, client: Client, request: h11.Request, to: Destination, authority: str, path: str
    ) -> None:
        proxy = self._upstreams.proxy_for(to, "http")
        ways = await self._permits.ways_to(to, resolve=not proxy)
        urls = [httpx.URL(f"http://{way}").copy_with(raw_path=path.encode()) for way in ways]
        headers = [(b"host", authority.encode()), *end_to_end(request.headers)]
        async with self._upstreams.send(client, request, urls, headers, proxy) as reply:
            await client.begin(reply.status_code, end_to_end(reply.headers.raw))
            async for data in reply.aiter_raw():
                await client.write(data)
        await client.end()


def _destination(authority: str, port: int | None) -> Destination:
    try:
        if (found := destinations.parse(authority, port)).port:
            return found
        raise ValueError("it lacks a port")
    except ValueError as error:
        raise Refused(400, f"That host is refused: {error}.") from None
