"""The SQL of turns, of their conversations, and of the mail that they were given."""

from typing import Any

import msgspec
from msgspec import Struct

from mosaic_broker.runs import queries as run_queries
from mosaic_broker.server.callers import Holder, Run
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.mail import Message


class Turn(Struct, rename="camel"):
    """The body of a `turn.began` event."""

    task: str | None
    requirement: str | None
    #: The one to resume, and how many turns it has with this one.
    conversation: str | None
    length: int
    #: The `seq` of each message that it begins with.
    mail: list[int]
    #: Whether it takes up a turn that has failed.
    again: bool = False


def latest_turn(tx: Ledger, run: Run) -> tuple[int, Turn] | None:
    """With its event's `seq`. None for a run whose turns the bus does not give."""
    seq, body = run_queries.latest_event(tx, run, "turn.began")
    return (seq, msgspec.convert(body, Turn)) if seq else None


def turn_at(tx: Ledger, run: str | None, seq: int) -> Turn | None:
    """The one that the run was in when that row was written."""
    query = "SELECT body FROM events WHERE subject = ? AND kind = 'turn.began' AND seq < ?"
    body = tx.value(f"{query} ORDER BY seq DESC LIMIT 1", (run, seq))
    return msgspec.json.decode(body, type=Turn) if body else None


def tasks_with_a_turn(tx: Ledger, run: Run) -> set[str | None]:
    query = "SELECT DISTINCT body ->> 'task' FROM events WHERE subject = ? AND kind = 'turn.began'"
    return {task for (task,) in tx.rows(query, (run.id,))}


def last_about(tx: Ledger, run: Run, kind: str, task: str | None, since: str) -> dict[str, Any]:
    """The body of the role's last such event, with the same harness, home and workspace."""
    body = tx.value(
        """SELECT e.body FROM events e CROSS JOIN runs r ON r.id = e.subject
        WHERE e.kind = ? AND e.at >= ? AND e.actor_role = ? AND e.body ->> 'task' IS ?
            AND (r.business, r.harness, r.confinement, r.cwd) = (?, ?, ?, ?)
        ORDER BY e.at DESC, e.seq DESC LIMIT 1""",
        (kind, since, run.role, task, run.business, run.harness, run.confinement, run.cwd),
    )
    return msgspec.json.decode(body or "{}", type=dict[str, Any])


def asked_in(tx: Ledger, message: Message) -> tuple[str | None, int] | None:
    """If it answers a message or a decision of its reader's, the run and `seq` of that."""
    found: tuple[str | None, int] | None = tx.row(
        "SELECT from_run, seq FROM messages WHERE id = ?1 AND from_role = ?3 UNION ALL "
        "SELECT raised_by_run, seq FROM decisions WHERE id = ?2 AND raised_by_role = ?3",
        (message.in_reply_to, message.decision, message.to_role),
    )
    return found


def given_since_last_finish(tx: Ledger, run: Run) -> list[tuple[int, int]]:
    """The `seq` of each message that the run's unfinished turns had, and of its first delivery."""
    finished = run_queries.latest_event(tx, run, "turn.finished")[0]
    query = "SELECT min(seq) FROM events WHERE subject = ? AND kind = 'turn.began' AND seq > ?"
    since = tx.value(query, (run.id, finished)) or finished or tx.head.seq
    return tx.rows(
        "SELECT message, seq FROM deliveries NOT INDEXED WHERE seq > ? AND op = 'delivered' "
        "AND transport = 'turn' AND holder_run = ? ORDER BY message",
        (since, run.id),
    )


def has_answered(tx: Ledger, caller: Holder, message: Message, since: int) -> bool:
    """Whether the run has written to the human since that row, asked them, or made a task."""
    return bool(
        tx.value(
            """SELECT 1 FROM messages WHERE seq > :since AND from_run = :run AND to_role = 'human'
                AND ifnull(in_reply_to, :id) = :id
            UNION ALL SELECT 1 FROM messages WHERE thread IS NOT NULL AND thread = :id
                AND from_role = :role
            UNION ALL SELECT 1 FROM decisions WHERE seq > :since AND raised_by_run = :run
                AND route_to = 'human' AND kind = 'question'
            UNION ALL SELECT 1 FROM task_intents WHERE seq > :since AND run = :run
                AND change ->> '$.card.ref' = ''""",
            {"since": since, "run": caller.run.id, "role": caller.role, "id": message.id},
        )
    )


def has_changed_a_task(tx: Ledger, run: Run, since: int) -> bool:
    """A task that the bus has started for it does not count."""
    query = "SELECT 1 FROM task_intents WHERE seq > ? AND run = ? AND change ->> 'for_turn' IS NULL"
    return bool(tx.value(query, (since, run.id)))
