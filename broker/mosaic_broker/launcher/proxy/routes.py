"""The routes to the model and to the forge, which add a key or a login that the run never sees.

A route leads to one fixed address. It refuses a method or a path that could take the secret
elsewhere, puts the secret in the request's headers, and takes it out of the reply should the API
repeat it. The forge's route only reads. The model's requests pass the `Meter`.

A login's token expires, so a `Lender` refreshes it, and a request that the API refuses is sent once
more.
"""

import hmac
import re
import time
from contextlib import AbstractAsyncContextManager, nullcontext
from http import HTTPStatus
from urllib.parse import unquote

import h11
import httpx
import trio

from mosaic_broker.host import destinations
from mosaic_broker.host.http_replies import cause_of
from mosaic_broker.launcher.proxy import logins
from mosaic_broker.launcher.proxy.clients import Client, Headers, end_to_end
from mosaic_broker.launcher.proxy.logins import MALFORMED, Content, Login, Token
from mosaic_broker.launcher.proxy.metering import Meter, MeteredRequest
from mosaic_broker.launcher.proxy.policies import Policy, Refused, Route, Unreachable
from mosaic_broker.launcher.proxy.upstreams import Upstreams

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
#: With a login a request may have to be sent twice, so it is held in memory.
_HELD_MEGABYTES, _HELD_REQUESTS = 64, 16

#: A token is refreshed this long before it expires.
_EARLY_SECONDS = 300
_TIMEOUT_SECONDS = 30


class Routes:
    def __init__(self, policy: Policy, upstreams: Upstreams, meter: Meter | None) -> None:
        self._policy, self._upstreams, self._meter = policy, upstreams, meter
        self._lenders = {r.name: Lender(r.login, upstreams) for r in policy.routes if r.login}
        self._holding = trio.Semaphore(_HELD_REQUESTS)

    async def serve(self, client: Client, request: h11.Request, target: str) -> None:
        route, rest = self._find(request, target)
        is_paid = route.name == "model" and request.method == b"POST"
        is_free = _COSTS_NOTHING.search(rest.partition("?")[0])
        meter = self._meter if is_paid and not is_free else None
        size = int(dict(request.headers).get(b"content-length", 0))
        counted = meter.counted(size, client.has_left) if meter else None
        async with counted or nullcontext(MeteredRequest(size)) as metered:
            try:
                if route.login:
                    await self._send_with_login(client, request, route, rest, metered)
                else:
                    await self._send_with_key(client, request, route, rest, metered)
            except Unreachable:
                metered.free = True
                raise
            finally:
                metered.request_bytes = client.received
        await client.end()

    async def _send_with_key(
        self, client: Client, request: h11.Request, route: Route, rest: str, metered: MeteredRequest
    ) -> None:
        headers = _with_key(end_to_end(request.headers, *_DROPPED), route.key)
        url = _upstream_url(route.name, route.upstream, rest)
        async with self._send(client, request, url, headers) as reply:
            await _pass_back(client, reply, route.key, metered)

    async def _send_with_login(
        self, client: Client, request: h11.Request, route: Route, rest: str, metered: MeteredRequest
    ) -> None:
        """If the API refuses the token, the request is sent once more, with a refreshed one."""
        lender = self._lenders[route.name]
        metered.free = True
        async with self._holding:
            body = await _whole_body(client)
            token = await lender.token()
            for is_retry in (False, True):
                if is_retry:
                    token = await lender.refreshed_token(token)
                url = _upstream_url(route.name, lender.login.base_url or token.api, rest)
                headers = _with_token(end_to_end(request.headers, *_DROPPED), token)
                metered.free = False
                async with self._send(client, request, url, headers, body) as reply:
                    if reply.status_code != HTTPStatus.UNAUTHORIZED:
                        return await _pass_back(client, reply, token.secret, metered)
                    metered.free = True
        raise LoggedOut(lender.login, "is refused by the model's API, also after a refresh")

    def _send(
        self,
        client: Client,
        request: h11.Request,
        url: httpx.URL,
        headers: Headers,
        body: bytes | None = None,
    ) -> AbstractAsyncContextManager[httpx.Response]:
        headers = [(b"host", url.netloc), (b"accept-encoding", b"identity"), *headers]
        to = destinations.of_url(str(url.copy_with(raw_path=b"/")))
        proxy = self._upstreams.proxy_for(to, url.scheme)
        return self._upstreams.send(client, request, [url], headers, proxy, body)

    def _find(self, request: h11.Request, target: str) -> tuple[Route, str]:
        """The route, and what follows its name in the target."""
        path, mark, query = target.partition("?")
        name, slash, rest = path.removeprefix("/").partition("/")
        route = next((each for each in self._policy.routes if each.name == name), None)
        if not route:
            raise Refused(
                404, "There is no such route. Use `MOSAIC_MODEL_URL` or `MOSAIC_FORGE_URL`."
            )
        has_secret = route.key or route.login
        if has_secret and not self._policy.sealed and not self._has_placeholder(request):
            raise Refused(401, "Send the run's placeholder as the key.", "authentication_error")
        if request.method not in _METHODS[name] or _DISGUISED.search(unquote(query)):
            way = "It only reads. Ask the human." if name == "forge" else "Use GET or POST."
            raise Refused(405, f"This route does not carry that request. {way}")
        if _UPWARD.search(unquote(rest)):
            raise Refused(400, "A route's path may not lead upward. Take `..` out of it.")
        if route.login:
            allowed = route.login.subscription.requests
            if f"{request.method.decode()} /{rest}" not in allowed:
                raise Refused(403, f"The login is lent only for {', '.join(allowed)}. Use those.")
        return route, slash + rest + mark + query

    def _has_placeholder(self, request: h11.Request) -> bool:
        placeholder = self._policy.placeholder.encode()
        values = (value for name, value in request.headers if name in _KEY_HEADERS)
        keys = (b"".join(value.split()[-1:]) for value in values)  # Without any `Bearer`.
        return any(hmac.compare_digest(key, placeholder) for key in keys)


