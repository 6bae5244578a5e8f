"""The SQL of tasks: their cards, comments, queue rows and stored changes."""

from typing import Any

import msgspec

from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.tasks.cards import Card, Change, Intent
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import NotFound
from mosaic_schema.tasks import Comment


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


def comments(tx: Ledger, business: str, ref: str, latest: int = -1) -> list[Comment]:
    """The local tracker's."""
    query = "SELECT at, role, body FROM task_comments WHERE ref = ? AND business = ?"
    rows = tx.rows(f"{query} ORDER BY seq DESC LIMIT ?", (ref, business, latest))
    return [Comment(*row) for row in reversed(rows)]


def store(tx: Ledger, business: str, project: str, card: Card, key: str | None = None) -> None:
    if card != latest(tx, business, card.ref):
        text = msgspec.json.encode(card).decode()
        tx.append(
            "task_cards", business=business, project=project, ref=card.ref, card=text, key=key
        )


def forget(tx: Ledger, business: str, project: str, ref: str) -> None:
    tx.append("task_cards", business=business, project=project, ref=ref)


def intent(tx: Ledger, seq: int) -> Intent:
    query = "SELECT seq, id, project, role, run, change FROM task_intents WHERE seq = ?"
    *facts, change = tx.row(query, (seq,))
    return Intent._make((*facts, msgspec.json.decode(change, type=Change)))


def unsettled(tx: Ledger) -> list[tuple[str, int]]:
    """The business and `seq` of each stored change that has no outcome."""
    return tx.rows(
        "SELECT business, seq FROM task_intents i WHERE NOT EXISTS (SELECT 1 FROM task_outcomes o "
        "WHERE (o.business, o.project, o.intent) = (i.business, i.project, i.seq)) ORDER BY seq"
    )


def keyed(tx: Ledger, by: Actor, key: str) -> tuple[Card, str] | None:
    """The draft that was created under this key, and the task that it became."""
    row = tx.row(
        "SELECT change, o.ref FROM task_intents i JOIN task_outcomes o "
        "ON (o.business, o.project, o.intent) = (i.business, i.project, i.seq) "
        "WHERE key = ? AND i.business = ? AND role = ? AND error IS NULL",
        (key, by.business.id, by.role),
    )
    return (msgspec.json.decode(row[0], type=Change).card, row[1]) if row else None


def created_with_key(tx: Ledger, key: str) -> str | None:
    """The reference of the local task that was created under this key."""
    ref: str | None = tx.value("SELECT ref FROM task_cards WHERE key = ?", (key,))
    return ref


def count_local(tx: Ledger, business: str, project: str) -> int:
    query = "SELECT count(*) FROM task_cards WHERE key IS NOT NULL AND business = ? AND project = ?"
    return int(tx.value(query, (business, project)))


def has_comment(tx: Ledger, ref: str, key: str) -> bool:
    return bool(tx.value("SELECT 1 FROM task_comments WHERE ref = ? AND key = ?", (ref, key)))


def queue_rows(tx: Ledger, business: str, ref: str) -> list[Any]:
    return tx.rows(
        "SELECT op, role, round, candidate, verdict, note FROM task_queue "
        "WHERE business = ? AND ref = ? ORDER BY seq",
        (business, ref),
    )


def was_asked_to_review(tx: Ledger, reviewer: Actor, ref: str) -> bool:
    """Whether the task's latest request for a review was mailed to this role."""
    return bool(
        tx.value(
            """SELECT 1 FROM messages WHERE task_ref = :ref AND business = :business
                AND to_role = :role AND class = 'REVIEW-REQUEST' AND seq > (
                    SELECT max(seq) FROM task_queue
                    WHERE business = :business AND ref = :ref AND op = 'request')""",
            {"ref": ref, "business": reviewer.business.id, "role": reviewer.role},
        )
    )
