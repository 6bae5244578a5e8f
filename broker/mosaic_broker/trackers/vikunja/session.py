"""One role's requests to one project: typed replies, paging, and what each failure means."""

import itertools
import re
from typing import Any, TypeVar

import msgspec

from mosaic_broker.trackers.vikunja import routes
from mosaic_broker.trackers.vikunja.routes import Route
from mosaic_broker.trackers.vikunja.shapes import Info, Page, Problem
from mosaic_broker.trackers.vikunja.transport import Reply, Transport
from mosaic_schema.errors import NotFound, Refusal, TrackerRefused

T = TypeVar("T")

OLDEST = (2, 5, 0)
PAGE_SIZE = 100
SEE_SETUP = "The operator can see what is missing with `busctl tracker setup`."
_NO_TASK, _ASSIGNED, _NO_ACCESS, _LABELLED, _FULL = 4002, 4021, 7003, 8001, 10004


class Session:
    """It holds the role's token, and so lives no longer than one call."""

    def __init__(self, transport: Transport, project: int, role: str, token: str) -> None:
        # An HTTP library would quote a malformed header in its error.
        if not re.fullmatch(r"[!-~]+", token):
            raise TrackerRefused(
                f"The Vikunja credential of {role} is not a token. It must hold the token alone."
            )
        self._transport, self.project, self.role, self._token = transport, project, role, token

    async def write(self, route: Route, *ids: int, **body: object) -> None:
        await self._send(route, ids, {}, body or None)

    async def make(self, shape: type[T], route: Route, *ids: int, **body: object) -> T:
        return _decode(await self._send(route, ids, {}, body), shape, self._transport)

    async def read(self, shape: type[T], route: Route, *ids: int, **query: str | int) -> T:
        return _decode(await self._send(route, ids, query, None), shape, self._transport)

    async def every(self, shape: type[Page[T]], route: Route, *ids: int) -> list[T]:
        found: list[T] = []
        for number in itertools.count(1):
            page = await self.read(shape, route, *ids, page=number, per_page=PAGE_SIZE)
            found += page.items or []
            if not page.items or len(found) >= page.total:
                break
        return found

    async def may(self, route: Route) -> bool:
        """Whether the token has the scope. Vikunja checks that first, and no id is 0."""
        path = route.path.replace("{}", "0")
        body = None if route.method in ("GET", "DELETE") else dict[str, Any]()
        return (await self._transport.send(route, path, self._token, {}, body)).status != 401

    async def _send(
        self, route: Route, ids: tuple[int, ...], query: dict[str, str | int], body: object
    ) -> Reply:
        reply = await self._transport.send(route, route.path.format(*ids), self._token, query, body)
        if reply.status < 300 or reply.status == 304:  # A PATCH that changes nothing gives 304.
            return reply
        try:
            problem = msgspec.json.decode(reply.content, type=Problem)
        except msgspec.DecodeError:
            problem = Problem()
        if problem.code in (_ASSIGNED, _LABELLED):
            return reply
        raise self._refusal(route, reply.status, problem)

    def _refusal(self, route: Route, status: int, problem: Problem) -> Refusal:
        where = f"Vikunja's project {self.project}"
        if problem.code == _NO_TASK:
            return NotFound(f"The task is not in {where}. List the tasks to find its number.")
        if status == 401:
            cause = f"The Vikunja token of {self.role} is wrong, has expired, or lacks the scope"
            words = f"{cause} {route.scope}. {SEE_SETUP}"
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
            words = f"Vikunja answered {route.method} with {status} {said!r}. " + (
                "The operator must check `tracker.baseUrl` and `tracker.projectId`."
                if status < 400 or status == 404
                else "Correct the value that it names."
            )
        return TrackerRefused(words)


async def require_version(transport: Transport) -> Info:
    reply = await transport.send(routes.INFO, routes.INFO.path, None, {}, None)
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
