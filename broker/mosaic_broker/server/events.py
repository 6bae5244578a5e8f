"""Writes the events that have no table of their own."""

from typing import Any, Literal

import msgspec

from mosaic_broker.server import queries
from mosaic_broker.server.callers import Actor, Human, Run, Signature
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import new_id
from mosaic_schema.errors import SignatureRefused
from mosaic_schema.wire import HUMAN

Input = Literal["answer", "instruction", "admin"]


def record(tx: Ledger, actor: Actor, kind: str, subject: str | None, /, **body: Any) -> None:
    write(tx, kind, actor.business.id, actor.role, actor.run_id, subject, body)


def of_run(tx: Ledger, run: Run, kind: str, body: dict[str, Any]) -> None:
    """By the run and about it, also if its role is no longer configured."""
    write(tx, kind, run.business, run.role, run.id, run.id, body)


def human_input(
    tx: Ledger, human: Human, kind: Input, verb: str, business: str | None, subject: str | None
) -> None:
    """A signature is stored here, so that it shares a transaction with what it has signed."""
    if human.signature:
        keep_signature(tx, human.signature, subject)
    body = {"kind": kind, "verb": verb, **human.origin}
    write(tx, "human.input", business, HUMAN, None, subject, body)


def keep_signature(tx: Ledger, signed: Signature, subject: str | None) -> None:
    require_unspent(tx, signed.nonce)
    tx.append(
        "signatures",
        nonce=signed.nonce,
        passkey=signed.passkey,
        subject=subject,
        statement=signed.statement,
        assertion=msgspec.json.encode(signed.assertion).decode(),
    )


def require_unspent(tx: Ledger, nonce: str) -> None:
    if queries.is_spent(tx, nonce):
        raise SignatureRefused("That signature has been used already. Sign again.")


def write(
    tx: Ledger,
    kind: str,
    business: str | None,
    role: str | None,
    run: str | None,
    subject: str | None,
    body: dict[str, Any],
) -> None:
    tx.append(
        "events",
        id=new_id(),
        business=business,
        kind=kind,
        actor_role=role,
        actor_run=run,
        subject=subject,
        body=msgspec.json.encode(body).decode(),
    )
