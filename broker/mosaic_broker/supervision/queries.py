"""The SQL of stalls and of the brief."""

from typing import Any, NamedTuple

import msgspec

from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore


class Guess(NamedTuple):
    """A report of uncertainty."""

    id: str
    at: str
    role: str
    run: str
    subject: str
    decision: str
    impact: str


def last_change(tx: Ledger, business: str, ref: str) -> tuple[int, str]:
    """When the task last moved on. A comment or a mail about it does not count."""
    kinds = "'task.created', 'task.assigned', 'task.state', 'task.changed.external', 'task.closed'"
    kinds += ", 'task.cancelled', 'review.requested', 'review.verdict'"
    query = f"SELECT seq, at FROM events WHERE subject = ? AND kind IN ({kinds}) AND business = ?"
    found: tuple[int, str] | None = tx.row(f"{query} ORDER BY seq DESC LIMIT 1", (ref, business))
    return found or (0, "")


def measures(tx: Ledger, seat: str) -> list[tuple[str, str, dict[str, Any]]]:
    """The last few that were taken about `business/role`, oldest first: kind, time and body."""
    query = "SELECT kind, at, body FROM events WHERE subject = ? AND kind GLOB 'stall.*'"
    rows = tx.rows(f"{query} ORDER BY seq DESC LIMIT 8", (seat,))
    return [(kind, at, msgspec.json.decode(body)) for kind, at, body in reversed(rows)]


def role_asked_about(tx: Ledger, decision: str, since: str) -> str | None:
    role: str | None = tx.value(
        "SELECT body ->> 'role' FROM events "
        "WHERE kind = 'stall.escalated' AND at >= ? AND body ->> 'decision' = ?",
        (since, decision),
    )
    return role


def events_since(tx: Ledger, business: str, kind: str, since: str) -> list[tuple[str, str, Any]]:
    """The time, subject and body of each."""
    query = "SELECT at, subject, body FROM events WHERE kind = ? AND at >= ? AND business = ?"
    rows = tx.rows(f"{query} ORDER BY at", (kind, since, business))
    return [(at, subject, msgspec.json.decode(body)) for at, subject, body in rows]


def has_written_to_human(tx: Ledger, business: str, role: str, after: int) -> bool:
    query = "SELECT 1 FROM messages WHERE seq > ? AND business = ? AND from_role = ?"
    return bool(tx.value(f"{query} AND to_role = 'human' LIMIT 1", (after, business, role)))


def settled_alone(tx: Ledger, business: str, since: str) -> list[str]:
    """The decisions that an agent has resolved."""
    rows = tx.rows(
        """SELECT d.id FROM decision_events c CROSS JOIN decisions d ON d.id = c.decision
        WHERE op = 'resolved' AND c.at >= ? AND "by" NOT IN ('human', 'bus') AND business = ?
        ORDER BY c.seq""",
        (since, business),
    )
    return [id for (id,) in rows]


def guesses(reports: ReportStore, business: str, since: str) -> list[Guess]:
    """A report that another program wrote may have any shape, and is left out."""
    rows = reports.rows(
        """SELECT event_id, timestamp, substr(event_json ->> '$.authority.id', length(?1) + 1),
            event_json ->> '$.provenance.sessionId', subject,
            event_json ->> '$.message.decision', event_json ->> '$.message.impact'
        FROM regulatory_events WHERE kind = 'uncertainty-signal' AND timestamp >= ?2
            AND event_json ->> '$.provenance.host' GLOB 'mosaic-bus@*'
            AND instr(event_json ->> '$.authority.id', ?1) = 1 ORDER BY sequence""",
        (f"{business}/", since),
    )
    return [Guess(*row) for row in rows]
