"""One request to the desk: its login, its connection to the daemon, and its reply."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import trio
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from mosaic_broker.host import processes
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.web.logins import SESSION_SECONDS, Login, Logins, Provider
from mosaic_broker.web.site import Site
from mosaic_broker.web.templating import frame, render
from mosaic_schema import errors
from mosaic_schema.passkeys import Passkey, Passkeys
from mosaic_schema.runs import TeamStatus

T = TypeVar("T")

BODY_BYTES = 256 * 1024
LOGGED_OUT = "You are logged out. Log in again: what you have typed is kept."
#: A daemon that takes longer over a small read counts as hung.
HUNG_SECONDS = 5
_BODY_SECONDS = 20
_STATUSES: dict[type, int] = {
    errors.DaemonUnreachable: 503,
    errors.OutcomeUnknown: 504,
    errors.NotFound: 404,
    errors.UnknownName: 404,
}


@dataclass(frozen=True)
class Desk:
    site: Site
    logins: Logins
    provider: Provider | None
    #: At a former address, which is served only until a passkey counts at the present one.
    moving_to: Site | None = None

    def cookie(self, name: str = "login") -> str:
        """Desks on other ports of one host share their cookies, so the port is in the name."""
        prefix = "__Host-" if self.site.is_secure else ""
        return f"{prefix}mosaic-{name}-{self.site.port}"

    def user_of(self, request: Request) -> int | None:
        """Who holds the connection's other end. Over HTTPS that is only ever the proxy."""
        if self.site.is_secure or not request.client:
            return None
        ends = request.client.port, request.scope["server"][1]
        users = {each.user for each in processes.tcp_sockets() if each[:2] == ends}
        return users.pop() if len(users) == 1 else None

    def login_of(self, request: Request) -> Login | None:
        login = self.logins.find(request.cookies.get(self.cookie(), ""))
        return login if login and login.user == self.user_of(request) else None


@dataclass
class Visit:
    desk: Desk
    request: Request
    bus: LocalBus
    body: bytes

    @cached_property
    def team(self) -> TeamStatus:
        return self.bus.status()

    @cached_property
    def passkeys(self) -> Passkeys:
        """The first thing that a visit asks, so it also finds a hung daemon."""
        self.bus.reply_seconds = HUNG_SECONDS
        try:
            return self.bus.list_passkeys()
        finally:
            self.bus.reply_seconds = None

    @property
    def keys(self) -> list[Passkey]:
        """Those that count at this address."""
        return self.desk.site.keys(self.passkeys)

    def is_logged_in(self) -> bool:
        if not (login := self.desk.login_of(self.request)):
            return False
        return login.passkey in (None, *(key.fingerprint for key in self.keys))

    def json_body(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise HTTPException(400, "That request is malformed. Reload the page.") from None

    def param(self, name: str) -> str | None:
        """From the path, or else the query."""
        return self.request.path_params.get(name) or self.request.query_params.get(name) or None

    def number(self, name: str) -> int:
        text = self.param(name) or "0"
        return int(text) if text.isascii() and text.isdigit() and len(text) < 18 else 0

    def page(self, name: str, **context: Any) -> Response:
        around = frame(self.request, self.bus, self.team)
        return HTMLResponse(render(name, **around, **context))

    def logged_in(
        self, response: Response, passkey: str | None, account: tuple[str, str] | None = None
    ) -> Response:
        token = self.desk.logins.open(passkey, account, self.desk.user_of(self.request))
        return self.with_cookie(response, token)

    def with_cookie(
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
            if desk.moving_to and not desk.moving_to.former_origins(visiting.passkeys):
                raise HTTPException(421, f"The desk has moved to {desk.moving_to.origin}.")
            if public or visiting.is_logged_in():
                return view(visiting)
        if request.method != "GET":
            raise HTTPException(401, LOGGED_OUT)
        wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"/login?next={quote(wanted, safe='')}", 303)

    async def handle(request: Request) -> Response:
        try:
            with trio.fail_after(_BODY_SECONDS):
                body = await request.body()
            return await trio.to_thread.run_sync(visit, request, body, abandon_on_cancel=True)
        except (trio.TooSlowError, ClientDisconnect):
            return Response(status_code=408)
        except errors.Refusal as refusal:
            status = _STATUSES.get(type(refusal), 403 if "Signature" in refusal.name else 409)
            words = refusal.message
            if isinstance(refusal, errors.DaemonUnreachable):
                reads = request.method == "GET"
                then = ". This page comes back when it does" if reads else ", so nothing was done"
                words = f"{absence(refusal)}{then}. `busctl doctor` says why."
            return failure(request, HTTPException(status, words))

    return handle


def absence(refusal: errors.Refusal) -> str:
    is_hung = isinstance(refusal.__context__, TimeoutError)
    return "The daemon does not answer" if is_hung else "The daemon is away"


def failure(request: Request, error: Exception) -> Response:
    status, words = 500, "Mosaic Bus hit a defect. The desk's log has it."
    if isinstance(error, HTTPException):
        status, words = error.status_code, error.detail
        if words == HTTPStatus(status).phrase:  # Starlette's own.
            words = "The desk has no such page."
    if request.method != "GET":
        return JSONResponse({"message": words}, status)
    return HTMLResponse(render("failure", words=words, status=status), status)
