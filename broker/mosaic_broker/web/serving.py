"""Serves the desk on loopback: its addresses, and the guard on every request."""

import errno
import logging
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import hypercorn.trio
import trio
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.web import addresses, changes, signing
from mosaic_broker.web.logins import Logins, Provider
from mosaic_broker.web.site import Site, show_invitation
from mosaic_broker.web.visits import BODY_BYTES, Desk, View, endpoint, failure
from mosaic_schema.errors import InvalidConfiguration, Refusal

_START_SECONDS = 10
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
    "GET /passkeys": signing.passkeys_page,
    "POST /draft": signing.draft,
    "POST /outcome": signing.outcome,
    "POST /signed": signing.submit,
}


def serve(site: Site, *, invite: bool) -> None:
    """Until SIGTERM or SIGINT."""
    site.claim()
    logins = Logins(site)
    desks = [Desk(site, logins, Provider(site, logins) if site.settings.oidc_issuer else None)]
    listeners = _listeners(site.port)
    with suppress(Refusal), LocalBus(site.places) as bus:  # The pages say if the daemon is away.
        bus.reply_seconds = _START_SECONDS
        found = bus.list_passkeys()
        if former := site.former_origins(found):
            desks += (Desk(replace(site, origin=old), logins, None, site) for old in former)
            listeners += _former_listeners(site, former)
            print(site.how_to_move(former))
        elif invite and not site.keys(found):
            show_invitation(site.invite(bus))
    config = hypercorn.Config()
    config.bind = [f"fd://{listener.detach()}" for listener in listeners]
    config.errorlog = logging.getLogger(__name__)
    config.graceful_timeout = 0.2
    config.include_server_header = False

    async def run() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            app: Any = Guard({desk.site.origin: _application(desk) for desk in desks})
            print(f"The desk is at {site.origin}", flush=True)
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


def _former_listeners(site: Site, former: list[str]) -> list[socket.socket]:
    """A proxy's name still leads here. A port of `localhost` has to be opened."""
    found = []
    for origin in former:
        if origin.startswith("http:") and (port := urlsplit(origin).port or 80) != site.port:
            try:
                found += _listeners(port)
            except InvalidConfiguration:
                print(f"{origin} cannot be served. Free its port, and start the desk again.")
    return found


def _application(desk: Desk) -> Starlette:
    app = Starlette(exception_handlers={HTTPException: failure, 500: failure})
    for address, view in (_PUBLIC | _PRIVATE).items():
        method, path = address.split()
        app.add_route(path, endpoint(desk, view, public=address in _PUBLIC), [method])
    app.add_route("/events", changes.endpoint(desk))
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    return app


class Guard:
    """A run can reach loopback, and a page can make the browser call it. Neither is trusted."""

    def __init__(self, apps: dict[str, ASGIApp]) -> None:
        """`apps` is by origin, with the desk's present one first."""
        self._apps = apps

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._admitted(scope) if scope["type"] == "http" else next(iter(self._apps.values()))
        await app(scope, receive, marked)

    def _admitted(self, scope: Scope) -> ASGIApp:
        headers = Headers(scope=scope)
        reads = scope["method"] in ("GET", "HEAD")

        def refusal(words: str, status: int) -> Response:
            if reads:
                return PlainTextResponse(words, status)
            return JSONResponse({"message": words}, status)

        host = headers.get("host", "").lower()
        origin = next((each for each in self._apps if each.partition("://")[2] == host), None)
        if not origin:
            way = "Behind a proxy, set `web.origin`, and have the proxy keep the Host header."
            return refusal(f"This desk answers only at {next(iter(self._apps))}. {way}", 421)
        if headers.get("origin", origin if reads else None) != origin:
            return refusal("That request came from another site.", 403)
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal():
            return refusal("A request must say how long it is. Have the proxy pass that on.", 411)
        if int(length) > BODY_BYTES:
            return refusal(signing.TOO_LONG, 413)
        return self._apps[origin]
