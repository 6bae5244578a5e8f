"""The routes to the model and to the forge, which add a key that the run never sees."""

import hmac
import re
from contextlib import nullcontext
from urllib.parse import unquote

import h11
import httpx

from mosaic_broker.host import destinations
from mosaic_broker.proxy.clients import Client, Headers, Refused, end_to_end
from mosaic_broker.proxy.metering import Meter, Tab
from mosaic_broker.proxy.policies import Policy, Route
from mosaic_broker.proxy.upstreams import Unreachable, Upstreams

_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key", b"private-token")
#: With these a request could pass for another kind or another user's, or get a key back in pieces.
_DROPPED = (
    *(b"accept-encoding", b"range", b"sudo", b"forwarded", b"x-forwarded-host"),
    *(b"x-http-method", b"x-http-method-override", b"x-method-override"),
    *(b"x-original-url", b"x-rewrite-url"),
)
_METHODS = {"model": (b"GET", b"HEAD", b"POST", b"DELETE"), "forge": (b"GET", b"HEAD")}
_UPWARD = re.compile(r"(^|/)\.\.?(;.*)?(/|$)|\\|%2e|%2f|%5c", re.IGNORECASE)
_DISGUISED = re.compile(r"(^|[&;])(_method|sudo)=", re.IGNORECASE)
_COSTS_NOTHING = re.compile(r"/(messages/count_tokens|responses/input_tokens|count-tokens(:\w+)?)$")


class Routes:
    def __init__(self, policy: Policy, upstreams: Upstreams, meter: Meter | None) -> None:
        self._policy, self._upstreams, self._meter = policy, upstreams, meter

    async def serve(self, client: Client, request: h11.Request, target: str) -> None:
        route, url = self._find(request, target)
        metered = route.name == "model" and request.method == b"POST"
        meter = self._meter if metered and not _COSTS_NOTHING.search(url.path) else None
        size = int(dict(request.headers).get(b"content-length", 0))
        async with meter.tab(size) if meter else nullcontext(Tab(size)) as tab:
            try:
                await self._carry(client, request, route, url, tab)
            except Unreachable:
                tab.free = True
                raise
            finally:
                tab.request_bytes = client.received
        await client.end()

    async def _carry(
        self, client: Client, request: h11.Request, route: Route, url: httpx.URL, tab: Tab
    ) -> None:
        headers = [(b"host", url.netloc), (b"accept-encoding", b"identity")]
        headers += _with_key(end_to_end(request.headers, *_DROPPED), route.key)
        proxy = self._upstreams.proxy_for(destinations.of_url(route.upstream), url.scheme)
        scrubber = Scrubber((route.key or "").encode())
        async with self._upstreams.send(client, request, [url], headers, proxy) as reply:
            tab.free = not reply.is_success
            if reply.headers.get("content-encoding", "identity") not in (
                "identity",
                "gzip",
                "deflate",
            ):
                raise Refused(502, "The reply is in an encoding that cannot be read.", "api_error")
            passed = end_to_end(reply.headers.raw, b"content-length", b"content-encoding")
            passed = [(scrubber.whole(name), scrubber.whole(value)) for name, value in passed]
            await client.begin(reply.status_code, passed)
            async for data in reply.aiter_bytes():
                tab.reader.feed(data)
                await client.write(scrubber.feed(data))
            tab.whole = True
            await client.write(scrubber.held)

    def _find(self, request: h11.Request, target: str) -> tuple[Route, httpx.URL]:
        path, mark, query = target.partition("?")
        name, slash, rest = path.removeprefix("/").partition("/")
        if not (route := next((each for each in self._policy.routes if each.name == name), None)):
            raise Refused(
                404, "There is no such route. Use `MOSAIC_MODEL_URL` or `MOSAIC_FORGE_URL`."
            )
        if route.key and not self._policy.sealed and not self._has_placeholder(request):
            raise Refused(401, "Send the run's placeholder as the key.", "authentication_error")
        if request.method not in _METHODS[name] or _DISGUISED.search(unquote(query)):
            way = "It only reads. Ask the human." if name == "forge" else "Use GET or POST."
            raise Refused(405, f"This route does not carry that request. {way}")
        if _UPWARD.search(unquote(rest)):
            raise Refused(400, "A route's path may not lead upward. Take `..` out of it.")
        base = httpx.URL(route.upstream)
        start = base.raw_path.rstrip(b"/").decode()
        if name == "model" and rest.startswith("v1/"):  # Anthropic's clients add it by themselves.
            start = start.removesuffix("/v1")
        whole = start + slash + rest or "/"
        return route, base.copy_with(raw_path=f"{whole}{mark}{query}".encode())

    def _has_placeholder(self, request: h11.Request) -> bool:
        given = (value.split()[-1:] for name, value in request.headers if name in _KEY_HEADERS)
        return any(
            hmac.compare_digest(b"".join(last), self._policy.placeholder.encode()) for last in given
        )


def _with_key(headers: Headers, key: str | None) -> Headers:
    """In the headers where the client has put a key. Without one, a run's own login passes."""
    if not key:
        return headers
    usual = b"x-api-key" if b"anthropic-version" in dict(headers) else b"authorization"
    names = [name for name in _KEY_HEADERS if name in dict(headers)] or [usual]
    keys = [(name, b"Bearer " * (name == b"authorization") + key.encode()) for name in names]
    return end_to_end(headers, *_KEY_HEADERS) + keys


class Scrubber:
    """Takes a key out of a stream. It holds back only an end that could be the key's start."""

    def __init__(self, key: bytes) -> None:
        self._key, self.held = key, b""

    def whole(self, data: bytes) -> bytes:
        return data.replace(self._key, b"*" * len(self._key)) if self._key else data

    def feed(self, data: bytes) -> bytes:
        data = self.whole(self.held + data)
        starts = range(max(len(data) - len(self._key) + 1, 0), len(data))
        end = next((at for at in starts if self._key.startswith(data[at:])), len(data))
        self.held = data[end:]
        return data[:end]
