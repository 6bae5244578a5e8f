"""Serves a run's connections, in a thread of its own. One that fails costs only itself."""

import logging
import re
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from ipaddress import ip_address

import h11
import httpx
import trio

from mosaic_broker.host import destinations
from mosaic_broker.host.destinations import Destination
from mosaic_broker.host.spools import Spool
from mosaic_broker.launcher.proxy.clients import CHUNK_BYTES, Client, Refused, end_to_end
from mosaic_broker.launcher.proxy.metering import Daemon, Meter
from mosaic_broker.launcher.proxy.policies import PORT, Home, Policy, Traffic
from mosaic_broker.launcher.proxy.routes import Routes
from mosaic_broker.launcher.proxy.upstreams import Unreachable, Upstreams
from mosaic_schema.egress import RefuseHost
from mosaic_schema.operator import Operator
from mosaic_schema.wire import Nothing

log = logging.getLogger(__name__)

#: More wait in the kernel's queue. Each takes two descriptors, of the usual 1,024.
_CONNECTIONS = 256
_ABSOLUTE = re.compile(r"http://([^/?#]*)([^#]*)", re.IGNORECASE)
_OWN = Destination("127.0.0.1", PORT)
_BROKEN = (OSError, trio.BrokenResourceError, trio.TooSlowError, h11.ProtocolError)

_AWAY = "The bus is away, so nobody can be asked now. Try again later."
_LISTED = "The operator can add it to `network.allow`."
_REMEMBERED = 50

_HANDSHAKE = b"\x16"
_HELLO_BYTES = 64 * 1024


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
            await relay(stream, server)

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
            await relay(client.stream, server, sent, None if to.address else to.host)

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


# Decides whether the run may reach a host, and at which addresses.


class Permits:
    def __init__(self, policy: Policy, daemon: Daemon | None) -> None:
        self._daemon = daemon
        #: Where no daemon is told: the hosts that were refused, and whether any was let through.
        self.refused: list[RefuseHost] = []
        self.used = False
        self._allowed, self._trusted, self._chatter = (
            list(map(destinations.entry, each))
            for each in (policy.allowed, policy.trusted, policy.chatter)
        )

    @property
    def on_loopback(self) -> list[Destination]:
        """The machine's own servers that are allowed. A tool asks no proxy for these."""
        found = (
            to for to in self._allowed + self._trusted if to.address and to.address.is_loopback
        )
        return list(dict.fromkeys(found))

    async def refresh(self) -> None:
        if self._daemon and (permits := await self._daemon.ask(Operator.permits, Nothing())):
            self._allowed = list(map(destinations.entry, permits.hosts))

    async def ways_to(self, wanted: Destination, *, resolve: bool) -> list[Destination]:
        """What may be dialled. A name is resolved once, unless an upstream proxy is to do that."""
        if not (trusted := destinations.allows(self._trusted, wanted)):
            await self.refresh()
            if not destinations.allows(self._allowed, wanted):
                advice = await self._refuse(wanted, RefuseHost(str(wanted.as_entry)))
                raise Refused(403, f"{wanted.as_entry} is not an allowed host. {advice}")
        if wanted.address or not resolve:
            self.used = True
            return [wanted]
        try:
            found = await trio.socket.getaddrinfo(wanted.host, 0, type=socket.SOCK_STREAM)
        except OSError:
            raise Unreachable(wanted, "its name cannot be resolved") from None
        addresses = list(dict.fromkeys(ip_address(each[4][0]) for each in found))
        ways = [
            Destination(str(address), wanted.port)
            for address in addresses
            if trusted or destinations.may_dial(self._allowed, address, wanted.port)
        ]
        if not ways:
            private = Destination(str(addresses[0]), wanted.port)
            advice = await self._refuse(wanted, RefuseHost(str(private), wanted.host))
            raise Refused(403, f"{wanted.host} leads to the private address {private}. {advice}")
        self.used = True
        return ways

    async def _refuse(self, wanted: Destination, refusal: RefuseHost) -> str:
        if not self._daemon and refusal not in self.refused and len(self.refused) < _REMEMBERED:
            self.refused.append(refusal)
        if not self._daemon or destinations.allows(self._chatter, wanted):
            return _LISTED
        recorded = await self._daemon.ask(Operator.refuse_host, refusal)
        return recorded.advice if recorded else _AWAY


# Carries bytes both ways. Of a TLS connection it reads the server's name, and nothing else.


async def relay(
    client: trio.abc.Stream, server: trio.abc.Stream, sent: bytes = b"", name: str | None = None
) -> None:
    """`sent` is what the client has sent ahead. With a `name`, TLS may ask for no other."""

    async def carry(source: trio.abc.Stream, target: trio.abc.Stream, data: bytes | None) -> None:
        try:
            if source is client and name:
                data = await _first_words(client, sent, name)
            if data is not None:
                await target.send_all(data)
                while more := await source.receive_some(CHUNK_BYTES):
                    await target.send_all(more)
                if isinstance(target, trio.SocketStream):
                    return await target.send_eof()
        except trio.BrokenResourceError:
            pass
        return nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(carry, client, server, sent)
        nursery.start_soon(carry, server, client, b"")


async def _first_words(client: trio.abc.Stream, sent: bytes, name: str) -> bytes | None:
    """None if they ask for another server, as one that shares an allowed host's address."""
    data = sent or bytes(await client.receive_some(CHUNK_BYTES))
    if not data.startswith(_HANDSHAKE):
        return data
    asked: list[str] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _, server, __: asked.append(server or name)
    reader = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    more = data
    while more and len(data) <= _HELLO_BYTES:
        incoming.write(more)
        try:
            reader.do_handshake()
        except ssl.SSLWantReadError:
            data += (more := bytes(await client.receive_some(CHUNK_BYTES)))
        except ssl.SSLError:  # It has no certificate, so it always ends here.
            break
    return data if [each.lower().removesuffix(".") for each in asked] == [name] else None
