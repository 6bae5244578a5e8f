"""Makes the brief from the record."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from mosaic_broker.config.model import Business
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.server.activity import Activity
from mosaic_broker.server.callers import Actor
from mosaic_broker.spending import queries as spending_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_broker.supervision import lists, progress, queries
from mosaic_client import briefing
from mosaic_schema.briefs import TROUBLES, Brief
from mosaic_schema.egress import Spent
from mosaic_schema.wire import BUS, HUMAN

_MOST = 1000


def make(
    tx: Ledger,
    reports: ReportStore,
    businesses: list[Business],
    activities: Mapping[str, Activity],
    since: str,
    limit: int | None = None,
) -> Brief:
    names = [business.id for business in businesses]
    spent = spending_queries.spent_by(tx, "''", names, since).get("", Spent())
    needs = lists.page(lists.needs_you(tx, businesses), limit=limit)
    stuck = lists.page(lists.stuck(tx, businesses, activities), limit=limit)
    claims = lists.page(lists.plain_mail(tx, businesses, ["claim"]), limit=limit)
    parts, seen = [], Counter[str]()
    for business in businesses:
        parts += progress.of(tx, reports, business, since)
        for kind, name in TROUBLES.items():
            seen[name] += len(queries.events_since(tx, business.id, kind, since))
    landed = sorted((item for part in parts for item in part.landed), key=lambda item: item.at)
    for part in parts:
        for items in (part.landed, part.waiting, part.ended, part.decided, part.guessed):
            del items[_MOST:]
    return Brief(
        since,
        needs.items,
        landed[:_MOST],
        stuck.items,
        parts[:_MOST],
        spent.tokens,
        spent.cost_usd,
        {name: count for name, count in seen.items() if count},
        claims.items,
        spending_queries.unpriced(tx, names, since),
        needs_you_total=needs.total,
        stuck_total=stuck.total,
        claims_total=claims.total,
        landed_total=len(landed),
    )


def is_due(tx: Ledger, business: Business) -> bool:
    """Whether today's is to be mailed now."""
    at, now = business.settings.brief_at, datetime.fromtimestamp(tx.time).astimezone()
    if not at:
        return False
    is_past = (now.hour, now.minute) >= tuple(map(int, at.split(":")))
    return is_past and not mail_queries.was_notified(tx, _key(tx, business))


def mail(tx: Ledger, business: Business, brief: Brief) -> None:
    """It takes the place of the last one."""
    if is_due(tx, business):
        for earlier in mail_queries.keyed(tx, f"brief/{business.id}/")[-1:]:
            delivery.mark_read(tx, None, earlier, "superseded")
        body = "\n".join(briefing.lines(brief, 160))
        delivery.notify(tx, Actor(business, BUS), HUMAN, "INFO", body, key=_key(tx, business))


def _key(tx: Ledger, business: Business) -> str:
    return f"brief/{business.id}/{datetime.fromtimestamp(tx.time).astimezone().date()}"
