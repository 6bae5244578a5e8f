"""Whose move it is, for each open task, review and decision."""

from collections.abc import Iterator
from typing import NamedTuple

from mosaic_broker.config.model import Business
from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.decisions import queries as decision_queries
from mosaic_broker.rules.mail import delivery
from mosaic_broker.rules.mail import queries as mail_queries
from mosaic_broker.rules.supervision import queries
from mosaic_broker.rules.tasks import conflicts, queue, waits
from mosaic_broker.rules.tasks import queries as task_queries
from mosaic_broker.rules.tasks.cards import Card
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_schema.inert import short
from mosaic_schema.wire import HUMAN

_LOOKED_AT = 100


class Move(NamedTuple):
    #: Any one of them will do.
    roles: list[str]
    kind: str
    id: str
    #: It completes "The role is to".
    matter: str
    at: float
    #: Another whenever the thing has moved on.
    key: str
    project: str | None = None


def of(tx: Ledger, business: Business) -> Iterator[Move]:
    """What the bus itself is doing, such as a landing, is nobody's move."""
    for project in business.projects.values():
        for card in task_queries.board(tx, business.id, project.task_prefix):
            if card.state != "done" and (found := _of_task(tx, business, card)):
                (roles, kind, verb), moved = found, _moved(tx, business, card)
                matter = f"{verb} task {card.ref} {delivery.cited(card.title, 80)}"
                key = f"{card.ref}@{moved[0]}"
                yield Move(
                    roles, kind, card.ref, matter, epoch(moved[1] or tx.now), key, project.id
                )
    for id, at, name, _, arbiter, *_ in decision_queries.outlines(tx):
        if name == business.id and arbiter != HUMAN:
            yield Move([arbiter], "decision", id, f"answer decision {short(id)}", epoch(at), id)
    for role in business.roles:
        for message in list(mail_queries.unread(tx, business.id, role, 0, _LOOKED_AT)):
            if message.from_role == HUMAN and not mail_queries.was_delivered(tx, message.seq):
                matter = f"read the human's mail {short(message.id)}"
                yield Move([role], "mail", message.id, matter, epoch(message.at), message.id)
                break


def _of_task(tx: Ledger, business: Business, card: Card) -> tuple[list[str], str, str] | None:
    lead, queued = [business.lead], queue.entry(tx, business.id, card.ref)
    if conflicts.open_conflict(tx, business.id, card.ref):
        return None
    if queued.approved:
        step = queue.landing_of(tx, business.id, card, queued)
        return (
            None if step else ([queued.rounds[-1].requested_by], "task", "request a new review of")
        )
    if queued.in_review:
        asked = (Actor(business, role) for role in (*business.roles, HUMAN))
        reviewers = [by.role for by in asked if task_queries.was_asked_to_review(tx, by, card.ref)]
        return reviewers or [HUMAN], "review", "review"
    if card.state == "blocked":
        unread = list(mail_queries.unread(tx, business.id, HUMAN, 0, _LOOKED_AT))
        passed_on = any(message.from_role in (business.lead, card.assignee) for message in unread)
        return None if passed_on else (lead, "task", "unblock")
    if not queued.lock and (waiting := waits.of(tx, business.id, card.ref)):
        others = (task_queries.latest(tx, business.id, ref) for ref in waiting)
        given_up = any(not other or other.state == "done" for other in others)
        return (lead, "task", "free or cancel") if given_up else None
    if card.assignee in business.roles:
        return [card.assignee], "task", "work on"
    return None if card.assignee else (lead, "task", "assign")  # A person has it.


def _moved(tx: Ledger, business: Business, card: Card) -> tuple[int, str]:
    awaited = task_queries.comes_after(tx, business.id, card.ref)
    return max(queries.last_change(tx, business.id, ref) for ref in (card.ref, *awaited))
