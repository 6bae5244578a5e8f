"""Gives the model's route a login's token, and refreshes it.

Each run's supervisor has a lender of its own, and they all share one file. A vendor's refresh token
works once, and a second use can end the whole login. So a lender takes the file's lock, reads it
again, and asks the vendor only if nobody has refreshed it meanwhile. That happens in a thread which
is never cancelled, so that a run which is being stopped still stores what it got.
"""

import time
from http import HTTPStatus

import httpx
import trio

from mosaic_broker.host import destinations
from mosaic_broker.proxy import logins
from mosaic_broker.proxy.clients import Refused
from mosaic_broker.proxy.logins import MALFORMED, Content, Login, Token
from mosaic_broker.proxy.upstreams import Unreachable, Upstreams

#: A token is refreshed this long before it expires.
_EARLY_SECONDS = 300
_TIMEOUT_SECONDS = 30


class LoggedOut(Refused):
    """Only a new login helps."""

    def __init__(self, login: Login, why: str) -> None:
        message = f"The subscription's login {why}. The human has to run {login.way_out}."
        super().__init__(401, message, "authentication_error")


class Lender:
    def __init__(self, login: Login, upstreams: Upstreams) -> None:
        self.login, self._upstreams = login, upstreams
        #: A refresh token that the vendor has refused, and is not offered again.
        self._refused: str | None = None

    async def token(self) -> Token:
        token = self.login.subscription.token(self._read())
        if token.expires_at is None or token.expires_at > time.time() + _EARLY_SECONDS:
            return token
        try:
            return await self.instead_of(token)
        except Refused:
            if token.expires_at > time.time():
                return token
            raise

    async def instead_of(self, stale: Token) -> Token:
        try:
            return await trio.to_thread.run_sync(self._refresh, stale)
        except OSError as error:
            message = f"The login could not be stored ({error.strerror}). Tell the human."
            raise Refused(503, message, "api_error") from None

    def _read(self) -> Content:
        if not (content := self.login.read()):
            raise LoggedOut(self.login, "is gone, or cannot be read")
        return content

    def _refresh(self, stale: Token) -> Token:
        subscription = self.login.subscription
        with self.login.locked():
            file, content = self.login.file, self._read()
            if (token := subscription.token(content)) != stale:
                return token
            if token.refresh in (None, self._refused):
                raise LoggedOut(self.login, "has ended, and cannot be refreshed")
            logins.save(file, content)  # A full disk must show before the token is spent.
            reply = self._post(subscription.token_url, subscription.refresh_request(content))
            if reply.status_code in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED):
                self._refused = token.refresh
                raise LoggedOut(self.login, "has ended, and cannot be refreshed")
            try:
                content = subscription.refreshed(content, reply.raise_for_status().json())
                token = subscription.token(content)
            except (httpx.HTTPStatusError, *MALFORMED):  # Its words could hold a token.
                raise Refused(
                    502,
                    f"The login server gave no token (status {reply.status_code}). Try again "
                    f"later. If that lasts, the human has to run {self.login.way_out}.",
                    "api_error",
                ) from None
            logins.save(file, content)
            return token

    def _post(self, url: str, body: Content) -> httpx.Response:
        to = destinations.of_url(url)
        proxy = self._upstreams.proxy_for(to, httpx.URL(url).scheme)
        try:
            with httpx.Client(
                verify=self._upstreams.trust, proxy=proxy, trust_env=False, timeout=_TIMEOUT_SECONDS
            ) as client:
                return client.post(url, json=body)
        except httpx.HTTPError as error:
            raise Unreachable(f"The login server {to.host}", type(error).__name__) from None
