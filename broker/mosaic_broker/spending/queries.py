"""The SQL of usage and of caps."""

from typing import Any

import msgspec

from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch, timestamp
from mosaic_schema.egress import Spent
from mosaic_schema.wire import EVERYONE

_SPENT = """ifnull(sum(input + cached + output), 0), ifnull(sum(input), 0), ifnull(sum(cached), 0),
    ifnull(sum(output), 0), round(sum(cost_usd), 6),
    ifnull(sum(input + cached + output) FILTER (WHERE source IN ('cut', 'unread')), 0),
    ifnull(sum(input + cached + output) FILTER (WHERE source = 'reported'), 0)"""
_SCOPE = "business IN (SELECT value FROM json_each(:businesses)) AND day >= :day AND at >= :since"


def is_counted(tx: Ledger, id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM usage WHERE id = ?", (id,)))


def used_on(tx: Ledger, business: str, day: str, role: str) -> int:
    """`role` may be `all`."""
    if role == EVERYONE:
        query, bindings = (
            "business_total FROM usage WHERE business = ? AND day = ?",
            [business, day],
        )
    else:
        query = "role_total FROM usage WHERE business = ? AND day = ? AND role = ?"
        bindings = [business, day, role]
    return int(tx.value(f"SELECT {query} ORDER BY seq DESC LIMIT 1", tuple(bindings)) or 0)


def cap_events(tx: Ledger, kind: str, cap: str) -> list[dict[str, Any]]:
    query = "SELECT body FROM events WHERE subject = ? AND kind = ? ORDER BY seq"
    return [msgspec.json.decode(body) for (body,) in tx.rows(query, (cap, kind))]


def cap_asked_by(tx: Ledger, decision: str, since: str) -> tuple[str, int]:
    """The cap that the decision is about, and the tokens that it would add."""
    name, more = tx.row(
        "SELECT subject, body ->> 'more' FROM events "
        "WHERE kind = 'cap.reached' AND at >= ? AND body ->> 'decision' = ?",
        (since, decision),
    )
    return name, more


def spent_by(tx: Ledger, key: str, businesses: list[str], since: str) -> dict[str, Spent]:
    """`key` is an expression over the columns."""
    # Days are local, and a count is recorded late if the daemon was away.
    day = since and timestamp(max(epoch(since) - 2 * 86400, 0))[:10]
    scope = {"businesses": msgspec.json.encode(businesses).decode(), "day": day, "since": since}
    query = f"SELECT {key}, {_SPENT} FROM usage WHERE {_SCOPE} GROUP BY 1 ORDER BY 1"
    return {name: Spent(*figures) for name, *figures in tx.rows(query, scope)}


def in_hand(tx: Ledger, business: str, role: str) -> str | None:
    """The open task that the role last started, put up for review, or was asked to review."""
    last = "WHERE business = ?1 AND {} ORDER BY seq DESC LIMIT 1"
    worked = last.format("role = ?2 AND op != 'unlock'")
    asked = last.format("to_role = ?2 AND class = 'REVIEW-REQUEST'")
    found = tx.rows(f"SELECT seq, ref FROM task_queue {worked}", (business, role))
    found += tx.rows(f"SELECT seq, task_ref FROM messages {asked}", (business, role))
    ref: str | None = max(found)[1] if found else None
    state = tx.value(
        f"SELECT card ->> 'state' FROM task_cards {last.format('ref = ?2')}", (business, ref)
    )
    return ref if state not in (None, "done") else None
