"""A task as its tracker has it. The bus keeps each version that it has written or seen."""

import hashlib
from typing import Any

import msgspec
from msgspec import Struct, field

from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import NotFound, StaleTask
from mosaic_schema.tasks import Comment, State


class Card(Struct, rename="camel"):
    ref: str
    title: str
    description: str = ""
    #: None only on a card that a person made in the tracker.
    requirement_ref: str | None = None
    #: A role instance, or `human` for any person.
    assignee: str | None = None
    state: State = "todo"
    priority: int = 0
    #: UTC to the second, as 2026-01-02T03:04:05Z.
    due: str | None = None
    #: Sorted, and each once.
    labels: list[str] = field(default_factory=list)
    url: str | None = None

    @property
    def updated(self) -> str:
        """A fingerprint of the fields. Vikunja's own time stamp misses some changes."""
        values = [getattr(self, name) for name in FIELDS]
        return hashlib.sha256(msgspec.msgpack.encode(values)).hexdigest()[:16]

    def expect(self, updated: str | None) -> None:
        if updated is not None and updated != self.updated:
            raise StaleTask(
                f"{self.ref} has changed since you read it. It is now {self.state}, assigned to "
                f"{self.assignee or 'nobody'}, and its `updated` is {self.updated}. "
                "Read it again, and retry if your change still makes sense.",
                task=msgspec.to_builtins(self) | {"updated": self.updated},
            )

    def differences(self, other: "Card") -> list[str]:
        return [name for name in FIELDS if getattr(self, name) != getattr(other, name)]


FIELDS = Card.__struct_fields__[1:-1]


class Patch(Struct, omit_defaults=True):
    """None leaves a field as it is. An empty `due` clears it."""

    title: str | None = None
    description: str | None = None
    requirement_ref: str | None = None
    priority: int | None = None
    due: str | None = None
    labels: list[str] | None = None

    def given(self) -> dict[str, Any]:
        """The fields to set, as a card holds them."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields | {"due": None} if self.due == "" else fields


def latest(tx: Ledger, business: str, ref: str) -> Card | None:
    """None for a task that was deleted, or never seen."""
    query = "SELECT card FROM task_cards WHERE business = ? AND ref = ? ORDER BY seq DESC LIMIT 1"
    text = tx.value(query, (business, ref))
    return msgspec.json.decode(text, type=Card) if text else None


def require(tx: Ledger, business: str, ref: str) -> Card:
    if card := latest(tx, business, ref):
        return card
    raise NotFound(f"There is no task {ref!r}. List the tasks to find its number.")


def board(tx: Ledger, business: str, prefix: str) -> list[Card]:
    """The tasks whose references start with `prefix`, by number."""
    rows = tx.rows(
        "SELECT card FROM task_cards WHERE card IS NOT NULL AND seq IN (SELECT max(seq) "
        "FROM task_cards WHERE business = ? AND ref > ? AND ref < ? GROUP BY ref) "
        "ORDER BY length(ref), ref",
        (business, prefix, prefix + ":"),  # The character after 9.
    )
    return [msgspec.json.decode(text, type=Card) for (text,) in rows]


def comments(tx: Ledger, business: str, ref: str) -> list[Comment]:
    """The local tracker's."""
    query = "SELECT at, role, body FROM task_comments WHERE ref = ? AND business = ? ORDER BY seq"
    return [Comment(*row) for row in tx.rows(query, (ref, business))]


def store(tx: Ledger, business: str, project: str, card: Card, key: str | None = None) -> None:
    if card != latest(tx, business, card.ref):
        text = msgspec.json.encode(card).decode()
        tx.append(
            "task_cards", business=business, project=project, ref=card.ref, card=text, key=key
        )


def forget(tx: Ledger, business: str, project: str, ref: str) -> None:
    tx.append("task_cards", business=business, project=project, ref=ref)
