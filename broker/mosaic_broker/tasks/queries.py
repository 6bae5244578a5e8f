"""The SQL of tasks: their cards, comments, queue rows and stored changes."""

from typing import Any

import msgspec

from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks.cards import Card, Change, Intent
from mosaic_schema.errors import NotFound
from mosaic_schema.tasks import Comment, State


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


def keyed(tx: Ledger, by: Actor, key: str) -> tuple[Card, str] | None:
    """The draft that was created under this key, and the task that it became."""
    row = tx.row(
        "SELECT change, o.ref FROM task_intents i INDEXED BY task_intents_by_key "
        "CROSS JOIN task_outcomes o "
        "ON (o.business, o.project, o.intent) = (i.business, i.project, i.seq) "
        "WHERE key = ? AND i.business = ? AND role = ? AND error IS NULL",
        (key, by.business.id, by.role),
    )
    return (msgspec.json.decode(row[0], type=Change).card, row[1]) if row else None


def created_with_key(tx: Ledger, key: str) -> str | None:
    """The reference of the local task that was created under this key."""
    ref: str | None = tx.value("SELECT ref FROM task_cards WHERE key = ?", (key,))
    return ref


def last_local_number(tx: Ledger, business: str, project: str) -> int:
    """Read from the log's end, where it nearly always is. An index would have to sort them all."""
    query = "SELECT ref FROM task_cards NOT INDEXED WHERE key IS NOT NULL AND business = ?"
    ref = tx.value(f"{query} AND project = ? ORDER BY seq DESC LIMIT 1", (business, project))
    return int(ref.rpartition("/")[2]) if ref else 0


def has_comment(tx: Ledger, ref: str, key: str) -> bool:
    return bool(tx.value("SELECT 1 FROM task_comments WHERE ref = ? AND key = ?", (ref, key)))


def queue_rows(tx: Ledger, business: str, ref: str) -> list[Any]:
    return tx.rows(
        "SELECT op, role, round, candidate, verdict, note, branch, nothing_to_merge "
        "FROM task_queue WHERE business = ? AND ref = ? ORDER BY seq",
        (business, ref),
    )


def request_note(tx: Ledger, business: str, ref: str) -> str | None:
    """What the author said with the task's latest request for a review."""
    query = "SELECT note FROM task_queue WHERE business = ? AND ref = ? AND op = 'request'"
    note: str | None = tx.value(f"{query} ORDER BY seq DESC LIMIT 1", (business, ref))
    return note


def why_blocked(tx: Ledger, business: str, ref: str) -> str | None:
    """The reason that was given when the task was last blocked."""
    note: str | None = tx.value(
        "SELECT change ->> 'note' FROM task_intents WHERE business = ? "
        "AND change ->> 'state' = 'blocked' AND change ->> '$.card.ref' = ? "
        "ORDER BY seq DESC LIMIT 1",
        (business, ref),
    )
    return note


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


def reviewed_as(tx: Ledger, business: str, commit: str) -> tuple[str, int] | None:
    """The task and the round that last had the commit as its candidate."""
    found: tuple[str, int] | None = tx.row(
        "SELECT ref, round FROM task_queue WHERE business = ?1 AND op = 'request' "
        "AND length(candidate) >= 7 AND candidate = substr(?2, 1, length(candidate)) "
        "ORDER BY seq DESC LIMIT 1",
        (business, commit),
    )
    return found


def locked_by(tx: Ledger, business: str, role: str) -> list[tuple[str, str]]:
    """When the role took each work lock that it holds, and on which task."""
    return tx.rows(
        "SELECT at, ref FROM task_queue WHERE op = 'lock' AND role = ?2 AND seq IN ("
        "SELECT max(seq) FROM task_queue WHERE business = ?1 AND op IN ('lock', 'unlock') "
        "GROUP BY ref) ORDER BY seq",
        (business, role),
    )


def last_push(tx: Ledger, business: str, role: str, ref: str) -> tuple[str, str] | None:
    """The ref and commit of the role's last push through the bus, since it started the task."""
    found: tuple[str, str] | None = tx.row(
        """SELECT body ->> 'ref', body ->> 'new' FROM events WHERE kind = 'git.pushed'
            AND at >= (SELECT max(at) FROM task_queue
                WHERE business = ?1 AND ref = ?3 AND op = 'lock')
            AND business = ?1 AND actor_role = ?2 AND body ->> 'new' IS NOT NULL
        ORDER BY at DESC LIMIT 1""",
        (business, role, ref),
    )
    return found


def comes_after(tx: Ledger, business: str, ref: str) -> list[str]:
    query = "SELECT refs FROM task_marks WHERE business = ? AND ref = ? AND op = 'after'"
    refs = tx.value(f"{query} ORDER BY seq DESC LIMIT 1", (business, ref))
    return msgspec.json.decode(refs or "[]", type=list[str])


def state_of(tx: Ledger, business: str, card: Card) -> State:
    """A card that is done was cancelled, unless it has since been reopened and closed again.

    The cards tell that, because a person can do both in the tracker.
    """
    if card.state != "done":
        return card.state
    cancelled = tx.value(
        """SELECT 1 FROM task_marks m WHERE business = ?1 AND ref = ?2 AND op = 'cancelled'
        AND NOT EXISTS (
            SELECT 1 FROM task_cards WHERE business = ?1 AND ref = ?2 AND card ->> 'state' = 'done'
            AND seq > (SELECT min(seq) FROM task_cards
                WHERE business = ?1 AND ref = ?2 AND seq > m.seq AND card ->> 'state' != 'done')
        )""",
        (business, card.ref),
    )
    return "cancelled" if cancelled else "done"


def followers(tx: Ledger, business: str, ref: str) -> list[str]:
    """The tasks that come after it."""
    rows = tx.rows(
        "SELECT ref FROM task_marks, json_each(refs) WHERE value = ?2 AND seq IN (SELECT max(seq) "
        "FROM task_marks WHERE business = ?1 AND op = 'after' GROUP BY ref) ORDER BY seq",
        (business, ref),
    )
    return [found for (found,) in rows]
