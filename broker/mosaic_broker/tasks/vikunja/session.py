"""HTTP to Vikunja.

`Transport` bounds each request in time and size, and repeats it only where that is safe. `Session`
makes one role's requests to one project: typed replies, paging, and what each failure means.
"""

import itertools
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx
import msgspec
import trio

from mosaic_broker.host.backoff import Backoff
from mosaic_broker.host.destinations import is_loopback
from mosaic_broker.host.http_replies import Reply, ReplyTooLong, cause_of, exchange, is_token
from mosaic_broker.tasks.vikunja import api
from mosaic_broker.tasks.vikunja.api import Endpoint, Info, Page, Problem
from mosaic_schema.errors import NotFound, Refusal, TrackerRefused, TrackerUnavailable

Pause = Callable[[float], Awaitable[None]]

CALL_SECONDS = 20
MAX_REPLY_BYTES = 32 << 20
_RETRIES = 5
#: A server that is down is seldom back within seconds, and somebody is waiting.
_RECONNECTS = 2
_UNSENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_REPEATABLE = ("GET", "PUT", "PATCH")

T = TypeVar("T")

OLDEST = (2, 5, 0)
PAGE_SIZE = 100
SEE_SETUP = "The operator can see what is missing with `busctl tracker setup`."
#: Vikunja's error codes. `_ASSIGNED` and `_LABELLED` mean that the change was made already.
_NO_TASK, _ASSIGNED, _NO_ACCESS, _LABELLED, _FULL = 4002, 4021, 7003, 8001, 10004


