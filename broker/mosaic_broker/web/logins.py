"""Who may read: sessions that a passkey opens, or an OpenID provider (a public client with PKCE).

The digest of each login's cookie is kept beside the operator's socket, where no confined run can
reach it. So a login outlives a restart of the desk, and not one of the machine.

A browser gives the cookies of `localhost` to a server on any port. So a login there counts only on
connections of the Unix user who opened it.
"""

import hashlib
import hmac
import os
import ssl
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import httpx
import jwt
import msgspec
from starlette.exceptions import HTTPException

from mosaic_broker.host import files
from mosaic_broker.passkeys import ceremonies
from mosaic_broker.passkeys.ceremonies import decoded, encoded
from mosaic_broker.web.site import Site
from mosaic_schema.errors import InvalidConfiguration, SignatureRefused
from mosaic_schema.inert import one_line
from mosaic_schema.passkeys import Credential, Passkey

SESSION_SECONDS = 7 * 24 * 3600
_CHALLENGE_SECONDS = 300
_ATTEMPTS_A_MINUTE = 20
_MOST_SESSIONS = 100
_ALGORITHMS = ["RS256", "PS256", "ES256", "EdDSA"]
_PROVIDER_SECONDS = 10


class Login(NamedTuple):
    ends: float
    #: The fingerprint of the passkey that opened it. None after OIDC.
    passkey: str | None
    #: After OIDC, the provider and who it said that this is.
    account: tuple[str, str] | None = None
    #: At `localhost`, the Unix user whose connection opened it.
    user: int | None = None


class Logins:
    """A challenge is not stored until it is answered, so no flood can push the human's out."""

    def __init__(self, site: Site) -> None:
        self._file = site.places.operator_socket.with_name("web.logins")
        self._secret = os.urandom(32)
        self._lock = threading.Lock()
        self._sessions: dict[bytes, Login] = {}
        self._answered: dict[bytes, float] = {}
        self._attempts: deque[float] = deque(maxlen=_ATTEMPTS_A_MINUTE)
        accounts = [(site.settings.oidc_issuer, who) for who in site.settings.oidc_subjects or ()]
        with suppress(OSError, msgspec.DecodeError):
            kept = msgspec.msgpack.decode(self._file.read_bytes(), type=dict[bytes, Login])
            self._keep({id: x for id, x in kept.items() if x.passkey or x.account in accounts})

    def sealed(self, text: bytes) -> bytes:
        return hmac.digest(self._secret, text, "sha256")

    def challenge(self) -> bytes:
        """It is longer than a statement's digest, so a login can never pass for a write."""
        body = int(time.time() + _CHALLENGE_SECONDS).to_bytes(8) + os.urandom(16)
        return body + self.sealed(body)

    def spend(self, challenge: bytes) -> None:
        body = challenge[:24]
        ends = int.from_bytes(body[:8])
        now = time.time()
        with self._lock:
            self._answered = {old: until for old, until in self._answered.items() if until > now}
            is_ours = hmac.compare_digest(challenge[24:], self.sealed(body))
            if not is_ours or ends <= now or body in self._answered:
                raise SignatureRefused("That login is used or has expired. Try again.")
            self._answered[body] = ends

    def signer(self, keys: list[Passkey], challenge: bytes, assertion: Credential) -> Passkey:
        # Only the holder of a passkey knows its id, so a flood cannot lock the human out.
        if all(key.credential_id != assertion.get("id") for key in keys):
            self.count_attempt()
        key = ceremonies.signer(keys, challenge, assertion)
        self.spend(challenge)
        return key

    def count_attempt(self) -> None:
        with self._lock:
            now = time.monotonic()
            if len(self._attempts) == _ATTEMPTS_A_MINUTE and self._attempts[0] > now - 60:
                raise HTTPException(429, "There have been too many attempts. Wait a minute.")
            self._attempts.append(now)

    def open(self, passkey: str | None, account: tuple[str, str] | None, user: int | None) -> str:
        """Returns the cookie's value."""
        with self._lock:
            token = ceremonies.new_token()
            login = Login(time.time() + SESSION_SECONDS, passkey, account, user)
            self._keep(self._sessions | {ceremonies.digest(token): login})
        return token

    def find(self, token: str) -> Login | None:
        found = self._sessions.get(ceremonies.digest(token))
        return found if found and found.ends > time.time() else None

    def close(self, token: str) -> None:
        with self._lock:
            if self._sessions.pop(ceremonies.digest(token), None):
                self._keep(self._sessions)

    def _keep(self, sessions: dict[bytes, Login]) -> None:
        self._sessions = dict(list(sessions.items())[-_MOST_SESSIONS:])
        try:
            files.replace(self._file, msgspec.msgpack.encode(self._sessions))
        except OSError:  # A restart then ends them all, and brings none back that was closed.
            self._file.unlink(missing_ok=True)


