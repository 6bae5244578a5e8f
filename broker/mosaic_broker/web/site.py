"""Where the desk is served."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mosaic_broker.config import loading
from mosaic_broker.config.variables import Settings
from mosaic_broker.host.places import Places

_PORT = 8470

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


@dataclass(frozen=True)
class Site:
    places: Places
    settings: Settings
    port: int

    @classmethod
    def of(cls, places: Places, port: int | None) -> "Site":
        settings = loading.system_settings(places)
        return cls(places, settings, port or settings.web_port or _PORT)

    @classmethod
    def running(cls, places: Places) -> "Site":
        """With the port that the desk was last started on."""
        with suppress(OSError, ValueError):
            return cls.of(places, int(cls.port_file(places).read_text()))
        return cls.of(places, None)

    @staticmethod
    def port_file(places: Places) -> Path:
        return places.operator_socket.with_name("web.port")

    @property
    def origin(self) -> str:
        """As a browser spells it."""
        named = (self.settings.web_origin or f"http://localhost:{self.port}").lower().rstrip("/")
        return named.removesuffix(":443" if named.startswith("https") else ":80")

    @property
    def is_secure(self) -> bool:
        return self.origin.startswith("https")


# What every request must pass, and the headers that every reply gets.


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
        headers, reads = Headers(scope=scope), scope["method"] in ("GET", "HEAD")
        if headers.get("host", "").lower() != self._origin.partition("://")[2]:
            return PlainTextResponse(f"This desk answers only at {self._origin}.", 421)
        if headers.get("origin", self._origin if reads else None) != self._origin:
            return PlainTextResponse("That request came from another site.", 403)
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal() or int(length) > BODY_BYTES:
            return PlainTextResponse(
                f"A request may have {BODY_BYTES:,} bytes, and must say how many.", 413
            )
        return None
