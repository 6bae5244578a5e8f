"""Counts what the team asked of the human, and how quickly things moved."""

from collections import defaultdict

from mosaic_broker.rules.record import queries
from mosaic_broker.rules.record.timeline import moment
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.measures import HumanInput, Measure, Measures, Settled


def measure(tx: Ledger, request: Measure) -> Measures:
    scope = {"business": request.business, "since": moment(request.since, "since") or ""}
    total, by_day = HumanInput(), defaultdict[str, HumanInput](HumanInput)
    for day, kind, count in queries.human_input(tx, scope):
        setattr(by_day[day], kind, count)
        setattr(total, kind, getattr(total, kind) + count)

    settled = queries.settled_by(tx, scope)
    role, arbiter, human = (settled.get(who, 0) for who in ("role", "arbiter", "human"))
    alone = (role + arbiter) / (role + arbiter + human) if settled else None
    return Measures(
        total,
        dict(by_day),
        Settled(role, arbiter, human, alone),
        queries.spread(tx, "human answers", scope),
        queries.spread(tx, "arbiter answers", scope),
        queries.spread(tx, "deliveries", scope),
        dict.fromkeys(("credential", "verb", "hook"), 0) | queries.refusals_by_layer(tx, scope),
        queries.spread(tx, "rounds", scope),
    )
