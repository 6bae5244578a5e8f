"""Discord's Gateway, over which clicks arrive. It resumes where it can, and logs in sparingly."""

import json
import logging
import random
from collections.abc import Callable
from typing import Any

import trio
import trio_websocket as websockets

from mosaic_broker.notifications.discord.rest import Failed, Rest, trust

log = logging.getLogger(__name__)

_DISPATCH, _HEARTBEAT, _IDENTIFY, _RESUME, _RECONNECT, _INVALID, _ACK = 0, 1, 2, 6, 7, 9, 11
_FATAL, _NEW_SESSION = {4004, *range(4010, 4015)}, {4003, 4007, 4009}
#: Closing with 1000 would destroy the session.
_KEEP_SESSION = 4000
#: At 1,000 logins in a day Discord resets the token, so this many are never touched.
_SPARE_LOGINS = 100
_RESUME_TRIES = 5
_FIRST_PAUSE, _LOGIN_PAUSE, _LONGEST_PAUSE, _STABLE_SECONDS, _HELLO_SECONDS = 0.5, 5, 900, 60, 30


class Gateway:
    def __init__(self, rest: Rest, clicked: Callable[[dict[str, Any]], None]) -> None:
        self._rest, self._clicked = rest, clicked
        #: The id of the session that can be resumed, and where.
        self._session: tuple[str, str] | None = None
        self._seq: int | None = None
        self._acknowledged, self._next_login, self._failures = True, 0.0, 0

    async def run(self) -> str:
        """Returns only when trying again is pointless, with the reason."""
        pause = _FIRST_PAUSE
        while True:
            began = trio.current_time()
            try:
                code = await self._connect(
                    self._session[1] if self._session else await self._address()
                )
            except Failed as failure:
                if failure.status == 401:
                    return failure.words
                log.warning("%s", failure.words)
            else:
                if code in _FATAL:
                    return (
                        "Discord refused the bot's token"
                        if code == 4004
                        else f"Discord closed with {code}"
                    )
                if code in _NEW_SESSION:
                    self._session = None
            stable = trio.current_time() > began + _STABLE_SECONDS
            await trio.sleep(pause := _FIRST_PAUSE if stable else pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    async def _address(self) -> str:
        """For a new session. Discord's own count also covers a daemon that keeps restarting."""
        await trio.sleep_until(self._next_login)
        match await self._rest.call("GET", "/gateway/bot"):
            case {
                "url": str(url),
                "session_start_limit": {"remaining": int(left), "reset_after": int(wait)},
            }:
                if left > _SPARE_LOGINS:
                    self._next_login = trio.current_time() + _LOGIN_PAUSE
                    return url
                self._next_login = trio.current_time() + wait / 1000
                raise Failed(f"the bot has only {left} logins left today, so it waits")
        raise Failed("Discord gave no address for its Gateway")

    async def _connect(self, url: str) -> int | None:
        """Until the connection ends. Returns the code with which it was closed."""
        secure = url.startswith("wss://")
        if self._rest.url.startswith("https") and not secure:
            self._session = None
            raise Failed("Discord's Gateway has an address without TLS")
        address, code = f"{url.rstrip('/')}/?v=10&encoding=json", None
        try:
            async with websockets.open_websocket_url(address, trust() if secure else None) as line:
                code = await self._converse(line)
        except* (OSError, ValueError, trio.BrokenResourceError, websockets.HandshakeError):
            self._failures += 1
            if self._failures > _RESUME_TRIES:  # The address for resuming may be gone.
                self._session = None
        return code

    async def _converse(self, line: websockets.WebSocketConnection) -> int | None:
        code = None
        try:
            with trio.fail_after(_HELLO_SECONDS):
                interval = json.loads(await line.get_message())["d"]["heartbeat_interval"] / 1000
            await self._introduce(line)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._beat, line, interval, nursery.cancel_scope)
                while await self._take(line, json.loads(await line.get_message())):
                    pass
                nursery.cancel_scope.cancel()
        except* websockets.ConnectionClosed:
            code = line.closed.code if line.closed else None
        except* (trio.TooSlowError, ValueError, LookupError, TypeError):
            log.warning("Discord's Gateway said something that cannot be read")
        with trio.move_on_after(1):
            await line.aclose(_KEEP_SESSION)
        return code

    async def _introduce(self, line: websockets.WebSocketConnection) -> None:
        token, self._acknowledged, self._failures = {"token": self._rest.token}, True, 0
        if self._session:
            await _say(line, _RESUME, token | {"session_id": self._session[0], "seq": self._seq})
        else:
            self._seq, properties = (
                None,
                {"os": "linux", "browser": "mosaic-bus", "device": "mosaic-bus"},
            )
            await _say(line, _IDENTIFY, token | {"intents": 0, "properties": properties})

    async def _beat(
        self, line: websockets.WebSocketConnection, interval: float, scope: trio.CancelScope
    ) -> None:
        await trio.sleep(interval * random.random())
        while self._acknowledged:
            self._acknowledged = False
            await _say(line, _HEARTBEAT, self._seq)
            await trio.sleep(interval)
        scope.cancel()

    async def _take(self, line: websockets.WebSocketConnection, frame: dict[str, Any]) -> bool:
        """False if this connection is over."""
        op, data = frame["op"], frame.get("d")
        if op == _DISPATCH:
            self._seq = frame["s"]
            if frame["t"] == "READY":
                self._session = frame["d"]["session_id"], frame["d"]["resume_gateway_url"]
            elif frame["t"] == "INTERACTION_CREATE":
                self._clicked(frame["d"])
        elif op == _HEARTBEAT:
            await _say(line, _HEARTBEAT, self._seq)
        elif op == _ACK:
            self._acknowledged = True
        elif op == _INVALID and not data:
            self._session = None
        return op not in (_RECONNECT, _INVALID)


async def _say(line: websockets.WebSocketConnection, op: int, data: object) -> None:
    await line.send_message(json.dumps({"op": op, "d": data}))
