"""Drafts the statement of a call for a passkey to sign, and checks the signature as it arrives."""

import msgspec

from mosaic_broker.passkeys import ceremonies, queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Human, Signature
from mosaic_broker.server.queries import is_spent
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import Store
from mosaic_schema.decoding import decode_request
from mosaic_schema.errors import InvalidParameter, NotFound, SignatureRefused
from mosaic_schema.operator import Operator
from mosaic_schema.passkeys import (
    Draft,
    Drafted,
    FindSigned,
    Passkey,
    Signed,
    SignedOutcome,
    Statement,
)

#: Each of these records the human's input, and with that the signature.
SIGNABLE = {
    method.name: method
    for method in (
        *(Operator.resolve, Operator.answer, Operator.send, Operator.give_verdict),
        *(Operator.ack, Operator.ack_up_to),
        *(Operator.add_requirement, Operator.amend_requirement, Operator.drop_requirement),
        *(Operator.retry_task, Operator.undo_task, Operator.move_task, Operator.comment_on_task),
        *(Operator.grant_standing, Operator.withdraw_standing),
        *(Operator.start, Operator.pause, Operator.stop),
        *(Operator.invite, Operator.remove_passkey, Operator.relax),
    )
}
_ANSWERS = (Operator.resolve.name, Operator.answer.name)
_SECONDS = 300


def draft(tx: Ledger, _: Human, request: Draft) -> Drafted:
    if request.method not in SIGNABLE:
        raise InvalidParameter(f"Only {', '.join(SIGNABLE)} can be signed.", parameter="method")
    decode_request(SIGNABLE[request.method].request, msgspec.json.encode(request.parameters))
    statement = Statement(
        request.method,
        request.parameters,
        store=queries.store_id(tx),
        nonce=request.nonce or ceremonies.new_token(),
        expires=tx.later(_SECONDS),
        decision_hash=_decision_hash(tx, request),
    )
    return Drafted(msgspec.json.encode(statement).decode())


def outcome(tx: Ledger, _: Human, request: FindSigned) -> SignedOutcome:
    return SignedOutcome(is_spent(tx, request.nonce))


def check(tx: Ledger, request: Signed) -> tuple[Statement, Signature]:
    statement, key = verified(tx, queries.enrolled(tx), request, tx.now)
    events.require_unspent(tx, statement.nonce)
    kept = {name: request.assertion.get(name) for name in ("id", "rawId", "type", "response")}
    return statement, Signature(key.fingerprint, statement.nonce, request.statement, kept)


def verified(tx: Store, keys: list[Passkey], signed: Signed, now: str) -> tuple[Statement, Passkey]:
    """Raises a refusal unless one of `keys` has signed it for this store, and it holds `now`."""
    key = ceremonies.signer(keys, ceremonies.digest(signed.statement), signed.assertion)
    statement = decode_request(Statement, signed.statement.encode())
    if statement.store != queries.store_id(tx) or statement.method not in SIGNABLE:
        raise SignatureRefused("That signature is for another bus. Sign again here.")
    if statement.expires < now:
        raise SignatureRefused("That signature has expired. Sign again.")
    if statement.decision_hash != _decision_hash(tx, statement):
        raise SignatureRefused("That signature is for another decision. Sign again.")
    return statement, key


def _decision_hash(tx: Store, call: Draft | Statement) -> str | None:
    if call.method not in _ANSWERS:
        return None
    if found := queries.decision_hash(tx, call.parameters.get("id")):
        return found
    raise NotFound("There is no such decision. A signed answer needs its whole id.")
