"""The proxy's calls to the daemon, which may be away."""

import trio

from mosaic_client.awaiting import AsyncLink
from mosaic_schema.errors import Refusal
from mosaic_schema.methods import Method, R
from mosaic_schema.wire import Request

_ANSWER_SECONDS, _REST_SECONDS = 5, 1


class Daemon:
    """One call at a time, so that a thousand connections take no more of the daemon than one."""

    def __init__(self, socket: str) -> None:
        self._link, self._turn = AsyncLink(socket, patience=0), trio.Lock()
        self._silent_until = 0.0

    async def ask(self, method: Method[..., R], request: Request) -> R | None:
        """None if it cannot say."""
        async with self._turn:
            if trio.current_time() > self._silent_until:
                with trio.move_on_after(_ANSWER_SECONDS):
                    try:
                        return await self._link.call(method, request)
                    except Refusal:
                        return None
                self._silent_until = trio.current_time() + _REST_SECONDS
        return None