class Provider:
    """The verifier and the nonce derive from the state, so nothing is stored meanwhile."""

    def __init__(self, site: Site, logins: Logins) -> None:
        self._logins = logins
        self._issuer = site.settings.oidc_issuer or ""
        self._client = site.settings.oidc_client_id or ""
        self._subjects = site.settings.oidc_subjects or []
        #: Both requests name the client in this way.
        self._about = {"client_id": self._client, "redirect_uri": f"{site.origin}/login/oidc/back"}
        local = urlsplit(self._issuer).hostname in ("localhost", "127.0.0.1")
        if not (self._client and self._subjects and (local or self._issuer.startswith("https"))):
            raise InvalidConfiguration(
                "`web.oidc.issuer` must be an HTTPS address, and needs `web.oidc.clientId` and "
                "`web.oidc.subjects`. Set all three in config.json."
            )

    def begin(self) -> tuple[str, str]:
        """The state, which the browser is to keep, and the address to send it to."""
        state = encoded(self._logins.challenge())
        query = {"response_type": "code", "scope": "openid", **self._about}
        query |= {"state": state, "nonce": self._derived("nonce", state)}
        proof = hashlib.sha256(self._derived("verifier", state).encode()).digest()
        query |= {"code_challenge": encoded(proof), "code_challenge_method": "S256"}
        endpoint = self._discovered("authorization_endpoint")
        return state, f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"

    def finish(self, kept: str, answer: dict[str, str]) -> tuple[str, str]:
        """Raises unless one of the configured subjects has just logged in, in this browser."""
        if not kept or answer.get("state") != kept or "code" not in answer:
            raise HTTPException(403, "That login did not begin here, or was declined. Try again.")
        self._logins.spend(decoded(kept))
        form = {"grant_type": "authorization_code", "code": answer["code"], **self._about}
        form["code_verifier"] = self._derived("verifier", kept)
        issuer = self._discovered("issuer")
        if answer.get("iss", issuer) != issuer:
            raise HTTPException(403, "Another provider has answered. Try again.")
        token = _fetch(self._discovered("token_endpoint"), form).get("id_token", "")
        try:
            keys = jwt.PyJWKSet.from_dict(_fetch(self._discovered("jwks_uri")))
            name = jwt.get_unverified_header(token).get("kid")
            key = keys[name] if name else keys.keys[0]
            needed: Any = {"require": ["exp", "sub", "nonce"]}
            claims = jwt.decode(
                token, key.key, _ALGORITHMS, needed, audience=self._client, issuer=issuer, leeway=60
            )
        except (jwt.PyJWTError, LookupError, TypeError) as error:
            raise HTTPException(403, f"The provider's token is refused: {error}") from None
        if claims["nonce"] != self._derived("nonce", kept):
            raise HTTPException(403, "The provider's token is for another login. Try again.")
        if claims["sub"] not in self._subjects:
            who = one_line(str(claims["sub"]), 100)
            raise HTTPException(403, f"The subject {who} is not in `web.oidc.subjects`.")
        return self._issuer, claims["sub"]

    def _derived(self, purpose: str, state: str) -> str:
        return encoded(self._logins.sealed(f"{purpose} {state}".encode()))

    def _discovered(self, name: str) -> str:
        found = _fetch(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
        if str(found.get("issuer")).rstrip("/") != self._issuer.rstrip("/") or name not in found:
            raise HTTPException(502, "The provider is not the one that `web.oidc.issuer` names.")
        return str(found[name])


def _fetch(url: str, form: dict[str, str] | None = None) -> dict[str, Any]:
    try:
        method = "POST" if form else "GET"
        trust = ssl.create_default_context()
        reply = httpx.request(method, url, data=form, timeout=_PROVIDER_SECONDS, verify=trust)
        return dict(reply.raise_for_status().json())
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError) as error:
        words = f"The login provider failed ({type(error).__name__}). Try again, or use a passkey."
        raise HTTPException(502, words) from None
