"""HTTP to a forge's API, with one token.

Each request is bounded in time and size, and none is repeated: the callers come round again. A
failure that may pass is a `RemoteUnavailable`, and one that needs a person a `ForgeRefused`. A read
sends the last reply's ETag, because GitHub does not count a request that finds nothing new. While
a rate limit lasts, nothing is sent at all.
"""

import os
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec
import trio

from mosaic_broker.host.destinations import is_loopback
from mosaic_broker.host.http_replies import Reply, ReplyTooLong, cause_of, exchange, is_token
from mosaic_schema.errors import ForgeRefused, Refusal, RemoteUnavailable
from mosaic_schema.inert import one_line

T = TypeVar("T")

_REPLY_BYTES, _TAIL_BYTES, _KEPT_BYTES = 32 << 20, 256 << 10, 16 << 20
_PAGES, _REDIRECTS = 100, 3
_LIMIT_SECONDS, _LONGEST_LIMIT_SECONDS = 60, 3600
NEW_TOKEN = "Give the bus another with `busctl setup --forge-token-file FILE`."


class Network(NamedTuple):
    """How the operator's git reaches the forge, where that is not the usual way."""

    proxy: str | None = None
    certificates: str | None = None
    verifies: bool = True


@dataclass
class Memory:
    """What a process keeps about one token at one forge."""

    #: By address, the least recently used first.
    replies: dict[str, Reply] = field(default_factory=dict)
    limited_until: float = 0
    #: The parts of the API that are closed to the token. Asking again would use up the limit.
    closed: set[str] = field(default_factory=set)

    def keep(self, url: str, reply: Reply) -> None:
        self.replies.pop(url, None)
        self.replies[url] = reply
        while sum(len(each.content) for each in self.replies.values()) > _KEPT_BYTES:
            del self.replies[next(iter(self.replies))]


@lru_cache(64)
def _memory_of(root: str, token: str | None) -> Memory:
    return Memory()


@lru_cache(16)
def _trusting(certificates: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=certificates and os.path.expanduser(certificates))


