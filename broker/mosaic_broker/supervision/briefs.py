"""Makes the brief from the record."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime

from mosaic_broker.config.model import Business
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.landing import lifecycle as landing
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.runs import status
from mosaic_broker.server.activity import Activity
from mosaic_broker.server.callers import Actor
from mosaic_broker.spending import queries as spending_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_broker.storage.store import timestamp
from mosaic_broker.supervision import escalation, progress, queries, stalls
from mosaic_broker.supervision.choices import said
from mosaic_broker.tasks import queries as task_queries
from mosaic_client import briefing, rendering
from mosaic_schema.briefs import Brief, Item
from mosaic_schema.egress import Spent
from mosaic_schema.inert import one_line
from mosaic_schema.wire import BUS, HUMAN

_MOST, _MAIL, _WIDTH = 1000, 10_000, 200
_TROUBLES = {
    "restart.ordered": "restarts",
    "stall.reminded": "reminders",
    "turn.failed": "failed turns",
    "loop.seen": "loops",
    "landing.returned": "returned landings",
    "landing.flaky": "flaky test runs",
    "landing.undone": "undone landings",
    "host.refused": "refused hosts",
    "cap.reached": "caps reached",
}


def make(
    tx: Ledger,
    reports: ReportStore,
    businesses: list[Business],
    activities: Mapping[str, Activity],
    since: str,
) -> Brief:
    names = [business.id for business in businesses]
    spent = spending_queries.spent_by(tx, "''", names, since).get("", Spent())
    unpriced, seen = spending_queries.unpriced(tx, names, since), Counter[str]()
    brief = Brief(since, [], [], [], [], spent.tokens, spent.cost_usd, {}, [], unpriced)
    for business in businesses:
        _add_what_waits(tx, business, brief)
        brief.stuck += _stuck(tx, business, activities) if business.projects else []
        brief.requirements += progress.of(tx, reports, business, since)
        for kind, name in _TROUBLES.items():
            seen[name] += len(queries.events_since(tx, business.id, kind, since))
    landed = (item for part in brief.requirements for item in part.landed)
    brief.landed, brief.seen = sorted(landed, key=lambda item: item.at), dict(+seen)
    for items in (brief.needs_you, brief.landed, brief.stuck, brief.requirements, brief.claims):
        del items[_MOST:]
    for part in brief.requirements:
        for items in (part.landed, part.waiting, part.ended, part.decided, part.guessed):
            del items[_MOST:]
    return brief


def _add_what_waits(tx: Ledger, business: Business, brief: Brief) -> None:
    waiting = {item.id: item for item in _waiting(tx, business)}
    for message in mail_queries.unread(tx, business.id, HUMAN, 0, _MAIL):
        if message.from_role != BUS and message.class_ != "REVIEW-REQUEST":
            words = f"{message.from_role}: {said(message.body)}"
            item = Item(business.id, "mail", message.id, message.at, words)
            if message.class_ in ("BLOCKED", "REQUEST") or message.id in waiting:
                waiting[item.id] = item
            else:
                brief.claims.append(item)
        elif message.class_ == "BLOCKED" and not message.decision:
            words = one_line(" ".join(message.body[: 2 * _WIDTH].split()), _WIDTH)
            waiting[message.id] = Item(business.id, "notice", message.id, message.at, words)
    brief.needs_you += waiting.values()


def is_due(tx: Ledger, business: Business) -> bool:
    """Whether today's is to be mailed now."""
    at, now = business.settings.brief_at, datetime.fromtimestamp(tx.time).astimezone()
    past = bool(at) and (now.hour, now.minute) >= tuple(map(int, str(at).split(":")))
    return past and not mail_queries.was_notified(tx, _key(tx, business))


def mail(tx: Ledger, business: Business, brief: Brief) -> None:
    """It takes the place of the last one."""
    if is_due(tx, business):
        for earlier in mail_queries.keyed(tx, f"brief/{business.id}/")[-1:]:
            delivery.mark_read(tx, None, earlier, "superseded")
        body = "\n".join(briefing.lines(brief, 160))
        delivery.notify(tx, Actor(business, BUS), HUMAN, "INFO", body, key=_key(tx, business))


def _key(tx: Ledger, business: Business) -> str:
    return f"brief/{business.id}/{datetime.fromtimestamp(tx.time).astimezone().date()}"


def _waiting(tx: Ledger, business: Business) -> Iterator[Item]:
    for id, at, name, raiser, arbiter, *_ in decision_queries.outlines(tx):
        if name == business.id and (
            arbiter == HUMAN or mail_queries.was_notified(tx, f"stuck/{id}")
        ):
            decision = decision_queries.get(tx, id)
            about = decision.question if raiser == BUS else rendering.matter(decision)
            matter = one_line(" ".join(about[: 2 * _WIDTH].split()), _WIDTH)
            words = matter if raiser == BUS else f"{raiser} asks: {said(matter)}"
            yield Item(name, "decision", id, at, words)
    for move in stalls.moves_of(tx, business):
        if HUMAN in move.roles:
            yield Item(
                business.id, move.kind, move.id, timestamp(move.at), f"You are to {move.matter}"
            )


def _stuck(tx: Ledger, business: Business, activities: Mapping[str, Activity]) -> Iterator[Item]:
    named = set()
    for stall in stalls.survey(tx, business, activities):
        if tx.time > stall.since + stall.timeout or escalation.taken(tx, stall).keys() & {
            "escalated",
            "reported",
        }:
            named.add(stall.role)
            yield Item(business.id, "role", stall.role, timestamp(stall.since), stall.words)
    for role in status.roles(tx, [business], activities)[0]:
        troubled = role.state in ("limited", "paused") or (
            role.state == "stalled" and role.harness != "command"
        )
        if troubled and role.role not in named:
            words = ": ".join(filter(None, [f"{role.role} is {role.state}", role.state_note]))
            yield Item(business.id, "role", role.role, role.active_at or tx.now, words)
    for step in landing.unfinished_steps(tx, business.id):
        if why := progress.why_stuck(step):
            words = f"{progress.title_of(tx, business, step.ref)} {why}"
            at = queries.last_change(tx, business.id, step.ref)[1]
            yield Item(business.id, "task", step.ref, at, words)
    for project in business.projects.values():
        for card in task_queries.board(tx, business.id, project.task_prefix):
            if card.state == "blocked":
                at = queries.last_change(tx, business.id, card.ref)[1]
                yield Item(
                    business.id,
                    "task",
                    card.ref,
                    at,
                    f"{delivery.cited(card.title, 60)} is blocked",
                )