class Transport:
    def __init__(self, base_url: str, pause: Pause = trio.sleep) -> None:
        self.url = base_url.rstrip("/")
        self._pause = pause
        try:
            address = httpx.URL(self.url)
        except httpx.InvalidURL as error:
            raise TrackerRefused(f"`tracker.baseUrl` is no address ({error}). Mend it.") from None
        self._client = httpx.AsyncClient(
            timeout=httpx.Timeout(8, connect=4),
            trust_env=not is_loopback(address.host),
            # Loading the certificates stalls the event loop, and plain HTTP has no use for them.
            verify=address.scheme == "https",
            headers={"Accept": "application/json"},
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
        method: str,
        path: str,
        token: str | None,
        query: Mapping[str, str | int],
        body: object,
    ) -> Reply:
        """Raises `TrackerUnavailable` in place of a 408, a 429 or a 5xx."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        content = None if body is None else msgspec.json.encode(body)
        if content:
            kind = "merge-patch+json" if method == "PATCH" else "json"
            headers["Content-Type"] = f"application/{kind}"
        request = self._client.build_request(
            method, f"{self.url}/api{path}", params=query, headers=headers, content=content
        )
        backoff = Backoff(first=0.25, longest=4)
        while True:
            again = method in _REPEATABLE
            wait = 0.0
            try:
                reply = await exchange(self._client, request, MAX_REPLY_BYTES)
            except ReplyTooLong:
                raise TrackerRefused(
                    f"Vikunja at {self.url} sent a reply of over {MAX_REPLY_BYTES:,} bytes. "
                    "The operator must shorten the project's longest descriptions or comments."
                ) from None
            except _UNSENT as error:
                again = backoff.failures < _RECONNECTS
                cause = f"cannot be reached ({cause_of(error)})"
            except httpx.HTTPError as error:
                cause = f"broke off its answer ({type(error).__name__})"
            else:
                if reply.status == 429:
                    again, wait = True, _reset(reply)
                    cause = "is limiting the rate of requests"
                elif reply.status >= 500 or reply.status == 408:
                    cause = f"failed with status {reply.status}"
                else:
                    return reply
            left = min(trio.current_effective_deadline() - trio.current_time(), CALL_SECONDS)
            pause = max(backoff.next(), wait)
            if not again or backoff.failures > _RETRIES or pause >= left:
                raise self._unavailable(cause)
            await self._pause(pause)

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


class Session:
    """It holds the role's token, and so lives no longer than one call."""

    def __init__(self, transport: Transport, project: int, role: str, token: str) -> None:
        if not is_token(token):
            raise TrackerRefused(
                f"The Vikunja credential of {role} is not a token. It must hold the token alone."
            )
        self._transport, self.project, self.role, self._token = transport, project, role, token

    async def write(self, endpoint: Endpoint, *ids: int, **body: object) -> None:
        await self._send(endpoint, ids, {}, body or None)

    async def make(self, shape: type[T], endpoint: Endpoint, *ids: int, **body: object) -> T:
        return _decode(await self._send(endpoint, ids, {}, body), shape, self._transport)

    async def read(self, shape: type[T], endpoint: Endpoint, *ids: int, **query: str | int) -> T:
        return _decode(await self._send(endpoint, ids, query, None), shape, self._transport)

    async def every(self, shape: type[Page[T]], endpoint: Endpoint, *ids: int) -> list[T]:
        found: list[T] = []
        for number in itertools.count(1):
            page = await self.read(shape, endpoint, *ids, page=number, per_page=PAGE_SIZE)
            found += page.items or []
            if not page.items or len(found) >= page.total:
                break
        return found

    async def may(self, endpoint: Endpoint) -> bool:
        """Whether the token has the scope. Vikunja checks that first, and no id is 0."""
        path = endpoint.path.replace("{}", "0")
        body = None if endpoint.method in ("GET", "DELETE") else dict[str, Any]()
        reply = await self._transport.send(endpoint.method, path, self._token, {}, body)
        return reply.status != 401

    async def _send(
        self, endpoint: Endpoint, ids: tuple[int, ...], query: dict[str, str | int], body: object
    ) -> Reply:
        path = endpoint.path.format(*ids)
        reply = await self._transport.send(endpoint.method, path, self._token, query, body)
        if reply.status < 300 or reply.status == 304:  # A PATCH that changes nothing gives 304.
            return reply
        try:
            problem = msgspec.json.decode(reply.content, type=Problem)
        except msgspec.DecodeError:
            problem = Problem()
        if problem.code in (_ASSIGNED, _LABELLED):
            return reply
        raise self._refusal(endpoint, reply.status, problem)

    def _refusal(self, endpoint: Endpoint, status: int, problem: Problem) -> Refusal:
        where = f"Vikunja's project {self.project}"
        if problem.code == _NO_TASK:
            return NotFound(f"The task is not in {where}. List the tasks to find its number.")
        if status == 401:
            cause = f"The Vikunja token of {self.role} is wrong, has expired, or lacks the scope"
            words = f"{cause} {endpoint.scope}. {SEE_SETUP}"
        elif problem.code == _NO_ACCESS:
            words = f"{where} is not shared with the assignee's user. {SEE_SETUP}"
        elif status == 403:
            words = f"{where} is not shared for writing with the user of {self.role}. {SEE_SETUP}"
        elif problem.code == _FULL:
            words = f"That bucket of {where} is full. Finish a task, or have its limit raised."
        else:
            fields = (f"{each.location}: {each.message}" for each in problem.errors or [])
            said = "; ".join([problem.detail or problem.message, *fields])
            said = said.replace(self._token, "")[:300]
            words = f"Vikunja answered {endpoint.method} with {status} {said!r}. " + (
                "The operator must check `tracker.baseUrl` and `tracker.projectId`."
                if status < 400 or status == 404
                else "Correct the value that it names."
            )
        return TrackerRefused(words)


async def require_version(transport: Transport) -> Info:
    reply = await transport.send(api.INFO.method, api.INFO.path, None, {}, None)
    info = _decode(reply, Info, transport)
    # A build from source may have no number, and gets the benefit of the doubt.
    number = re.match(r"v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})", info.version)
    if number and tuple(map(int, number.groups())) < OLDEST:
        raise TrackerRefused(
            f"Vikunja at {transport.url} is {number[0]}, which is too old. "
            f"The operator must upgrade it to {'.'.join(map(str, OLDEST))} or later."
        )
    return info


def _decode(reply: Reply, shape: type[T], transport: Transport) -> T:
    try:
        return msgspec.json.decode(reply.content, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        cause = "redirects" if 300 <= reply.status < 400 else f"is not Vikunja's API ({error})"
        raise TrackerRefused(
            f"What answers at {transport.url} {cause}. "
            "The operator must set `tracker.baseUrl` to Vikunja's own address, without /api."
        ) from None
