"""What a headless run's supervisor records: its conversation, and each turn's tokens."""

import msgspec

from mosaic_broker.rules import events
from mosaic_broker.rules.callers import Run
from mosaic_broker.rules.runs import queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.activity import Conversation, Turn


def record_conversation(tx: Ledger, run: Run, conversation: Conversation) -> None:
    if queries.latest_event(tx, run, "session.conversation")[1].get("id") != conversation.id:
        _write(tx, run, "session.conversation", conversation)


def record_turn(tx: Ledger, run: Run, turn: Turn) -> bool:
    """False if it is there already."""
    if is_new := queries.latest_event(tx, run, "turn.ended")[1].get("number") != turn.number:
        _write(tx, run, "turn.ended", turn)
    return is_new


def _write(tx: Ledger, run: Run, kind: str, body: Conversation | Turn) -> None:
    events.write(tx, kind, run.business, run.role, run.id, run.id, msgspec.to_builtins(body))
