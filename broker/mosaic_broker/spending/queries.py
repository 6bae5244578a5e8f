"""The SQL of usage and of caps."""

from datetime import datetime, tzinfo
from typing import Any, Literal

import msgspec
from msgspec.structs import astuple

from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch, timestamp
from mosaic_schema.egress import SUBSCRIPTION, Spent, Unit
from mosaic_schema.wire import EVERYONE

#: Rows of format 6 have no `business_usd`. There a harness's cost is in rows with no tokens.
_USAGE = """(SELECT *, cost_usd IS NULL AND (business_usd IS NOT NULL OR run NOT IN (
    SELECT run FROM usage WHERE business_usd IS NULL AND input + cached + output = 0)) AS unpriced
    FROM usage)"""
_SPENT = """ifnull(sum(input + cached + output), 0), ifnull(sum(input), 0), ifnull(sum(cached), 0),
    ifnull(sum(output), 0), round(sum(cost_usd), 9),
    ifnull(sum(input + cached + output) FILTER (WHERE source IN ('cut', 'unread')), 0),
    ifnull(sum(input + cached + output) FILTER (WHERE source = 'reported'), 0),
    ifnull(sum(input + cached + output) FILTER (WHERE unpriced), 0)"""
_SCOPE = "business IN (SELECT value FROM json_each(:businesses)) AND day >= :day AND at >= :since"
_REQUIREMENT = """SELECT card ->> 'requirementRef' FROM task_cards
    WHERE business = :business AND ref = {} AND card IS NOT NULL ORDER BY seq DESC LIMIT 1"""


