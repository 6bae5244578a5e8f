"""Discord's HTTP API, within its rate limits."""

import ssl
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import httpx
import trio

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Business, Config
from mosaic_schema import __version__
from mosaic_schema.errors import InvalidConfiguration

_SECONDS, _TRIES = 20, 5
_UNREACHABLE = (50007, 50278)


class Failed(Exception):
    """Its words hold no token. `status` is 0 if no answer came."""

    def __init__(self, words: str, status: int = 0) -> None:
        self.words, self.status = words, status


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
        except (
            InvalidConfiguration,
            KeyError,
        ):  # Its words hold a path, which the record must not.
            raise Failed("its credential cannot be used; `busctl check` says why") from None
        if not (token.isascii() and token.isprintable()):
            raise Failed("its credential is no token")
        return _shared(
            business.first_project.settings.discord_base_url.rstrip("/"), token.removeprefix("Bot ")
        )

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
            words = "Discord refused the bot's token"
        elif said.get("code") in _UNREACHABLE:
            words = "the bot cannot write to you; share a server with it, and allow direct messages"
        raise Failed(words, reply.status_code)

    async def respond(self, click: dict[str, Any], refusal: str | None) -> None:
        """Waits for no limit, since Discord allows three seconds. A replayed click is too old."""
        private = {"content": refusal, "flags": 64, "allowed_mentions": {"parse": ()}}
        body = {"type": 4, "data": private} if refusal else {"type": 6}
        with suppress(Failed):
            await self._send(
                "POST", f"/interactions/{click['id']}/{click['token']}/callback", body, {}
            )

    async def _send(
        self, method: str, path: str, body: object, headers: dict[str, str]
    ) -> httpx.Response:
        headers |= {"user-agent": f"DiscordBot (mosaic-bus, {__version__})"}
        try:
            async with httpx.AsyncClient(timeout=_SECONDS, verify=trust()) as client:
                return await client.request(method, self.url + path, json=body, headers=headers)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Failed(f"Discord cannot be reached ({type(error).__name__})") from None


_shared = cache(Rest)
trust = cache(ssl.create_default_context)
