"""Login through an OpenID provider, as a public client with PKCE."""

import hashlib
import ssl
from typing import Any
from urllib.parse import urlencode, urlsplit

import httpx
import jwt
from starlette.exceptions import HTTPException

from mosaic_broker.busctl.web.logins import Logins
from mosaic_broker.busctl.web.site import Site
from mosaic_broker.host.passkeys import decoded, encoded
from mosaic_schema.errors import InvalidConfiguration
from mosaic_schema.inert import one_line

_ALGORITHMS = ["RS256", "PS256", "ES256", "EdDSA"]
_SECONDS = 10


class Provider:
    """The verifier and the nonce derive from the state, so nothing is stored meanwhile."""

    def __init__(self, site: Site, logins: Logins) -> None:
        settings, self._logins = site.settings, logins
        self._issuer, self._client = settings.oidc_issuer or "", settings.oidc_client_id or ""
        self._subjects, self._callback = (
            settings.oidc_subjects or [],
            f"{site.origin}/login/oidc/back",
        )
        local = urlsplit(self._issuer).hostname in ("localhost", "127.0.0.1")
        if not (self._client and self._subjects and (local or self._issuer.startswith("https"))):
            raise InvalidConfiguration(
                "`web.oidc.issuer` must be an HTTPS address, and needs `web.oidc.clientId` and "
                "`web.oidc.subjects`. Set all three in config.json."
            )

    def begin(self) -> tuple[str, str]:
        """The state, which the browser is to keep, and the address to send it to."""
        state = encoded(self._logins.challenge())
        query = {"response_type": "code", "scope": "openid", "client_id": self._client}
        query |= {
            "redirect_uri": self._callback,
            "state": state,
            "nonce": self._derived("nonce", state),
        }
        proof = hashlib.sha256(self._derived("verifier", state).encode()).digest()
        query |= {"code_challenge": encoded(proof), "code_challenge_method": "S256"}
        endpoint = self._discovered("authorization_endpoint")
        return state, f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}"

    def finish(self, kept: str, answer: dict[str, str]) -> None:
        """Raises unless one of the configured subjects has just logged in, in this browser."""
        if not kept or answer.get("state") != kept or "code" not in answer:
            raise HTTPException(403, "That login did not begin here, or was declined. Try again.")
        self._logins.spend(decoded(kept))
        form = {
            "grant_type": "authorization_code",
            "code": answer["code"],
            "client_id": self._client,
        }
        form |= {"redirect_uri": self._callback, "code_verifier": self._derived("verifier", kept)}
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

    def _derived(self, purpose: str, state: str) -> str:
        return encoded(self._logins.sealed(f"{purpose} {state}".encode()))

    def _discovered(self, name: str) -> str:
        found = _fetch(f"{self._issuer.rstrip('/')}/.well-known/openid-configuration")
        if str(found.get("issuer")).rstrip("/") != self._issuer.rstrip("/") or name not in found:
            raise HTTPException(502, "The provider is not the one that `web.oidc.issuer` names.")
        return str(found[name])


def _fetch(url: str, form: dict[str, str] | None = None) -> dict[str, Any]:
    try:
        options: dict[str, Any] = {"timeout": _SECONDS, "verify": ssl.create_default_context()}
        reply = httpx.request("POST" if form else "GET", url, data=form, **options)
        return dict(reply.raise_for_status().json())
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError) as error:
        words = f"The login provider failed ({type(error).__name__}). Try again, or use a passkey."
        raise HTTPException(502, words) from None
