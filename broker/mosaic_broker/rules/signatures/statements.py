"""Turns a call into a statement for a passkey to sign, and checks the result."""

import msgspec

from mosaic_broker.host import passkeys
from mosaic_broker.rules.callers import Human, Signature
from mosaic_broker.rules.queries import is_spent
from mosaic_broker.rules.signatures import queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import Store
from mosaic_schema.decoding import decode_request
from mosaic_schema.errors import InvalidParameter, NotFound, SignatureRefused
from mosaic_schema.operator import Operator
from mosaic_schema.passkeys import Draft, Drafted, Passkey, Signed, Statement

#: Each of these records the human's input, and with that the signature.
SIGNABLE = {
    method.name: method
    for method in (
        *(Operator.resolve, Operator.answer, Operator.send, Operator.ack, Operator.give_verdict),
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
        nonce=passkeys.new_token(),
        expires=tx.later(_SECONDS),
        decision_hash=_decision_hash(tx, request),
    )
    return Drafted(msgspec.json.encode(statement).decode())


def check(tx: Ledger, request: Signed) -> tuple[Statement, Signature]:
    statement, key = verified(tx, queries.enrolled(tx), request, tx.now)
    if is_spent(tx, statement.nonce):
        raise SignatureRefused("That signature has been used already. Sign again.")
    kept = {name: request.assertion.get(name) for name in ("id", "rawId", "type", "response")}
    return statement, Signature(key.fingerprint, statement.nonce, request.statement, kept)


def verified(tx: Store, keys: list[Passkey], signed: Signed, now: str) -> tuple[Statement, Passkey]:
    """Raises a refusal unless one of `keys` has signed it for this store, and it holds `now`."""
    key = passkeys.signer(keys, passkeys.digest(signed.statement), signed.assertion)
    statement = decode_request(Statement, signed.statement.encode())
    if statement.store != queries.store_id(tx) or statement.method not in SIGNABLE:
        raise SignatureRefused("That signature is for another bus. Sign again here.")
    if statement.expires < now:
        raise SignatureRefused("That signature has expired. Sign again.")
    if statement.decision_hash != _decision_hash(tx, statement):
        raise SignatureRefused("That signature is for another decision. Sign again.")
    return statement, key


def _decision_hash(tx: Store, call: Draft) -> str | None:
    if call.method not in _ANSWERS:
        return None
    if found := queries.decision_hash(tx, call.parameters.get("id")):
        return found
    raise NotFound("There is no such decision. A signed answer needs its whole id.")
