"""The queue's side of a task: who has its work lock, and how its reviews stand."""

from dataclasses import dataclass, field

from mosaic_broker.rules.tasks import queries
from mosaic_broker.rules.tasks.cards import Card
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.tasks import Round, Task


@dataclass
class Entry:
    lock: str | None = None
    #: Every role that has worked on it or asked for its review.
    authors: set[str] = field(default_factory=set)
    rounds: list[Round] = field(default_factory=list)
    #: Awaiting a verdict, or approved and awaiting its close.
    in_review: bool = False

    @property
    def approved(self) -> bool:
        return bool(self.rounds) and self.rounds[-1].verdict == "approve"


def entry(tx: Ledger, business: str, ref: str) -> Entry:
    found = Entry()
    for op, role, number, candidate, verdict, note in queries.queue_rows(tx, business, ref):
        found.in_review = op == "request" or verdict == "approve"
        if op == "verdict":
            last = found.rounds[-1]
            last.verdict, last.reviewer, last.note = verdict, role, note
        elif op == "unlock":
            found.lock = None
        else:
            found.authors.add(role)
            found.lock = role
            found.rounds += [Round(number, candidate, role)] if op == "request" else []
    return found


def append(
    tx: Ledger, business: str, ref: str, op: str, role: str, **more: str | int | None
) -> None:
    tx.append("task_queue", business=business, ref=ref, op=op, role=role, **more)


def unlock(tx: Ledger, business: str, ref: str, why: str) -> None:
    if holder := entry(tx, business, ref).lock:
        append(tx, business, ref, "unlock", holder, note=why)


def view(tx: Ledger, business: str, card: Card) -> Task:
    queued = entry(tx, business, card.ref)
    fields = {name: getattr(card, name) for name in (*Card.__struct_fields__, "updated")}
    return Task(**fields, business=business, lock=queued.lock, rounds=queued.rounds)