def is_counted(tx: Ledger, id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM usage WHERE id = ?", (id,)))


def tokens_on(tx: Ledger, business: str, day: str, role: str) -> int:
    """As a cap counts them. `role` may be `all`."""
    rows, newest = "FROM usage WHERE business = ? AND day = ?", "ORDER BY seq DESC LIMIT 1"
    if role == EVERYONE:
        total = tx.value(f"SELECT business_total {rows} {newest}", (business, day))
    else:
        total = tx.value(f"SELECT role_total {rows} AND role = ? {newest}", (business, day, role))
    return int(total or 0)


def dollars_on(tx: Ledger, business: str, day: str) -> float:
    rows, bindings = "FROM usage WHERE business = ? AND day = ?", (business, day)
    total = tx.value(f"SELECT business_usd {rows} ORDER BY seq DESC LIMIT 1", bindings)
    if total is None:  # The rows of earlier formats have no running total.
        total = tx.value(f"SELECT total(cost_usd) {rows}", bindings)
    return float(total)


def last_model(tx: Ledger, business: str, day: str, role: str) -> str | None:
    model: str | None = tx.value(
        "SELECT model FROM usage WHERE business = ? AND day = ? AND role = ? "
        "AND model IS NOT NULL ORDER BY seq DESC LIMIT 1",
        (business, day, role),
    )
    return model


def has_guard(tx: Ledger, run: str, guard: Literal["metered", "subscription"]) -> bool:
    query = "SELECT body ->> ? FROM events WHERE subject = ? AND kind = 'session.launched'"
    return bool(tx.value(query, (f"$.guards.{guard}", run)))


def turn_at(tx: Ledger, run: str, moment: float) -> tuple[str | None, str | None] | None:
    """The task and the requirement of the turn that the run had last begun by then."""
    found = tx.row(
        "SELECT body ->> 'task', body ->> 'requirement' FROM events INDEXED BY events_by_subject "
        "WHERE subject = ? AND kind = 'turn.began' AND at <= ? ORDER BY seq DESC LIMIT 1",
        (run, timestamp(moment)),
    )
    return (found[0], found[1]) if found else None


def requirement_of(tx: Ledger, business: str, task: str | None) -> str | None:
    ref: str | None = tx.value(_REQUIREMENT.format(":task"), {"business": business, "task": task})
    return ref


def cap_events(tx: Ledger, kind: str, cap: str) -> list[dict[str, Any]]:
    query = "SELECT body FROM events WHERE subject = ? AND kind = ? ORDER BY seq"
    return [msgspec.json.decode(body) for (body,) in tx.rows(query, (cap, kind))]


def cap_asked_by(tx: Ledger, decision: str, since: str) -> tuple[str, float, Unit]:
    """The cap that the decision is about, and what it would add."""
    name, more, unit = tx.row(
        "SELECT subject, body ->> 'more', ifnull(body ->> 'unit', 'tokens') FROM events "
        "WHERE kind = 'cap.reached' AND at >= ? AND body ->> 'decision' = ?",
        (since, decision),
    )
    return name, more, unit


def spent_by(tx: Ledger, key: str, businesses: list[str], since: str) -> dict[str, Spent]:
    """`key` is an expression over the columns."""
    query = f"SELECT {key}, {_SPENT} FROM {_USAGE} WHERE {_SCOPE} GROUP BY 1 ORDER BY 1"
    return {name: Spent(*figures) for name, *figures in tx.rows(query, _scope(businesses, since))}


def spent_by_day(tx: Ledger, businesses: list[str], since: str, zone: tzinfo) -> dict[str, Spent]:
    """Adds up quarters of an hour, since in every time zone a day begins on one."""
    days: dict[str, Spent] = {}
    for start, spent in spent_by(tx, "unixepoch(at) / 900 * 900", businesses, since).items():
        day = str(datetime.fromtimestamp(int(start), zone).date())
        days[day] = added(days.get(day, Spent()), spent)
    return days


def added(one: Spent, other: Spent) -> Spent:
    """A cost stays None only if it is unknown in both."""
    pairs = zip(astuple(one), astuple(other), strict=True)
    return Spent(*(b if a is None else a + (b or 0) for a, b in pairs))


def spent_by_requirement(tx: Ledger, business: str, since: str = "") -> dict[str | None, Spent]:
    """A task's use counts under the requirement that the task has now. None is for the rest."""
    query = f"""
        WITH parts AS (
            SELECT task, requirement, source, unpriced, sum(input) AS input, sum(cached) AS cached,
                sum(output) AS output, sum(cost_usd) AS cost_usd
            FROM {_USAGE} WHERE {_SCOPE} GROUP BY task, requirement, source, unpriced
        )
        SELECT ifnull(({_REQUIREMENT.format("parts.task")}), requirement), {_SPENT}
        FROM parts GROUP BY 1 ORDER BY 1"""
    scope = _scope([business], since) | {"business": business}
    return {ref: Spent(*figures) for ref, *figures in tx.rows(query, scope)}


def unpriced(tx: Ledger, businesses: list[str], since: str) -> dict[str, int]:
    """The tokens that have no price, by what they were used on, the most first."""
    query = f"""
        SELECT iif(subscription, '{SUBSCRIPTION}', ifnull(model, 'an unnamed model')),
            sum(input + cached + output)
        FROM {_USAGE} WHERE {_SCOPE} AND unpriced GROUP BY 1 ORDER BY 2 DESC"""
    return dict(tx.rows(query, _scope(businesses, since)))


def _scope(businesses: list[str], since: str) -> dict[str, str]:
    # Days are local, and a count is recorded late if the daemon was away.
    day = since and timestamp(max(epoch(since) - 2 * 86400, 0))[:10]
    return {"businesses": msgspec.json.encode(businesses).decode(), "day": day, "since": since}


def in_hand(tx: Ledger, business: str, role: str, at: str = "9999") -> str | None:
    """The open task that the role last started, put up for review, or was asked to review."""
    last = "WHERE business = ?1 AND {} AND at <= ?3 ORDER BY seq DESC LIMIT 1"
    worked = last.format("role = ?2 AND op != 'unlock'")
    asked = last.format("to_role = ?2 AND class = 'REVIEW-REQUEST'")
    found = tx.rows(f"SELECT seq, ref FROM task_queue {worked}", (business, role, at))
    found += tx.rows(f"SELECT seq, task_ref FROM messages {asked}", (business, role, at))
    ref: str | None = max(found)[1] if found else None
    state = tx.value(
        f"SELECT card ->> 'state' FROM task_cards {last.format('ref = ?2')}", (business, ref, at)
    )
    return ref if state not in (None, "done") else None
