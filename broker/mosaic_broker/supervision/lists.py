"""The lists that every view shows: what needs the human, what is stuck, and mail that asks nothing.

A list is made of parts, in order. A part knows its size, and words only the entries of the page
that is asked for. Mail is counted and found by the pending index, so a backlog costs nothing.

Each thing is listed once. Work that stands still comes first, and stays until it moves, whether
or not its notice was acknowledged. Mail follows, newest first, and stays until it is acknowledged.
"""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from mosaic_broker.config.model import Business
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.landing import lifecycle as landing
from mosaic_broker.mail import messages
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.runs import status
from mosaic_broker.server.activity import Activity
from mosaic_broker.server.callers import Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import Sort
from mosaic_broker.storage.store import timestamp
from mosaic_broker.supervision import escalation, progress, queries, stalls
from mosaic_broker.supervision.choices import said
from mosaic_broker.tasks import holdings
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks.cards import Card
from mosaic_client import rendering
from mosaic_schema.briefs import Listed, Listing, Reason
from mosaic_schema.mail import Acknowledged, AckUpTo, Message
from mosaic_schema.wire import BUS, HUMAN

PAGE = 20
PLAIN: tuple[Sort, ...] = ("claim", "news")
_WIDTH = 200


class Part(NamedTuple):
    size: int
    #: Gives the entries from one place up to another.
    read: Callable[[int, int], list[Listed]]


def page(parts: list[Part], skip: int | None = None, limit: int | None = None) -> Listing:
    start = skip or 0
    end, total, items = start + (limit or PAGE), 0, []
    for part in parts:
        if start < total + part.size and total < end:
            items += part.read(max(start - total, 0), end - total)
        total += part.size
    return Listing(items, total, end < total)


def needs_you(tx: Ledger, businesses: list[Business]) -> list[Part]:
    """The bus's own notices come before any agent's mail, so no agent can bury one."""
    landings, work, questions = list[Listed](), list[Listed](), list[Message]()
    for business in businesses:
        landings += _landings(tx, business)
        moves = list(stalls.moves_of(tx, business))
        work += _work(tx, business, moves)
        questions += _questions_among(tx, moves)
    counts = mail_queries.counts_by_sort(tx)
    return [
        _decisions(tx, businesses),
        _whole(landings),
        _whole(sorted(work, key=lambda item: (item.reason == "task", item.at))),
        _mail(tx, businesses, counts, ["notice"], "trouble"),
        _mail(tx, businesses, counts, ["blocked"], "blocked"),
        _whole([_listed_mail(message, "request") for message in questions]),
        _mail(tx, businesses, counts, ["request"], "request"),
    ]


def plain_mail(tx: Ledger, businesses: list[Business], sorts: Sequence[Sort] = PLAIN) -> list[Part]:
    asking = [each.seq for one in businesses for each in _questions_in_plain_mail(tx, one)]
    return [_mail(tx, businesses, mail_queries.counts_by_sort(tx), sorts, "mail", asking)]


def stuck(tx: Ledger, businesses: list[Business], activities: Mapping[str, Activity]) -> list[Part]:
    """Roles first, since a role holds up all its work. Within each part, the longest stuck."""
    working = [business for business in businesses if business.projects]
    roles = [item for business in working for item in _stuck_roles(tx, business, activities)]
    tasks = [item for business in working for item in _stuck_tasks(tx, business)]
    return [_whole(sorted(items, key=lambda item: item.at)) for items in (roles, tasks)]


def ack_up_to(tx: Ledger, human: Human, request: AckUpTo) -> Acknowledged:
    seqs = set[int]()
    if request.thread_up_to:
        last = messages.find(tx, None, request.thread_up_to)
        seqs.update(each.seq for each in messages.unread_in_thread(tx, last))
    if request.plain_up_to:
        last = messages.find(tx, None, request.plain_up_to)
        for business in human.config.scope(request.business):
            asking = {message.seq for message in _questions_in_plain_mail(tx, business)}
            for sort in PLAIN:
                unread = mail_queries.unread_of_sort(tx, business.id, sort)
                seqs.update(seq for seq in unread if seq <= last.seq and seq not in asking)
    return messages.mark_read_by_human(tx, human, sorted(seqs))


def _whole(items: list[Listed]) -> Part:
    return Part(len(items), lambda start, end: items[start:end])


def _decisions(tx: Ledger, businesses: list[Business]) -> Part:
    """Actions that only the human can allow, then their other decisions, then those that an arbiter
    has left too long. The oldest of each comes first."""
    names = {business.id for business in businesses}
    waiting = [
        each
        for each in decision_queries.outlines(tx)
        if each.business in names
        and not (each.expires_at and each.expires_at <= tx.now)
        and (each.route_to == HUMAN or mail_queries.was_notified(tx, f"stuck/{each.id}"))
    ]
    waiting.sort(key=lambda each: (each.route_to != HUMAN, not each.action, each.at))

    def entry(id: str) -> Listed:
        found = decision_queries.get(tx, id)
        who = found.raised_by_role
        if who == BUS:
            words = rendering.gist(found.question, _WIDTH)
        else:
            whom = "" if found.route_to == HUMAN else f" {found.route_to}, which has not answered"
            words = f"{who} asks{whom}: {said(rendering.matter(found))}"
        reason: Reason = "approval" if found.action else "question"
        if found.kind == "landing":
            reason = "landing"
        return Listed(found.business, "decision", id, found.at, words, reason, who)

    return Part(len(waiting), lambda start, end: [entry(each.id) for each in waiting[start:end]])


