"""The way onward: straight, or through the operator's own proxy."""

import base64
import ssl
import urllib.request
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import cached_property

import h11
import httpx
import trio

from mosaic_broker.host.destinations import Destination
from mosaic_broker.host.http_replies import cause_of
from mosaic_broker.launcher.proxy.clients import CHUNK_BYTES, Client, Headers
from mosaic_broker.launcher.proxy.policies import Unreachable

_CONNECT_SECONDS = 20
#: A model may think for minutes before its next byte.
_TIMEOUTS = httpx.Timeout(900, connect=_CONNECT_SECONDS).as_dict()


class Upstreams:
    def __init__(self) -> None:
        self._proxies = urllib.request.getproxies_environment()
        self._transports: dict[httpx.URL | None, httpx.AsyncHTTPTransport] = {}

    def proxy_for(self, to: Destination, scheme: str) -> httpx.URL | None:
        url = self._proxies.get(scheme) or self._proxies.get("all")
        exempt = urllib.request.proxy_bypass_environment(str(to), self._proxies)  # type: ignore[attr-defined]
        if not url or exempt or (to.address and to.address.is_loopback):
            return None
        with suppress(httpx.InvalidURL):
            proxy = httpx.URL(url if "://" in url else f"http://{url}")
            if proxy.scheme in ("http", "https"):
                return proxy
        raise Unreachable(to, "the operator's own proxy has no http:// or https:// address")

    async def connect(self, ways: list[Destination], proxy: httpx.URL | None) -> trio.abc.Stream:
        """To the first of `ways` that answers."""
        why = "it gave no answer"
        for way in ways:
            with trio.move_on_after(_CONNECT_SECONDS / len(ways)):
                try:
                    if proxy:
                        return await self._through(proxy, way)
                    return await trio.open_tcp_stream(way.host, way.port or 0)
                except (OSError, trio.BrokenResourceError, h11.ProtocolError):
                    why = "the connection failed"
        raise Unreachable(ways[0], why)

    @asynccontextmanager
    async def send(
        self,
        client: Client,
        request: h11.Request,
        urls: list[httpx.URL],
        headers: Headers,
        proxy: httpx.URL | None,
        body: bytes | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """Streams the request to the first of `urls` that answers. It follows no redirect.

        `body` is the request's, if that has been read already.
        """
        if b"transfer-encoding" in dict(request.headers):
            headers = [*headers, (b"transfer-encoding", b"chunked")]
        if proxy not in self._transports:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=10)
            self._transports[proxy] = httpx.AsyncHTTPTransport(
                self.trust, limits=limits, proxy=proxy
            )
        for url in urls:
            onward = httpx.Request(
                request.method.decode(),
                url,
                headers=headers,
                stream=_Body(client) if body is None else httpx.ByteStream(body),
                extensions={"timeout": _TIMEOUTS},
            )
            try:
                reply = await self._transports[proxy].handle_async_request(onward)
            except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
                why = cause_of(error)
            else:
                async with aclosing(reply):
                    yield reply
                return
        raise Unreachable(urls[0].netloc.decode(), why)

    @cached_property
    def trust(self) -> ssl.SSLContext:
        """The machine's own certificates, and `SSL_CERT_FILE`."""
        return ssl.create_default_context()

    async def _through(self, proxy: httpx.URL, to: Destination) -> trio.abc.Stream:
        secure = proxy.scheme == "https"
        stream: trio.abc.Stream
        stream = await trio.open_tcp_stream(proxy.host, proxy.port or (443 if secure else 80))
        if secure:
            stream = trio.SSLStream(stream, self.trust, server_hostname=proxy.host)
        headers = [("host", str(to))]
        if proxy.username:
            login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
            headers.append(("proxy-authorization", f"Basic {login}"))
        http = h11.Connection(h11.CLIENT, CHUNK_BYTES)
        try:
            asking = h11.Request(method="CONNECT", target=str(to), headers=headers)
            await stream.send_all(http.send(asking))
            # Byte by byte, because a server that speaks first must not be read along with it.
            while not isinstance(answer := http.next_event(), h11.Response):
                http.receive_data(bytes(await stream.receive_some(1)))
            if answer.status_code // 100 != 2:
                raise Unreachable(to, f"the operator's own proxy answered {answer.status_code}")
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return stream


class _Body(httpx.AsyncByteStream):
    def __init__(self, client: Client) -> None:
        self._client = client

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._client.body()
