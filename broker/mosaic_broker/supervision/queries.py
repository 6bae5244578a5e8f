"""The SQL of stalls and of the brief."""

from typing import Any

import msgspec

from mosaic_broker.storage.ledger import Ledger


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