def _upstream_url(name: str, upstream: str, rest: str) -> httpx.URL:
    base = httpx.URL(upstream)
    start = base.raw_path.rstrip(b"/").decode()
    if name == "model" and rest.startswith("/v1/"):  # Anthropic's clients add it by themselves.
        start = start.removesuffix("/v1")
    return base.copy_with(raw_path=b"/" + (start + rest).removeprefix("/").encode())


async def _whole_body(client: Client) -> bytes:
    pieces = []
    async for piece in client.body():
        if client.received > _HELD_MEGABYTES * 2**20:
            message = f"The request has over {_HELD_MEGABYTES} MB. Send less."
            raise Refused(413, message, "request_too_large")
        pieces.append(piece)
    return b"".join(pieces)


async def _pass_back(
    client: Client, reply: httpx.Response, secret: str | None, metered: MeteredRequest
) -> None:
    scrubber = Scrubber((secret or "").encode())
    metered.free = not reply.is_success
    if reply.headers.get("content-encoding", "identity") not in ("identity", "gzip", "deflate"):
        raise Refused(502, "The reply is in an encoding that cannot be read.", "api_error")
    passed = end_to_end(reply.headers.raw, b"content-length", b"content-encoding")
    passed = [(scrubber.whole(name), scrubber.whole(value)) for name, value in passed]
    await client.begin(reply.status_code, passed)
    async for data in reply.aiter_bytes():
        metered.reader.feed(data)
        await client.write(scrubber.feed(data))
    metered.whole = True
    await client.write(scrubber.held)


def _with_token(headers: Headers, token: Token) -> Headers:
    ours = {"authorization": f"Bearer {token.secret}"} | token.headers
    added = [(name.encode(), value.encode()) for name, value in ours.items()]
    return end_to_end(headers, *_KEY_HEADERS, *dict(added)) + added


def _with_key(headers: Headers, key: str | None) -> Headers:
    """In the headers where the client has put a key. Without one, a run's own login passes."""
    if not key:
        return headers
    usual = b"x-api-key" if b"anthropic-version" in dict(headers) else b"authorization"
    names = [name for name in _KEY_HEADERS if name in dict(headers)] or [usual]
    bare = key.encode()
    keys = [(name, b"Bearer " + bare if name == b"authorization" else bare) for name in names]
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


class LoggedOut(Refused):
    """Only a new login helps."""

    def __init__(self, login: Login, why: str) -> None:
        message = f"The subscription's login {why}. The human has to run {login.way_out}."
        super().__init__(401, message, "authentication_error")


class Lender:
    """Gives the model's route a login's token, and refreshes it.

    Each run's supervisor has a lender of its own, and they all share one file. A vendor's refresh
    token works once, and a second use can end the whole login. So a lender takes the file's lock,
    reads it again, and asks the vendor only if nobody has refreshed it meanwhile. That happens in a
    thread which is never cancelled, so that a run which is being stopped still stores what it got.
    """

    def __init__(self, login: Login, upstreams: Upstreams) -> None:
        self.login, self._upstreams = login, upstreams
        #: A refresh token that the vendor has refused, and is not offered again.
        self._refused: str | None = None

    async def token(self) -> Token:
        token = self.login.subscription.token(self._read())
        if token.expires_at is None or token.expires_at > time.time() + _EARLY_SECONDS:
            return token
        try:
            return await self.refreshed_token(token)
        except Refused:
            if token.expires_at > time.time():
                return token
            raise

    async def refreshed_token(self, stale: Token) -> Token:
        try:
            return await trio.to_thread.run_sync(self._refresh, stale)
        except OSError as error:
            message = f"The login could not be stored ({error.strerror}). Tell the human."
            raise Refused(503, message, "api_error") from None

    def _read(self) -> Content:
        if not (content := self.login.read()):
            raise LoggedOut(self.login, "is gone, or cannot be read")
        return content

    def _refresh(self, stale: Token) -> Token:
        subscription = self.login.subscription
        with self.login.locked():
            file = self.login.file
            content = self._read()
            token = subscription.token(content)
            if token != stale:
                return token
            if token.refresh in (None, self._refused):
                raise LoggedOut(self.login, "has ended, and cannot be refreshed")
            logins.save(file, content)  # A full disk must show before the token is spent.
            reply = self._post(subscription.token_url, subscription.refresh_request(content))
            if reply.status_code in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED):
                self._refused = token.refresh
                raise LoggedOut(self.login, "has ended, and cannot be refreshed")
            try:
                content = subscription.refreshed(content, reply.raise_for_status().json())
                token = subscription.token(content)
            except (httpx.HTTPStatusError, *MALFORMED):  # Its words could hold a token.
                raise Refused(
                    502,
                    f"The login server gave no token (status {reply.status_code}). Try again "
                    f"later. If that lasts, the human has to run {self.login.way_out}.",
                    "api_error",
                ) from None
            logins.save(file, content)
            return token

    def _post(self, url: str, body: Content) -> httpx.Response:
        to = destinations.of_url(url)
        proxy = self._upstreams.proxy_for(to, httpx.URL(url).scheme)
        try:
            with httpx.Client(
                verify=self._upstreams.trust, proxy=proxy, trust_env=False, timeout=_TIMEOUT_SECONDS
            ) as client:
                return client.post(url, json=body)
        except httpx.HTTPError as error:
            raise Unreachable(f"The login server {to.host}", cause_of(error)) from None
