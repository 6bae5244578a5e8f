"""HTTP to Vikunja: bounded in time and size, and repeated only where that is safe."""

import ipaddress
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import httpx
import msgspec
import trio

from mosaic_broker.trackers.vikunja.routes import Route
from mosaic_schema.errors import TrackerRefused, TrackerUnavailable

Pause = Callable[[float], Awaitable[None]]

CALL_SECONDS = 20
MAX_REPLY_BYTES = 32 << 20
_PAUSES = (0.25, 0.5, 1, 2, 4)
#: A server that is down is seldom back within seconds, and somebody is waiting.
_RECONNECTS = 2
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_REPEATABLE = ("GET", "PUT", "PATCH")


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    content: bytes


class Transport:
    def __init__(self, base_url: str, pause: Pause = trio.sleep) -> None:
        self.url, self._pause = base_url.rstrip("/"), pause
        try:
            address = httpx.URL(self.url)
        except httpx.InvalidURL as error:
            raise TrackerRefused(f"`tracker.baseUrl` is no address ({error}). Mend it.") from None
        self._client = httpx.AsyncClient(
            timeout=httpx.Timeout(8, connect=4),
            trust_env=not _is_loopback(address.host),
            # Loading the certificates stalls the event loop, and plain HTTP has no use for them.
            verify=address.scheme == "https",
            # A compressed reply could unpack to any size.
            headers={"Accept": "application/json", "Accept-Encoding": "identity"},
        )

    async def aclose(self) -> None:
        await self._client.aclose()

    @contextmanager
    def deadline(self) -> Iterator[None]:
        """For all the requests of one call together."""
        with trio.move_on_after(CALL_SECONDS) as scope:
            yield
        if scope.cancelled_caught:
            raise self._unavailable(f"did not answer within {CALL_SECONDS} s")

    async def send(
        self,
        route: Route,
        path: str,
        token: str | None,
        query: Mapping[str, str | int],
        body: object,
    ) -> Reply:
        """Raises `TrackerUnavailable` in place of a 408, a 429 or a 5xx."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        content = None if body is None else msgspec.json.encode(body)
        if content:
            kind = "merge-patch+json" if route.method == "PATCH" else "json"
            headers["Content-Type"] = f"application/{kind}"
        request = self._client.build_request(
            route.method, f"{self.url}/api{path}", params=query, headers=headers, content=content
        )
        for attempt, pause in enumerate((*_PAUSES, None)):
            again, wait = route.method in _REPEATABLE, 0.0
            try:
                reply = await self._exchange(request)
            except _UNSENT as error:
                again, cause = (
                    attempt < _RECONNECTS,
                    f"cannot be reached ({str(error) or 'no reply'})",
                )
            except httpx.HTTPError as error:
                cause = f"broke off its answer ({type(error).__name__})"
            else:
                if reply.status == 429:
                    again, cause, wait = True, "is limiting the rate of requests", _reset(reply)
                elif reply.status >= 500 or reply.status == 408:
                    cause = f"failed with status {reply.status}"
                else:
                    return reply
            left = min(trio.current_effective_deadline() - trio.current_time(), CALL_SECONDS)
            if not again or pause is None or max(pause, wait) >= left:
                break
            await self._pause(max(pause, wait))
        raise self._unavailable(cause)

    async def _exchange(self, request: httpx.Request) -> Reply:
        response = await self._client.send(request, stream=True)
        try:
            content = bytearray()
            async for chunk in response.aiter_raw():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise TrackerRefused(
                        f"Vikunja at {self.url} sent a reply of over {MAX_REPLY_BYTES:,} bytes. "
                        "The operator must shorten the project's longest descriptions or comments."
                    )
            return Reply(response.status_code, response.headers, bytes(content))
        finally:
            await response.aclose()

    def _unavailable(self, cause: str) -> TrackerUnavailable:
        return TrackerUnavailable(
            f"Vikunja at {self.url} {cause}. Try later, and tell the operator if it lasts."
        )


def _reset(reply: Reply) -> float:
    """The seconds until the rate limit's window ends."""
    try:
        return float(reply.headers.get("X-RateLimit-Reset", "")) - time.time()
    except ValueError:
        return 0


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