def _landings(tx: Ledger, business: Business) -> Iterator[Listed]:
    """Those that only a person can move, and the notices about landings that say something else."""
    steps = [s for s in landing.unfinished_steps(tx, business.id) if progress.needs_a_person(s)]
    for step in steps:
        yield _stuck_landing(tx, business, step)
    for seq in mail_queries.unread_of_sort(tx, business.id, "landing"):
        notice = mail_queries.at(tx, seq)
        project, cause = mail_queries.key_of(tx, seq).split("/")[2:4]
        if notice.task_ref:
            is_listed = any(step.ref == notice.task_ref for step in steps)
        else:
            failing = {step.project for step in steps if step.stage == "retrying"}
            is_listed = project in failing and cause != "failing"
        if not is_listed:
            yield _listed_mail(notice, "trouble")


def _work(tx: Ledger, business: Business, moves: list[stalls.Move]) -> Iterator[Listed]:
    """Reviews to give, blocked tasks, and whatever else is the human's move."""
    for move in moves:
        if HUMAN in move.roles and move.kind != "mail":
            reason: Reason = "review" if move.kind == "review" else "task"
            if move.verb == "unblock":
                reason = "blocked"
            words = f"You are to {move.matter}"
            yield Listed(business.id, move.kind, move.id, timestamp(move.at), words, reason)
    for card in _blocked(tx, business):
        # While the human has unread mail about it, no role moves it. Mail that asks is listed.
        seq = holdings.passed_on_by(tx, business, card)
        if seq and mail_queries.sort_of(tx, seq) not in ("blocked", "request"):
            yield _blocked_task(tx, business, card)


def _questions_in_plain_mail(tx: Ledger, business: Business) -> list[Message]:
    return _questions_among(tx, [move for _, move in stalls.moves_on_requirements(tx, business)])


def _questions_among(tx: Ledger, moves: list[stalls.Move]) -> list[Message]:
    """A requirement with no task waits for the answer, whatever class the arbiter gave its mail."""
    ids = dict.fromkeys(move.id for move in moves if move.kind == "mail" and HUMAN in move.roles)
    found = (messages.find(tx, None, id) for id in ids)
    return [message for message in found if mail_queries.sort_of(tx, message.seq) == "claim"]


def _mail(
    tx: Ledger,
    businesses: list[Business],
    counts: Mapping[tuple[str, Sort], int],
    sorts: Sequence[Sort],
    reason: Reason,
    without: Sequence[int] = (),
) -> Part:
    """`without` are among them, and are listed elsewhere."""
    boxes = [(business.id, sort) for business in businesses for sort in sorts]

    def read(start: int, end: int) -> list[Listed]:
        each = (mail_queries.unread_of_sort(tx, *box, end + len(without)) for box in boxes)
        newest = (seq for seq in heapq.merge(*each, reverse=True) if seq not in without)
        return [
            _listed_mail(mail_queries.at(tx, seq), reason) for seq in islice(newest, start, end)
        ]

    return Part(sum(counts.get(box, 0) for box in boxes) - len(without), read)


def _listed_mail(message: Message, reason: Reason) -> Listed:
    who = message.from_role
    if who == BUS:
        kind, words = "notice", rendering.gist(message.body, _WIDTH)
    else:
        kind, words = "mail", f"{who}: {said(message.body)}"
    return Listed(message.business, kind, message.id, message.at, words, reason, who)


def _stuck_roles(
    tx: Ledger, business: Business, activities: Mapping[str, Activity]
) -> Iterator[Listed]:
    def entry(role: str, since: str, words: str) -> Listed:
        return Listed(business.id, "role", role, since, words, "stalled", role)

    roles = {each.role: each for each in status.roles(tx, [business], activities)[0]}
    named = set()
    for stall in stalls.survey(tx, business, activities):
        was_told = escalation.taken(tx, stall).keys() & {"escalated", "reported"}
        role = roles[stall.role]
        if was_told or role.state == "failed" or tx.time > stall.since + stall.timeout:
            named.add(stall.role)
            if role.state == "failed":
                stall = stall._replace(why=f"has no run, since {role.state_note}")
            yield entry(stall.role, timestamp(stall.since) if stall.since else tx.now, stall.words)
    for role in roles.values():
        troubled = role.state in ("limited", "paused") or (
            role.state == "stalled" and role.harness != "command"
        )
        if troubled and role.role not in named:
            words = ": ".join(filter(None, [f"{role.role} is {role.state}", role.state_note]))
            yield entry(role.role, role.active_at or tx.now, words)


def _stuck_tasks(tx: Ledger, business: Business) -> Iterator[Listed]:
    for step in landing.unfinished_steps(tx, business.id):
        if progress.why_stuck(step):
            yield _stuck_landing(tx, business, step)
    for card in _blocked(tx, business):
        yield _blocked_task(tx, business, card)


def _stuck_landing(tx: Ledger, business: Business, step: landing.Step) -> Listed:
    words = f"{progress.title_of(tx, business, step.ref)} {progress.why_stuck(step)}"
    at = queries.last_change(tx, business.id, step.ref)[1] or tx.now
    return Listed(business.id, "task", step.ref, at, words, "landing")


def _blocked(tx: Ledger, business: Business) -> Iterator[Card]:
    for project in business.projects.values():
        for card in task_queries.board(tx, business.id, project.task_prefix):
            if card.state == "blocked":
                yield card


def _blocked_task(tx: Ledger, business: Business, card: Card) -> Listed:
    words = f"{said(card.title, 60)} {progress.why_blocked(tx, business, card)}"
    at = queries.last_change(tx, business.id, card.ref)[1] or tx.now
    return Listed(business.id, "task", card.ref, at, words, "blocked", card.assignee)
