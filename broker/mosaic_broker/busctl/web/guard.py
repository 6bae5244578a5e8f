"""What every request must pass, and the headers that every reply gets."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mosaic_broker.busctl.web.site import Site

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
