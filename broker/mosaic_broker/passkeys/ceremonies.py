"""WebAuthn's two ceremonies. The library is loaded only when one is checked."""

import base64
import hashlib
import secrets
from urllib.parse import urlsplit

from mosaic_schema.errors import SignatureRefused
from mosaic_schema.inert import one_line
from mosaic_schema.passkeys import Credential, Enrol, Passkey


def encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def decoded(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def fingerprint(public_key: str) -> str:
    return hashlib.sha256(decoded(public_key)).hexdigest()


def new_token() -> str:
    return secrets.token_urlsafe(24)


def enrolment_challenge(token: str) -> bytes:
    return digest(f"enrol {token}")


def relying_party(origin: str) -> str:
    return urlsplit(origin).hostname or ""


def enrolled(request: Enrol, at: str) -> Passkey:
    from webauthn import verify_registration_response

    try:
        made = verify_registration_response(
            credential=request.credential,
            expected_challenge=enrolment_challenge(request.token),
            expected_rp_id=relying_party(request.origin),
            expected_origin=request.origin,
            require_user_verification=True,
        )
    except Exception as error:  # For input of an odd shape, it raises errors of many kinds.
        raise SignatureRefused(f"The passkey is refused ({_why(error)}). Try again.") from None
    key, id = encoded(made.credential_public_key), encoded(made.credential_id)
    return Passkey(fingerprint(key), request.name, request.origin, at, id, key)


def signer(keys: list[Passkey], challenge: bytes, assertion: Credential) -> Passkey:
    """The key that has signed the challenge, with its user verified, at its own origin."""
    from webauthn import verify_authentication_response

    if not (key := next((key for key in keys if key.credential_id == assertion.get("id")), None)):
        raise SignatureRefused(
            "That passkey is not enrolled here: it was removed, or is another desk's. Try again "
            "with another, or enrol this device with a new link."
        )
    try:
        verify_authentication_response(
            credential=assertion,
            expected_challenge=challenge,
            expected_rp_id=relying_party(key.origin),
            expected_origin=key.origin,
            credential_public_key=decoded(key.public_key),
            credential_current_sign_count=0,  # Synced passkeys keep no count. Nonces stop replays.
            require_user_verification=True,
        )
    except Exception as error:
        way = f"Sign again, at {key.origin}."
        raise SignatureRefused(f"The signature is refused ({_why(error)}). {way}") from None
    return key


def _why(error: Exception) -> str:
    return one_line(str(error), 200)
