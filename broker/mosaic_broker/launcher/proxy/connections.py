"""Answers one connection from the run. One that fails costs only itself.

A request for a path, such as `/model/...`, goes to a route. In a sealed run there are three more
kinds, each for an allowed host alone: `CONNECT` opens a tunnel, an `http://` address is passed on,
and a connection to the port of an allowed local server is forwarded as it is. Of a TLS connection
the proxy reads the server's name, and nothing else.
"""

import re
import ssl
from contextlib import suppress

import h11
import httpx
import trio

from mosaic_broker.host import destinations
from mosaic_broker.host.destinations import Destination
from mosaic_broker.launcher.proxy.clients import CHUNK_BYTES, Client, end_to_end
from mosaic_broker.launcher.proxy.metering import Meter
from mosaic_broker.launcher.proxy.policies import (
    PROXY_ADDRESS,
    Permits,
    Policy,
    Refused,
    Unreachable,
)
from mosaic_broker.launcher.proxy.routes import Routes
from mosaic_broker.launcher.proxy.upstreams import Upstreams

_ABSOLUTE = re.compile(r"http://([^/?#]*)([^#]*)", re.IGNORECASE)
_BROKEN = (OSError, trio.BrokenResourceError, trio.TooSlowError, h11.ProtocolError)
_HANDSHAKE = b"\x16"
_HELLO_BYTES = 64 * 1024


class Connections:
    def __init__(self, policy: Policy, permits: Permits, meter: Meter | None) -> None:
        self._policy, self._permits = policy, permits
        self._upstreams = Upstreams()
        self._routes = Routes(policy, self._upstreams, meter)

    async def serve(self, stream: trio.SocketStream, at: Destination) -> None:
        """`at` is the address to which the run has connected."""
        with suppress(Refused, *_BROKEN):
            if self._policy.sealed and at != PROXY_ADDRESS:
                await self._forward(at, stream)
            else:
                await self._converse(stream)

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
                self._permits.traffic.unreachable = refusal.cause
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
        to = _destination(authority, 80)
        if to == PROXY_ADDRESS:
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
        found = destinations.parse(authority, port)
        if found.port:
            return found
        raise ValueError("it lacks a port")
    except ValueError as error:
        raise Refused(400, f"That host is refused: {error}.") from None


async def relay(
    client: trio.abc.Stream, server: trio.abc.Stream, sent: bytes = b"", name: str | None = None
) -> None:
    """Carries bytes both ways, `sent` first. With a `name`, TLS may ask for no other server."""

    async def carry(source: trio.abc.Stream, target: trio.abc.Stream, first: bytes) -> None:
        with suppress(trio.BrokenResourceError):
            await target.send_all(first)
            while data := await source.receive_some(CHUNK_BYTES):
                await target.send_all(data)
            if isinstance(target, trio.SocketStream):
                await target.send_eof()  # The other direction goes on.
                return
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(carry, server, client, b"")  # Some servers speak first.
        try:
            first = await _checked_hello(client, sent, name) if name else sent
        except trio.BrokenResourceError:
            first = None
        if first is None:
            nursery.cancel_scope.cancel()
        else:
            nursery.start_soon(carry, client, server, first)


async def _checked_hello(client: trio.abc.Stream, sent: bytes, name: str) -> bytes | None:
    """The client's first bytes. None if its TLS names another server, at the same address."""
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
            more = bytes(await client.receive_some(CHUNK_BYTES))
            data += more
        except ssl.SSLError:  # It has no certificate, so it always ends here.
            break
    return data if [each.lower().removesuffix(".") for each in asked] == [name] else None
