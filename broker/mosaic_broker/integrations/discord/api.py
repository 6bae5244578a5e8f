"""Discord's two interfaces, each within its limits.

`Rest` makes HTTP calls. `Gateway` holds the WebSocket over which clicks arrive: it resumes a
session where it can, and logs in sparingly.
"""

import json
import logging
import random
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NoReturn

import httpx
import trio
from trio_websocket import ConnectionClosed, HandshakeError, WebSocketConnection, open_websocket_url

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Business, Config
from mosaic_broker.host.backoff import Backoff
from mosaic_broker.host.http_replies import cause_of
from mosaic_broker.integrations.channels import Undelivered
from mosaic_schema import __version__
from mosaic_schema.errors import InvalidConfiguration

_SECONDS, _TRIES = 20, 5
#: Discord's error codes for a user to whom the bot may not write.
_UNREACHABLE = (50007, 50278)
_BAD_TOKEN = "Discord refused the bot's token"
trust = cache(ssl.create_default_context)

log = logging.getLogger(__name__)

_DISPATCH, _HEARTBEAT, _IDENTIFY, _RESUME, _RECONNECT, _INVALID, _ACK = 0, 1, 2, 6, 7, 9, 11
#: Codes with which the Gateway closes.
_FATAL, _NEW_SESSION = {4004, *range(4010, 4015)}, {4003, 4007, 4009}
#: Closing with 1000 would destroy the session.
_KEEP_SESSION = 4000
#: At 1,000 logins in a day Discord resets the token, so this many are never touched.
_SPARE_LOGINS = 100
_RESUME_TRIES = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 900
_LOGIN_PAUSE = 5
#: After a connection that has lasted this long, the back-off starts again.
_STABLE_SECONDS = 60
_HELLO_SECONDS = 30


class Failed(Undelivered):
    """Its words hold no token. `status` is 0 if no answer came."""

    def __init__(self, words: str, status: int = 0) -> None:
        super().__init__(words)
        self.status = status


