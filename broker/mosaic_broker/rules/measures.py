"""Counts what the team asked of the human, and how quickly things moved."""

from collections import defaultdict
from typing import Any

from mosaic_broker.rules.timeline import moment
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.measures import HumanInput, Measure, Measures, Settled, Spread

_SCOPE = "{0}.at >= :since AND ifnull({0}.business = :business, 1)"
_EVENTS = f"FROM events e WHERE {_SCOPE.format('e')} AND kind ="
_RESOLVED = f"""
    FROM decisions d CROSS JOIN decision_events c ON c.decision = d.id AND c.op = 'resolved'
    WHERE {_SCOPE.format("d")} AND raised_by_role != 'human'
"""
_BY = """iif(c."by" = 'human', 'human', iif(class = 'within-role', 'role', 'arbiter'))"""
_SECONDS = "round((julianday({}) - julianday({})) * 86400, 3)"
_ANSWER = f"SELECT {_SECONDS.format('c.at', 'd.at')} AS n {_RESOLVED} AND {_BY} ="
_DELIVERY = f"""
    SELECT {_SECONDS.format("min(d.at)", "m.at")} AS n
    FROM deliveries d CROSS JOIN messages m ON m.seq = d.message
    WHERE d.op != 'routed' AND d.op = 'delivered' AND to_role != 'human' AND {_SCOPE.format("m")}
    GROUP BY d.message
"""


def measure(tx: Ledger, request: Measure) -> Measures:
    scope = {"business": request.business, "since": moment(request.since, "since") or ""}
    total, by_day = HumanInput(), defaultdict[str, HumanInput](HumanInput)
    query = f"SELECT date(at, 'localtime'), body ->> 'kind', count(*) {_EVENTS} 'human.input'"
    for day, kind, count in tx.rows(f"{query} GROUP BY 1, 2", scope):
        setattr(by_day[day], kind, count)
        setattr(total, kind, getattr(total, kind) + count)

    settled = dict(tx.rows(f"SELECT {_BY}, count(*) {_RESOLVED} GROUP BY 1", scope))
    role, arbiter, human = (settled.get(who, 0) for who in ("role", "arbiter", "human"))
    alone = (role + arbiter) / (role + arbiter + human) if settled else None
    query = f"SELECT body ->> 'layer', sum(body ->> 'count') {_EVENTS} 'action.refused' GROUP BY 1"
    rounds = f"SELECT count(*) AS n {_EVENTS} 'review.requested' GROUP BY business, subject"
    return Measures(
        total,
        dict(by_day),
        Settled(role, arbiter, human, alone),
        _spread(tx, f"{_ANSWER} 'human'", scope),
        _spread(tx, f"{_ANSWER} 'arbiter'", scope),
        _spread(tx, _DELIVERY, scope),
        dict.fromkeys(("credential", "verb", "hook"), 0) | dict(tx.rows(query, scope)),
        _spread(tx, rounds, scope),
    )


def _spread(tx: Ledger, numbers: str, scope: dict[str, Any]) -> Spread:
    """By nearest rank, so each figure is one that occurred."""
    return Spread(
        *tx.row(
            "SELECT count(*), min(n) FILTER (WHERE share >= 0.5), "
            "min(n) FILTER (WHERE share >= 0.9), max(n) "
            f"FROM (SELECT n, cume_dist() OVER (ORDER BY n) AS share FROM ({numbers}))",
            scope,
        )
    )
