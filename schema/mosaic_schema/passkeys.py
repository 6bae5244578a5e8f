"""Passkeys, and the statements that they sign."""

from typing import Annotated, Any

from msgspec import Meta

from mosaic_schema.decisions import ActionName
from mosaic_schema.wire import Id, Line, Reply, Request, Scoped, Text

#: A browser's answer to a WebAuthn ceremony, in that standard's JSON form.
Credential = dict[str, Any]


class Draft(Request):
    method: Annotated[Id, Meta(description="An operator's method that can be signed.")]
    parameters: dict[str, Any]
    nonce: Annotated[Id, Meta(description="An earlier try's, so that only one counts.")] | None = (
        None
    )


class Statement(Request):
    """What a passkey signs. The challenge is the SHA-256 of its JSON."""

    method: Id
    parameters: dict[str, Any]
    store: Annotated[Id, Meta(description="The hash of the store's first row.")]
    nonce: Id
    expires: Id
    decision_hash: Annotated[Id, Meta(description="For an answer, of its row.")] | None = None


class Drafted(Reply):
    statement: str


class Signed(Request):
    statement: Text
    assertion: Credential


class FindSigned(Request):
    nonce: Id


class SignedOutcome(Reply):
    done: Annotated[bool, Meta(description="Whether a call with that nonce has been made.")]


class Invite(Request):
    digest: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z", description="SHA-256 of a token.")]


class Enrol(Request):
    token: Id
    name: Annotated[str, Meta(min_length=1, max_length=60)]
    origin: Line
    credential: Credential


class Passkey(Reply):
    fingerprint: Annotated[str, Meta(description="SHA-256 of its public key.")]
    name: str
    origin: str
    at: str
    credential_id: str
    public_key: str


class RemovedPasskey(Passkey):
    removed_at: str


class Passkeys(Reply):
    passkeys: list[Passkey]
    required: Annotated[dict[str, list[str]], Meta(description="Actions, by business.")]
    removed: list[RemovedPasskey]


class RemovePasskey(Request):
    fingerprint: Id
    last: Annotated[bool, Meta(description="Even if its address has no other.")] | None = None


class Relax(Scoped):
    action: ActionName
