"""Statements for a passkey to sign, and the check of each signature.

The daemon checks one when it arrives. `Audit` checks them all again from the file alone, for
`busctl verify`, and also that none is missing.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from mosaic_broker.passkeys import ceremonies, queries
from mosaic_broker.server.callers import WEB, Human, Signature
from mosaic_broker.server.queries import is_spent
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import Store
from mosaic_schema.actions import LANDING
from mosaic_schema.decoding import decode_request
from mosaic_schema.errors import InvalidParameter, NotFound, Refusal, SignatureRefused
from mosaic_schema.inert import one_line, short
from mosaic_schema.operator import Operator
from mosaic_schema.passkeys import (
    Draft,
    Drafted,
    FindSigned,
    Passkey,
    Passkeys,
    Signed,
    SignedOutcome,
    Statement,
)
from mosaic_schema.wire import HUMAN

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
    if is_spent(tx, statement.nonce):
        raise SignatureRefused("That signature has been used already. Sign again.")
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


@dataclass
class Trust:
    """What the operator keeps away from this machine. A rewritten record cannot change it."""

    keys: set[str]
    #: A business, an action, and since when that needs a signature.
    required: list[tuple[str, str, str]] = field(default_factory=list)
    #: When each key that is no longer in use was removed. It vouches for nothing after that.
    removed: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "Trust":
        keys = set(re.findall(r"(?im)^\s*passkey\s+([0-9a-f]{64})\b", text))
        if not keys:
            raise ValueError("it names no passkey. `busctl passkeys export` writes such a file")
        return cls(
            {key.lower() for key in keys},
            re.findall(r"(?m)^\s*requires\s+(\S+)\s+(\S+)\s+(\S+)", text),
            {
                key.lower(): at.upper()
                for key, at in re.findall(r"(?im)^\s*passkey\s+(\S+) \S+ removed (\S+)", text)
            },
        )

    def covers(self, fingerprint: str, at: str) -> bool:
        return fingerprint in self.keys and at <= self.removed.get(fingerprint, at)

    @staticmethod
    def text_of(found: Passkeys, now: str) -> str:
        lines = [f"passkey {key.fingerprint} {key.origin}" for key in found.passkeys]
        lines += (
            f"passkey {key.fingerprint} {key.origin} removed {key.removed_at}"
            for key in found.removed
        )
        lines += (
            f"requires {name} {action} {now}"
            for name in found.required
            for action in found.required[name]
        )
        return "\n".join(lines)


class Audit:
    def __init__(self, tx: Store, trust: Trust | None) -> None:
        self._tx, self._trust = tx, trust
        #: For each subject, the sound statements about it, each with its signer and its time.
        self._signed: dict[str, list[tuple[Statement, str, str]]] = {}
        self._undos: set[str] = set()
        self.problems = [*self._signatures(), *self._keys(), *self._answers()]
        self.count = sum(map(len, self._signed.values()))

    def _signatures(self) -> Iterator[str]:
        for seq, at, nonce, _, subject, text, assertion in queries.signatures(self._tx):
            # A key may have signed its own removal, which comes a few rows sooner.
            keys = queries.enrolled(self._tx, seq) + queries.enrolled(self._tx, seq - 2)
            try:
                signed = Signed(text, msgspec.json.decode(assertion, type=dict))
                statement, key = verified(self._tx, keys, signed, at)
                if statement.nonce != nonce:
                    raise Refusal("It is a copy of another.")
            except (Refusal, msgspec.DecodeError) as error:
                yield f"The signature in row {seq} does not hold: {str(error).partition('. ')[0]}."
            else:
                self._signed.setdefault(subject or "", []).append((statement, key.fingerprint, at))

    def _keys(self) -> Iterator[str]:
        """A key is trusted if the operator's file names it, or a trusted one has invited it."""
        for at, op, fingerprint, name, public_key, invitation in queries.key_changes(self._tx):
            if op == "enrolled" and ceremonies.fingerprint(public_key) != fingerprint:
                yield f"The passkey {short(fingerprint)} has another's public key."
            elif op == "enrolled" and self._trust and fingerprint not in self._trust.keys:
                if self._is_signed(invitation, "Invite", digest=invitation):
                    self._trust.keys.add(fingerprint)
                else:
                    yield (
                        f"The passkey {one_line(name, 60)!r}, of {at[:10]}, is not in your "
                        "file, nor invited by one that is. Only if it is or was yours, add the "
                        f"line `passkey {fingerprint}`."
                    )

    def _answers(self) -> Iterator[str]:
        for row in queries.human_answers(self._tx):
            seq, at, id, business, action, target, choice, approves, note, via, *rest = row
            asker, role, uses, also = rest
            if via != WEB and not (approves and self._needed(seq, at, business, action)):
                continue
            if role:
                facts = {"role": role, "action": action, "target": target, "uses": uses}
                if also:
                    facts["also"] = msgspec.json.decode(also)
                sound = self._is_signed(id, "GrantStanding", **facts)
            elif asker == HUMAN and action == LANDING:
                sound = self._take_undo(target)
            elif choice:
                sound = self._is_signed(id, "Resolve", id=id, choice=choice, note=note)
            else:
                sound = self._is_signed(id, "Answer", id=id, text=note)
            if not sound:
                whose = "a passkey of yours" if self._trust else "a passkey"
                yield f"The answer to decision {short(id)}, in row {seq}, is not signed by {whose}."

    def _needed(self, seq: int, at: str, business: str, action: str) -> bool:
        if action in queries.required(self._tx, seq).get(business, ()):
            return True
        relaxed = [
            when
            for _, when, *what in queries.lock_changes(self._tx, "signature.relaxed")
            if what == [business, action]
            and self._is_signed(f"{business}/{action}", "Relax", action=action)
        ]
        return any(
            (name, listed) == (business, action)
            and since <= at
            and not any(since <= when <= at for when in relaxed)
            for name, listed, since in (self._trust.required if self._trust else ())
        )

    def _take_undo(self, target: str) -> bool:
        """An undo approves its own landing, whose target names the task and its candidate."""
        ref, candidate, *_ = [*target.split(" "), ""]
        for statement in self._statements(ref, "UndoTask", candidate=candidate):
            if statement.nonce not in self._undos:
                self._undos.add(statement.nonce)
                return True
        return False

    def _is_signed(self, subject: str, method: str, /, **parameters: Any) -> bool:
        return bool(self._statements(subject, method, **parameters))

    def _statements(self, subject: str, method: str, /, **parameters: Any) -> list[Statement]:
        return [
            statement
            for statement, signer, at in self._signed.get(subject, ())
            if statement.method == method
            and all(statement.parameters.get(name) == value for name, value in parameters.items())
            and (not self._trust or self._trust.covers(signer, at))
        ]
