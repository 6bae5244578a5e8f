"""Who may read. A login lives in memory, so a restart of the desk ends it."""

import hmac
import os
import threading
import time
from collections import deque
from typing import NamedTuple

from starlette.exceptions import HTTPException

from mosaic_broker.host import passkeys
from mosaic_schema.errors import SignatureRefused
from mosaic_schema.passkeys import Credential, Passkey

SESSION_SECONDS = 7 * 24 * 3600
_CHALLENGE_SECONDS = 300
_ATTEMPTS_A_MINUTE, _SESSIONS = 20, 100


class Login(NamedTuple):
    ends: float
    #: The fingerprint of the passkey that opened it. None after OIDC.
    passkey: str | None


class Logins:
    """A challenge is not stored until it is answered, so no flood can push the human's out."""

    def __init__(self) -> None:
        self._secret, self._lock = os.urandom(32), threading.Lock()
        self._sessions: dict[bytes, Login] = {}
        self._answered: dict[bytes, float] = {}
        self._attempts: deque[float] = deque(maxlen=_ATTEMPTS_A_MINUTE)

    def sealed(self, text: bytes) -> bytes:
        return hmac.digest(self._secret, text, "sha256")

    def challenge(self) -> bytes:
        """It is longer than a statement's digest, so a login can never pass for a write."""
        body = int(time.time() + _CHALLENGE_SECONDS).to_bytes(8) + os.urandom(16)
        return body + self.sealed(body)

    def spend(self, challenge: bytes) -> None:
        body, now = challenge[:24], time.time()
        ends = int.from_bytes(body[:8])
        with self._lock:
            self._answered = {old: until for old, until in self._answered.items() if until > now}
            is_ours = hmac.compare_digest(challenge[24:], self.sealed(body))
            if not is_ours or ends <= now or body in self._answered:
                raise SignatureRefused("That login is used or has expired. Try again.")
            self._answered[body] = ends

    def by_passkey(self, keys: list[Passkey], challenge: bytes, assertion: Credential) -> str:
        # Only the holder of a passkey knows its id, so a flood cannot lock the human out.
        if all(key.credential_id != assertion.get("id") for key in keys):
            self.count_attempt()
        key = passkeys.signer(keys, challenge, assertion)
        self.spend(challenge)
        return self.open(key.fingerprint)

    def count_attempt(self) -> None:
        with self._lock:
            now = time.monotonic()
            if len(self._attempts) == _ATTEMPTS_A_MINUTE and self._attempts[0] > now - 60:
                raise HTTPException(429, "There have been too many attempts. Wait a minute.")
            self._attempts.append(now)

    def open(self, passkey: str | None) -> str:
        """Returns the cookie's value."""
        with self._lock:
            token = passkeys.new_token()
            self._sessions[passkeys.digest(token)] = Login(time.time() + SESSION_SECONDS, passkey)
            self._sessions = dict(list(self._sessions.items())[-_SESSIONS:])
        return token

    def find(self, token: str) -> Login | None:
        found = self._sessions.get(passkeys.digest(token))
        return found if found and found.ends > time.time() else None

    def close(self, token: str) -> None:
        self._sessions.pop(passkeys.digest(token), None)
