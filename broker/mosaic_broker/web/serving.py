"""Serves the desk on loopback: its addresses, the guard on every request, and the change stream."""

import errno
import itertools
import logging
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import hypercorn.trio
import trio
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import private_folder
from mosaic_broker.web import addresses, signing
from mosaic_broker.web.logins import Logins, Provider
from mosaic_broker.web.site import Site, show_invitation
from mosaic_broker.web.visits import Desk, View, Visit, endpoint, failure
from mosaic_schema.errors import InvalidConfiguration, Refusal

_LOOK_SECONDS, _QUIET_LOOKS = 0.5, 30
BODY_BYTES = 256 * 1024
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_PUBLIC: dict[str, View] = {
    "GET /enrol": signing.enrol_page,
    "POST /enrol": signing.enrol,
    "GET /login": signing.login_page,
    "POST /login": signing.login,
    "POST /logout": signing.logout,
    "GET /login/oidc": signing.oidc_begin,
    "GET /login/oidc/back": signing.oidc_finish,
}
_PRIVATE: dict[str, View] = {
    **addresses.PAGES,
    "POST /draft": signing.draft,
    "POST /signed": signing.submit,
}


def serve(site: Site, *, invite: bool) -> None:
    """Until SIGTERM or SIGINT."""
    logins = Logins()
    desk = Desk(site, logins, Provider(site, logins) if site.settings.oidc_issuer else None)
    config = hypercorn.Config()
    config.bind = [f"fd://{listener.detach()}" for listener in _listeners(site.port)]
    config.errorlog = logging.getLogger(__name__)
    config.graceful_timeout = 0.2
    config.include_server_header = False
    file = Site.port_file(site.places)
    private_folder(file.parent)
    file.write_text(str(site.port))
    with suppress(Refusal), LocalBus(site.places) as bus:  # The pages say if the daemon is away.
        if invite and all(key.origin != site.origin for key in bus.list_passkeys().passkeys):
            show_invitation(site.invite(bus))
    print(f"The desk is at {site.origin}", flush=True)

    async def run() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            app: Any = Guard(_application(desk), site)
            await hypercorn.trio.serve(app, config, shutdown_trigger=lambda: _first(signals))

    trio.run(run)


async def _first(signals: AsyncIterator[int]) -> None:
    await anext(signals)


def _listeners(port: int) -> list[socket.socket]:
    """Also for IPv6, or another program could answer to `localhost` there."""
    found = []
    for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            found.append(socket.create_server((host, port), family=family))
        except OSError as error:
            if family == socket.AF_INET or error.errno == errno.EADDRINUSE:
                raise InvalidConfiguration(
                    f"The port {port} cannot be served ({error.strerror}). Give another --port."
                ) from None
    return found


def _application(desk: Desk) -> Starlette:
    app = Starlette(exception_handlers={HTTPException: failure, 500: failure})
    for address, view in (_PUBLIC | _PRIVATE).items():
        method, path = address.split()
        app.add_route(path, endpoint(desk, view, public=address in _PUBLIC), [method])
    app.add_route("/events", endpoint(desk, _changes, public=True))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    return app


class Guard:
    """A run can reach loopback, and a page can make the browser call it. Neither is trusted."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app, self._origin = app, site.origin

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, marked)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        reads = scope["method"] in ("GET", "HEAD")
        if headers.get("host", "").lower() != self._origin.partition("://")[2]:
            return PlainTextResponse(f"This desk answers only at {self._origin}.", 421)
        if headers.get("origin", self._origin if reads else None) != self._origin:
            return PlainTextResponse("That request came from another site.", 403)
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal() or int(length) > BODY_BYTES:
            words = f"A request may have {BODY_BYTES:,} bytes, and must say how many."
            return PlainTextResponse(words, 413)
        return None


def _changes(visit: Visit) -> Response:
    """Says only that something has changed, or that the daemon is away."""
    desk, token = visit.desk, visit.token
    if not desk.logins.find(token):
        raise HTTPException(401, "You are logged out. Reload the page, and log in.")

    def edition() -> object:
        with suppress(Refusal), LocalBus(desk.site.places) as bus:
            return bus.checkpoint(), [(role.state, role.active_at) for role in bus.status().roles]
        return None

    async def events() -> AsyncIterator[str]:
        last: object = "none yet"
        for looks in itertools.count():
            if not desk.logins.find(token):
                return
            now = await trio.to_thread.run_sync(edition)
            if now != last:
                last = now
                yield f"retry: 1000\ndata: {'changed' if last else 'away'}\n\n"
            elif not looks % _QUIET_LOOKS:
                yield ":\n\n"  # Or a proxy would close the stream.
            await trio.sleep(_LOOK_SECONDS)

    return StreamingResponse(events(), media_type="text/event-stream")