@dataclass
class Rest:
    url: str
    token: str = field(repr=False)
    _not_before: float = 0

    @staticmethod
    def of(config: Config, business: Business) -> "Rest":
        """Every caller with one token gets the same, and so shares its limits."""
        try:
            token = credentials.read(business.credentials["discord"], "discord", config.worked_in())
        except (InvalidConfiguration, KeyError):  # Its words hold a path, which the record may not.
            raise Failed("its credential cannot be used; `busctl check` says why") from None
        if not (token.isascii() and token.isprintable()):
            raise Failed("its credential is no token")
        return _shared(business.settings.discord_base_url.rstrip("/"), token.removeprefix("Bot "))

    async def call(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        for _ in range(_TRIES):
            await trio.sleep(max(self._not_before - time.monotonic(), 0))
            reply = await self._send(method, path, body, {"authorization": f"Bot {self.token}"})
            said: dict[str, Any] = {}
            with suppress(ValueError, TypeError):
                said = dict(reply.json())
            pause = said.get("retry_after") or reply.headers.get("retry-after", 1)
            if reply.status_code != 429:
                used_up = reply.headers.get("x-ratelimit-remaining") == "0"
                pause = reply.headers.get("x-ratelimit-reset-after", 1) if used_up else 0
            with suppress(ValueError, TypeError):
                self._not_before = max(self._not_before, time.monotonic() + float(pause))
            if reply.is_success:
                return said
            if reply.status_code != 429:
                break
        words = f"Discord answered {reply.status_code}"
        if reply.status_code == 401:
            words = _BAD_TOKEN
        elif said.get("code") in _UNREACHABLE:
            words = "the bot cannot write to you; share a server with it, and allow direct messages"
        raise Failed(words, reply.status_code)

    async def respond(self, click: dict[str, Any], refusal: str | None) -> None:
        """Acknowledges a click, or shows the refusal to whoever clicked.

        Discord allows three seconds for that, so it waits for no rate limit, and may be too late.
        """
        private = {"content": refusal, "flags": 64, "allowed_mentions": {"parse": ()}}
        body = {"type": 4, "data": private} if refusal else {"type": 6}
        path = f"/interactions/{click['id']}/{click['token']}/callback"
        with suppress(Failed):
            await self._send("POST", path, body, {})

    async def _send(
        self, method: str, path: str, body: object, headers: dict[str, str]
    ) -> httpx.Response:
        headers |= {"user-agent": f"DiscordBot (mosaic-bus, {__version__})"}
        try:
            async with httpx.AsyncClient(timeout=_SECONDS, verify=trust()) as client:
                return await client.request(method, self.url + path, json=body, headers=headers)
        except httpx.InvalidURL:
            raise Failed("Discord cannot be reached, since its address is not valid") from None
        except httpx.HTTPError as error:
            raise Failed(f"Discord cannot be reached ({cause_of(error)})") from None


_shared = cache(Rest)


class Gateway:
    def __init__(self, rest: Rest, clicked: Callable[[dict[str, Any]], None]) -> None:
        self._rest, self._clicked = rest, clicked
        #: The id of the session that can be resumed, and where.
        self._session: tuple[str, str] | None = None
        self._seq: int | None = None
        self._acknowledged = True
        self._next_login = 0.0
        self._failures = 0

    async def run(self) -> NoReturn:
        """Raises `Failed` when trying again is pointless."""
        backoff = Backoff(_FIRST_PAUSE, _LONGEST_PAUSE)
        while True:
            began = trio.current_time()
            code = None
            try:
                url = self._session[1] if self._session else await self._address()
                code = await self._connect(url)
            except Failed as failure:
                if failure.status == 401:
                    raise
                log.warning("%s", failure.words)
            if code in _FATAL:
                raise Failed(_BAD_TOKEN if code == 4004 else f"Discord closed with {code}")
            if code in _NEW_SESSION:
                self._session = None
            if trio.current_time() > began + _STABLE_SECONDS:
                backoff.reset()
            await trio.sleep(backoff.next())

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
        address = f"{url.rstrip('/')}/?v=10&encoding=json"
        code = None
        try:
            async with open_websocket_url(address, trust() if secure else None) as line:
                code = await self._converse(line)
        except* (OSError, ValueError, trio.BrokenResourceError, HandshakeError):
            self._failures += 1
            if self._failures > _RESUME_TRIES:  # The address for resuming may be gone.
                self._session = None
        return code

    async def _converse(self, line: WebSocketConnection) -> int | None:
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
        except* ConnectionClosed:
            code = line.closed.code if line.closed else None
        except* (trio.TooSlowError, ValueError, LookupError, TypeError):
            log.warning("Discord's Gateway said something that cannot be read")
        with trio.move_on_after(1):
            await line.aclose(_KEEP_SESSION)
        return code

    async def _introduce(self, line: WebSocketConnection) -> None:
        self._acknowledged = True
        self._failures = 0
        token = {"token": self._rest.token}
        if self._session:
            await _say(line, _RESUME, token | {"session_id": self._session[0], "seq": self._seq})
        else:
            self._seq = None
            properties = {"os": "linux", "browser": "mosaic-bus", "device": "mosaic-bus"}
            await _say(line, _IDENTIFY, token | {"intents": 0, "properties": properties})

    async def _beat(
        self, line: WebSocketConnection, interval: float, scope: trio.CancelScope
    ) -> None:
        await trio.sleep(interval * random.random())
        while self._acknowledged:
            self._acknowledged = False
            await _say(line, _HEARTBEAT, self._seq)
            await trio.sleep(interval)
        scope.cancel()

    async def _take(self, line: WebSocketConnection, frame: dict[str, Any]) -> bool:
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


async def _say(line: WebSocketConnection, op: int, data: object) -> None:
    await line.send_message(json.dumps({"op": op, "d": data}))
