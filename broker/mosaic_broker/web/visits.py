"""One request to the desk: its login, its connection to the daemon, and its reply.

The templates are filled here too. Every value is escaped, with its control characters spelled out.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import trio
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.views import phrases
from mosaic_broker.web.logins import SESSION_SECONDS, Logins, Provider
from mosaic_broker.web.site import Site
from mosaic_client import briefing, rendering
from mosaic_client.blocking import all_decisions
from mosaic_schema import errors
from mosaic_schema.inert import inert, short
from mosaic_schema.runs import TeamStatus
from mosaic_schema.wire import BUS, HUMAN

T = TypeVar("T")

_AWAY = "The daemon is away. This page comes back when it does, and `busctl doctor` says why."
_BODY_SECONDS = 20
_STATUSES: dict[type, int] = {
    errors.DaemonUnreachable: 503,
    errors.NotFound: 404,
    errors.UnknownName: 404,
}

_LINES = {"diff ": "file", "@@": "hunk", "+": "added", "-": "removed"}
_HEADINGS = ("index ", "--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null")


@dataclass(frozen=True)
class Desk:
    site: Site
    logins: Logins
    provider: Provider | None

    def cookie(self, name: str = "login") -> str:
        """Desks on other ports of one host share their cookies, so the port is in the name."""
        prefix = "__Host-" if self.site.is_secure else ""
        return f"{prefix}mosaic-{name}-{self.site.port}"


@dataclass
class Visit:
    desk: Desk
    request: Request
    bus: LocalBus
    body: bytes

    @cached_property
    def team(self) -> TeamStatus:
        return self.bus.status()

    @property
    def token(self) -> str:
        return self.request.cookies.get(self.desk.cookie(), "")

    def is_logged_in(self) -> bool:
        if not (login := self.desk.logins.find(self.token)):
            return False
        keys = [key.fingerprint for key in self.bus.list_passkeys().passkeys]
        return login.passkey in (None, *keys)

    def given(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise HTTPException(400, "That request is malformed. Reload the page.") from None

    def word(self, name: str) -> str | None:
        """From the path, or else the query."""
        return self.request.path_params.get(name) or self.request.query_params.get(name) or None

    def number(self, name: str) -> int:
        text = self.word(name) or "0"
        return int(text) if text.isascii() and text.isdigit() and len(text) < 18 else 0

    def page(self, name: str, **context: Any) -> Response:
        mine = sum(each.route_to == HUMAN for each in all_decisions(self.bus.open_decisions))
        frame = {"team": self.team, "several": len(self.team.projects) > 1, "to_decide": mine}
        return HTMLResponse(render(name, path=self.request.url.path, **frame, **context))

    def keep(
        self, response: Response, value: str, name: str = "login", seconds: int = SESSION_SECONDS
    ) -> Response:
        # Lax, or a link in a notification would always find the human logged out.
        secure = self.desk.site.is_secure
        response.set_cookie(
            self.desk.cookie(name), value, seconds, secure=secure, httponly=True, samesite="lax"
        )
        return response


View = Callable[[Visit], Response]


def endpoint(desk: Desk, view: View, *, public: bool) -> Callable[[Request], Awaitable[Response]]:
    """A view blocks, so it runs in a thread."""

    def visit(request: Request, body: bytes) -> Response:
        with LocalBus(desk.site.places) as bus:
            visiting = Visit(desk, request, bus, body)
            if public or visiting.is_logged_in():
                return view(visiting)
        if request.method != "GET":
            raise HTTPException(401, "You are logged out. Reload the page, and log in.")
        wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"/login?next={quote(wanted, safe='')}", 303)

    async def handle(request: Request) -> Response:
        try:
            with trio.fail_after(_BODY_SECONDS):
                body = await request.body()
            return await trio.to_thread.run_sync(visit, request, body)
        except (trio.TooSlowError, ClientDisconnect):
            return Response(status_code=408)
        except errors.Refusal as refusal:
            status = _STATUSES.get(type(refusal), 403 if "Signature" in refusal.name else 409)
            words = _AWAY if isinstance(refusal, errors.DaemonUnreachable) else refusal.message
            return failure(request, HTTPException(status, words))

    return handle


def failure(request: Request, error: Exception) -> Response:
    status, words = 500, "Mosaic Bus hit a defect. The desk's log has it."
    if isinstance(error, HTTPException):
        status, words = error.status_code, error.detail
    if request.method != "GET":
        return JSONResponse({"message": words}, status)
    return HTMLResponse(render("failure", words=words, away=status == 503), status)


def render(name: str, **context: Any) -> str:
    return _TEMPLATES.get_template(f"{name}.html").render(context)


def _text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return inert(value)
    return "" if value is None else value


def _url(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def _diff_lines(text: str) -> list[tuple[str, str]]:
    """Each line with its kind, without those that only repeat a file's name."""
    found = []
    heading = False
    for line in text.removesuffix("\n").split("\n") if text else ():
        kind = next((kind for start, kind in _LINES.items() if line.startswith(start)), "")
        heading = kind == "file" or (heading and kind != "hunk")
        if kind == "file":
            old, _, new = line.removeprefix("diff --git a/").partition(" b/")
            found.append((kind, new if old == new else line))
        elif not (heading and line.startswith(_HEADINGS)):
            found.append(("hunk" if heading else kind, line))
    return found


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    finalize=_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    phrases=phrases, wording=rendering, briefing=briefing, url=_url, BUS=BUS, HUMAN=HUMAN
)
_TEMPLATES.filters.update(short=short, age=phrases.age, clock=phrases.clock, diff_lines=_diff_lines)
