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
from mosaic_broker.storage.store import timestamp
from mosaic_broker.supervision import escalation, queries, stalls
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks import queue
from mosaic_client import briefing, rendering
from mosaic_schema.briefs import Brief, Item, Progress
from mosaic_schema.egress import Spent
from mosaic_schema.inert import one_line, short
from mosaic_schema.wire import BUS, HUMAN

_MOST, _WIDTH = 200, 200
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
    tx: Ledger, businesses: list[Business], activities: Mapping[str, Activity], since: str
) -> Brief:
    names = [business.id for business in businesses]
    spent = spending_queries.spent_by(tx, "''", names, since).get("", Spent())
    brief, seen = Brief(since, [], [], [], [], spent.tokens, spent.cost_usd, {}, []), Counter[str]()
    for business in businesses:
        brief.needs_you += _waiting(tx, business)
        brief.landed += _landed(tx, business, since)
        brief.stuck += _stuck(tx, business, activities) if business.projects else []
        brief.requirements += _progress(tx, business, since)
        for message in list(mail_queries.unread(tx, business.id, HUMAN, 0, _MOST)):
            words = " ".join(message.body[: 2 * _WIDTH].split())
            if message.from_role != BUS and message.class_ != "REVIEW-REQUEST":
                said = f"{message.from_role}: {_said(words)}"
                asks = message.class_ in ("BLOCKED", "REQUEST")
                item = Item(business.id, "mail", message.id, message.at, said)
                (brief.needs_you if asks else brief.claims).append(item)
            elif message.class_ == "BLOCKED" and not message.decision:
                item = Item(business.id, "notice", message.id, message.at, one_line(words, _WIDTH))
                brief.needs_you.append(item)
        for kind, name in _TROUBLES.items():
            seen[name] += len(queries.events_since(tx, business.id, kind, since))
    brief.seen = dict(+seen)
    for part in (brief.needs_you, brief.landed, brief.stuck, brief.requirements, brief.claims):
        del part[_MOST:]
    return brief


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
        body = "\n".join(briefing.lines(brief, 120))
        delivery.notify(tx, Actor(business, BUS), HUMAN, "INFO", body, key=_key(tx, business))


def _said(words: str) -> str:
    return delivery.cited(words.replace('"', "'"), _WIDTH)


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
            words = matter if raiser == BUS else f"{raiser} asks: {_said(matter)}"
            yield Item(name, "decision", id, at, words)
    for move in stalls.moves_of(tx, business):
        if HUMAN in move.roles:
            yield Item(
                business.id, move.kind, move.id, timestamp(move.at), f"You are to {move.matter}"
            )


def _landed(tx: Ledger, business: Business, since: str) -> Iterator[Item]:
    """What was undone since does not count."""
    flaky = {
        ref: body for _, ref, body in queries.events_since(tx, business.id, "landing.flaky", since)
    }
    for at, ref, body in queries.events_since(tx, business.id, "landing.landed", since):
        step = landing.arrival_of(tx, business.id, ref, body["candidate"])
        if not step or step.stage == "undone":
            continue
        review = queue.entry(tx, business.id, ref).rounds[step.round - 1]
        where = "nothing to merge"
        if body["branch"]:
            where = f"{short(body['commit'] or body['candidate'])} on {body['branch']}"
        words = f"{_title(tx, business, ref)}: {where}, reviewed by {review.reviewer}"
        if ref in flaky:
            words += f". Flaky, since it passed only on a second try: {flaky[ref]['excerpt']}"
        yield Item(business.id, "task", ref, at, words)


def _title(tx: Ledger, business: Business, ref: str) -> str:
    card = task_queries.latest(tx, business.id, ref)
    return delivery.cited(card.title if card else "", 60)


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
        if step.stage in ("blocked", "retrying", "refused"):
            why = one_line((step.note or "").partition("\n")[0], 2 * _WIDTH)
            words = f"{_title(tx, business, step.ref)} cannot land: {why}"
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


def _progress(tx: Ledger, business: Business, since: str) -> Iterator[Progress]:
    """Of each requirement that is open, or was worked on. Cancelled tasks do not count."""
    found, current = dict[str, Progress](), set()
    for project in business.projects.values():
        for card in task_queries.board(tx, business.id, project.task_prefix):
            state, name = task_queries.state_of(tx, business.id, card), card.requirement_ref
            step = landing.latest_step(tx, business.id, card.ref)
            is_done = state == "done" and not (step and step.stage == "undone")
            if name and state != "cancelled":
                progress = found.setdefault(name, Progress(business.id, one_line(name, 60), 0, 0))
                progress.done, progress.tasks = progress.done + is_done, progress.tasks + 1
                if not is_done or queries.last_change(tx, business.id, card.ref)[1] >= since:
                    current.add(name)
    return (progress for name, progress in found.items() if name in current)
