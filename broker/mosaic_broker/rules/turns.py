"""What a headless run's supervisor records: its conversation, and each turn's tokens."""

import msgspec

from mosaic_broker.rules import events
from mosaic_broker.rules.callers import Run
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.activity import Conversation, Turn


def record_conversation(tx: Ledger, run: Run, conversation: Conversation) -> None:
    if _latest(tx, run, "session.conversation", "$.id") != conversation.id:
        _write(tx, run, "session.conversation", conversation)


def record_turn(tx: Ledger, run: Run, turn: Turn) -> None:
    if _latest(tx, run, "turn.ended", "$.number") != turn.number:
        _write(tx, run, "turn.ended", turn)


def conversation_before(tx: Ledger, run: Run) -> str | None:
    """The role's last one with the same harness, in the same home and workspace."""
    found: str | None = tx.value(
        """SELECT e.body ->> '$.id' FROM events e CROSS JOIN runs r ON r.id = e.subject
        WHERE e.kind = 'session.conversation'
            AND (r.business, r.role, r.harness, r.confinement, r.cwd) = (?, ?, ?, ?, ?)
        ORDER BY e.at DESC LIMIT 1""",
        (run.business, run.role, run.harness, run.confinement, run.cwd),
    )
    return found


def _latest(tx: Ledger, run: Run, kind: str, field: str) -> object:
    query = "SELECT body ->> ? FROM events WHERE subject = ? AND kind = ? ORDER BY seq DESC LIMIT 1"
    return tx.value(query, (field, run.id, kind))


def _write(tx: Ledger, run: Run, kind: str, body: Conversation | Turn) -> None:
    events.write(tx, kind, run.business, run.role, run.id, run.id, msgspec.to_builtins(body))