class Connection:
    """`root` is the forge's own address. Whoever makes one closes it."""

    def __init__(self, root: str, token: str | None, network: Network, seconds: float) -> None:
        if token is not None and not is_token(token):
            raise ForgeRefused(f"The `git` credential holds more than a token. {NEW_TOKEN}")
        self.root, self.memory = root, _memory_of(root, token)
        #: Sent with each request to the API.
        self.headers = {"Accept": "application/json"}
        self._token, self._seconds = token, seconds
        try:
            self._client = httpx.AsyncClient(
                timeout=seconds,
                proxy=network.proxy,
                trust_env=not is_loopback(httpx.URL(root).host),
                verify=network.verifies and _trusting(network.certificates),
                headers={"User-Agent": "mosaic-bus"},
            )
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise ForgeRefused(
                f"The bus cannot connect to {root} ({type(error).__name__}). Check "
                "`forge.baseUrl`, and git's `http.proxy` and `http.sslCAInfo`."
            ) from None

    async def aclose(self) -> None:
        await self._client.aclose()

    async def get(self, shape: type[T], url: str, **query: str | int) -> T:
        return self.decode(await self.send("GET", url, query), shape)

    async def get_if_shown(self, shape: type[T], url: str, **query: str | int) -> T | None:
        """None if it is not there, or the token may not see it."""
        reply = await self.send("GET", url, query)
        return None if reply.status in (403, 404, 405, 410) else self.decode(reply, shape)

    async def write(self, shape: type[T], method: str, url: str, **body: object) -> T:
        return self.decode(await self.send(method, url, body=body), shape)

    async def pages(
        self, url: str, query: Mapping[str, str | int], is_last: Callable[[Reply], bool]
    ) -> list[Reply]:
        """A link could lead anywhere, so they are asked for by number."""
        found: list[Reply] = []
        while len(found) < _PAGES:
            found.append(await self.send("GET", url, {**query, "page": len(found) + 1}))
            if is_last(found[-1]):
                return found
        raise ForgeRefused(f"{url} has over {_PAGES} pages, and the bus reads no more. Look there.")

    def decode(self, reply: Reply, shape: type[T]) -> T:
        if not 200 <= reply.status < 300:
            raise self.refusal(reply)
        try:
            return msgspec.json.decode(reply.content, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise self.unavailable(f"gave an answer that the bus cannot read ({error})") from None

    async def send(
        self,
        method: str,
        url: str,
        query: Mapping[str, str | int] | None = None,
        body: Mapping[str, Any] | None = None,
        *,
        follows: bool = True,
    ) -> Reply:
        """Raises for an outage or a rate limit. It follows a repository that has been renamed."""
        if time.time() < self.memory.limited_until:
            raise self._limited()
        address = httpx.URL(url, params=query or None)
        for _ in range(_REDIRECTS):
            reply = await self._send_once(method, address, body)
            moved = address.join(reply.headers.get("Location", ""))
            stays = (moved.scheme, moved.netloc) == (address.scheme, address.netloc)
            if not (follows and stays and reply.status in (301, 307, 308)):
                break
            address = moved
        if (wait := _rate_limit(reply)) is not None:
            self.memory.limited_until = time.time() + min(max(wait, 1), _LONGEST_LIMIT_SECONDS)
            raise self._limited()
        if reply.status >= 500 or reply.status == 408:
            raise self.unavailable(f"failed with status {reply.status}")
        return reply

    async def tail(self, url: str, *, with_token: bool = True) -> str | None:
        """The end of a text that may be long, or None. A redirect is followed without the token."""
        headers = self._credentials() if with_token else {}
        for _ in range(_REDIRECTS):
            try:
                request = self._client.build_request("GET", url, headers=headers)
                reply = await self._exchange(request, keep=_TAIL_BYTES)
                url = str(request.url.join(reply.headers.get("Location", "")))
            except (Refusal, httpx.InvalidURL):
                return None
            if reply.status == 200 and "html" not in reply.headers.get("Content-Type", ""):
                return self.scrubbed(reply.content.decode(errors="replace"))
            if "Location" not in reply.headers:
                break
            headers = {}
        return None

    def said(self, reply: Reply) -> str:
        """The forge's own words in a refusal."""
        try:
            problem = msgspec.json.decode(reply.content, type=_Problem)
        except (msgspec.DecodeError, UnicodeDecodeError):
            problem = _Problem()
        more = (e.get("message") if isinstance(e, dict) else e for e in problem.errors or ())
        words = " ".join(" ".join(map(str, filter(None, [problem.message, *more]))).split())
        return one_line(self.scrubbed(words), 500) or f"status {reply.status}"

    def scrubbed(self, text: str) -> str:
        return text.replace(self._token, "…") if self._token else text

    def refusal(self, reply: Reply) -> Refusal:
        said = f'"{self.said(reply)}"'
        if reply.status == 401:
            cause = f"does not take the business's `git` token, which may have expired: {said}"
        elif reply.status in (403, 404):
            cause = f"does not let the business's `git` token do what the bus needs: {said}"
        else:
            return self.unavailable(f"answered {reply.status}: {said}")
        return ForgeRefused(f"The forge at {self.root} {cause}. {NEW_TOKEN}")

    def unavailable(self, cause: str) -> RemoteUnavailable:
        return RemoteUnavailable(f"The forge at {self.root} {cause}. The bus tries again.")

    def _credentials(self) -> dict[str, str]:
        return self.headers | ({"Authorization": f"Bearer {self._token}"} if self._token else {})

    async def _send_once(self, method: str, url: httpx.URL, body: object) -> Reply:
        headers = self._credentials()
        known = self.memory.replies.get(str(url)) if method == "GET" else None
        if known:
            headers["If-None-Match"] = known.headers["ETag"]
        reply = await self._exchange(
            self._client.build_request(method, url, headers=headers, json=body)
        )
        if known and reply.status == 304:
            reply = known
        if method == "GET" and reply.status == 200 and "ETag" in reply.headers:
            self.memory.keep(str(url), reply)
        return reply

    async def _exchange(self, request: httpx.Request, keep: int | None = None) -> Reply:
        try:
            with trio.fail_after(2 * self._seconds):
                return await exchange(self._client, request, _REPLY_BYTES, keep)
        except ReplyTooLong:
            raise self.unavailable(f"sent a reply of over {_REPLY_BYTES:,} bytes") from None
        except (httpx.TimeoutException, trio.TooSlowError):
            raise self.unavailable(f"was silent for {self._seconds:g} s (`git.timeout`)") from None
        except httpx.HTTPError as error:
            raise self.unavailable(f"cannot be reached ({cause_of(error)})") from None

    def _limited(self) -> RemoteUnavailable:
        until = time.strftime("%H:%M UTC", time.gmtime(self.memory.limited_until))
        return self.unavailable(f"limits the rate of this token's requests until {until}")


class _Problem(msgspec.Struct):
    message: str | None = None
    errors: list[Any] | None = None


def _rate_limit(reply: Reply) -> float | None:
    """The seconds to wait, if that is what the reply means. GitHub also says it with a 403."""
    if reply.status not in (403, 429):
        return None
    if (after := reply.headers.get("Retry-After", "")).isdecimal():
        return int(after)
    reset = reply.headers.get("X-RateLimit-Reset", "")
    if reply.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return int(reset) - time.time()
    return _LIMIT_SECONDS if reply.status == 429 or b"rate limit" in reply.content else None
