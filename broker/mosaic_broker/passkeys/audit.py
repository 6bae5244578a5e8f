"""Checks every signature again from the file alone, for `busctl verify`, and that none is missing.

Whoever can rewrite the record can also enrol a key of their own in it. So the operator may keep a
list of their keys elsewhere, as a `Trust`, and then only those and the keys they invited count.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from mosaic_broker.passkeys import ceremonies, queries
from mosaic_broker.passkeys.signatures import verified
from mosaic_broker.server.callers import WEB
from mosaic_broker.storage.store import Store
from mosaic_schema.actions import LANDING
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import one_line, short
from mosaic_schema.passkeys import Passkeys, Signed, Statement
from mosaic_schema.wire import HUMAN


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
        relaxed = queries.relaxed_at(self._tx, business, action)
        if not self._is_signed(f"{business}/{action}", "Relax", action=action):
            relaxed = []
        return any(
            (name, listed) == (business, action)
            and since <= at
            and not any(since <= when <= at for when in relaxed)
            for name, listed, since in (self._trust.required if self._trust else ())
        )

    def _take_undo(self, target: str) -> bool:
        """An undo approves its own landing, whose target names the task and its candidate."""
        ref, _, rest = target.partition(" ")
        candidate = rest.partition(" ")[0]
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
