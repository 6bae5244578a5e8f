"""What a role holds in all its projects: its tasks, reviews and decisions."""

from typing import Literal

from msgspec import Struct

from mosaic_broker.config.model import Business
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.server.callers import Actor, Holder
from mosaic_broker.spending import caps
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import dependencies, queries, queue
from mosaic_broker.tasks.cards import Card
from mosaic_schema.activity import Holdings
from mosaic_schema.inert import short
from mosaic_schema.wire import HUMAN

Duty = Literal["work", "review", "unblock"]

_LISTED = 20
_HEADINGS: dict[Duty, str] = {
    "work": "Tasks to work on",
    "review": "Reviews to give",
    "unblock": "Blocked tasks that wait for you",
}
_DECISIONS, _PASSED_ON = "Decisions to answer", "Blocked tasks that the human has mail about"
_WAITING, _ASKED = "Your tasks that wait", "Your decisions that wait for an answer"


class Survey(Struct):
    #: For the model to read.
    text: str
    #: The tasks that wait for this role. None stands for work that belongs to no task.
    topics: list[str | None]


def of(tx: Ledger, caller: Holder, branch: str | None) -> Holdings:
    held = survey(tx, caller)
    where = f"on the branch {delivery.cited(branch)}" if branch else "on no branch"
    opening = f"Mosaic Bus: you hold the role {caller.role}. Your workspace is {where}."
    unfinished = bool(held.topics) and not caps.reached(tx, caller.business.id, caller.seat)
    return Holdings(f"{opening}\n{held.text}", unfinished)


def survey(tx: Ledger, caller: Holder) -> Survey:
    business, role = caller.business, caller.role
    headings = (*_HEADINGS.values(), _DECISIONS, _WAITING, _PASSED_ON, _ASKED)
    lists: dict[str, list[str]] = {heading: [] for heading in headings}
    topics: list[str | None] = []
    for project in business.projects.values():
        for card in queries.board(tx, business.id, project.task_prefix):
            line = f"{card.ref}, {card.state}: {delivery.cited(card.title)}"
            duty = _duty(tx, caller, card)
            if duty == "review":
                candidate = queue.entry(tx, business.id, card.ref).rounds[-1].candidate
                line += f", candidate {delivery.cited(candidate)}"
            if duty:
                lists[_HEADINGS[duty]].append(line)
                topics.append(card.ref)
            elif card.assignee == role and card.state != "done":
                lists[_WAITING].append(line)
            elif card.state == "blocked" and role == business.lead:
                lists[_PASSED_ON].append(line)
    for asked in decision_queries.unclosed_for(tx, caller, 0):
        question = delivery.cited(asked.question, 200)
        line = f"{short(asked.id)}, from {asked.raised_by_role} for {asked.route_to}: {question}"
        lists[_DECISIONS if asked.route_to == role else _ASKED].append(line)
        if asked.route_to == role:
            topics.append(None)
    lines = []
    for heading, items in lists.items():
        if items:
            lines += [f"{heading}:", *(f"- {item}" for item in items[:_LISTED])]
        if len(items) > _LISTED:
            lines.append(f"- and {len(items) - _LISTED} more")
    text = "\n".join(lines) or "You hold no task, review or open decision."
    return Survey(text, list(dict.fromkeys(topics)))


def duty_of(tx: Ledger, role: Actor, ref: str) -> Duty | None:
    """What the role is to do about the task now."""
    card = queries.latest(tx, role.business.id, ref)
    return _duty(tx, role, card) if card else None


def is_passed_on(tx: Ledger, business: Business, card: Card) -> bool:
    return passed_on_by(tx, business, card) is not None


def passed_on_by(tx: Ledger, business: Business, card: Card) -> int | None:
    """The newest mail from a blocked task's assignee or arbiter that the human has yet to read."""
    roles = filter(None, (business.lead, card.assignee))
    newest = (mail_queries.unread_from(tx, business.id, role, HUMAN, 1) for role in roles)
    return max((seq for found in newest for seq in found), default=None)


def _duty(tx: Ledger, role: Actor, card: Card) -> Duty | None:
    business = role.business
    if card.state == "in-review":
        entry = queue.entry(tx, business.id, card.ref)
        is_open = entry.in_review and not entry.approved
        return "review" if is_open and queries.was_asked_to_review(tx, role, card.ref) else None
    if card.state == "blocked":
        is_arbiter = role.role == business.lead
        return "unblock" if is_arbiter and not is_passed_on(tx, business, card) else None
    if card.state == "done" or card.assignee != role.role:
        return None
    waits = card.state == "todo" and dependencies.waiting_for(tx, business.id, card.ref)
    return None if waits else "work"
