"""Tells an open page when something has changed.

The page asks, and the answer waits for a change or a few seconds. Each answer is a whole reply, so
a proxy that buffers holds none back, and a page that gets none knows that its connection is lost.
"""

from collections.abc import Awaitable, Callable

import msgspec
import trio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.passkeys.ceremonies import digest
from mosaic_broker.web.visits import HUNG_SECONDS, LOGGED_OUT, Desk, absence
from mosaic_schema.errors import Refusal

_POLL_SECONDS = 0.5
_POLLS = 20


def endpoint(desk: Desk) -> Callable[[Request], Awaitable[Response]]:
    """It answers with an edition: a digest that changes with the bus, and reveals nothing."""

    def edition() -> str:
        with LocalBus(desk.site.places) as bus:
            bus.reply_seconds = HUNG_SECONDS
            state = bus.checkpoint(), [(role.state, role.active_at) for role in bus.status().roles]
        return digest(msgspec.json.encode(state).decode()).hex()

    async def handle(request: Request) -> Response:
        seen = request.headers.get("x-edition")
        for _ in range(_POLLS):
            if not desk.login_of(request):
                return JSONResponse({"message": LOGGED_OUT}, 401)
            try:
                now = await trio.to_thread.run_sync(edition, abandon_on_cancel=True)
            except Refusal as refusal:
                words = f"{absence(refusal)}, so this page may be out of date."
                return JSONResponse({"message": words}, 503)
            if now != seen or await request.is_disconnected():
                break
            await trio.sleep(_POLL_SECONDS)
        return JSONResponse({"edition": now})

    return handle
