"""What a person did in the tracker, and what follows when it disagrees with the queue."""

import json

from mosaic_broker.config.model import Business
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.decisions import routing
from mosaic_broker.landing import lifecycle as landing
from mosaic_broker.mail import delivery
from mosaic_broker.requirements import reading as requirements
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import dependencies, intents, queries, queue
from mosaic_broker.tasks.cards import Card, CardState, Change
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.errors import WrongTaskState
from mosaic_schema.wire import BUS

_OPTIONS = [
    Option("tracker", "The tracker is right: free the work lock and end any review"),
    Option("queue", "The queue is right: put the card back, if it still exists"),
]


def observe(tx: Ledger, business: Business, project: str, ref: str, card: Card | None) -> None:
    """Takes in a task as the tracker now has it. None means that it was deleted."""
    before = queries.latest(tx, business.id, ref)
    if card and before:
        fields = before.differences(card)
    elif card or before:
        fields = ["created" if card else "deleted"]
    else:
        return
    if not fields:
        return
    if card:
        queries.store(tx, business.id, project, card)
    else:
        queries.forget(tx, business.id, project, ref)
    report(tx, business, project, ref, card, fields)


def report(
    tx: Ledger, business: Business, project: str, ref: str, card: Card | None, fields: list[str]
) -> None:
    bus = Actor(business, BUS)
    events.record(tx, bus, "task.changed.external", ref, fields=fields)
    queued = queue.entry(tx, business.id, ref)
    open_one = open_conflict(tx, business.id, ref)
    if "deleted" in fields or ("state" in fields and card and card.state == "done"):
        dependencies.tell_followers(tx, bus, ref)
    if not _disagree(queued, card):
        if open_one:
            routing.close(tx, bus, open_one, "withdrawn", note="The two agree again.")
            _land_again(tx, business, ref)
        if card and card.assignee in business.roles and {"assignee", "created"} & set(fields):
            body = f"A person assigned task {ref} to you in the tracker."
            words = requirements.attachment(tx, business.id, card.requirement_ref)
            to = card.assignee or ""
            delivery.notify(tx, bus, to, "ASSIGNMENT", body, task_ref=ref, requirement=words)
    elif not open_one and {"state", "assignee", "deleted"} & set(fields):
        theirs = {"state": card.state, "assignee": card.assignee} if card else {"deleted": True}
        landing.call_off(tx, business, ref, "a person changed the task in the tracker")
        ours = {"state": _queue_state(queued), "assignee": queued.lock}
        decision = routing.enter(
            tx,
            bus,
            "conflict",
            "cross-role",
            business.lead,
            f"A person changed task {ref}. The tracker now has {json.dumps(theirs)}, and the "
            f"queue has {json.dumps(ours)}. Which is right?",
            _OPTIONS,
            task_ref=ref,
            project=project,
        )
        events.record(
            tx, bus, "task.conflict", ref, tracker=theirs, queue=ours, decision=decision.id
        )


def require_none(tx: Ledger, business: str, ref: str) -> None:
    """Any move now would overwrite one side."""
    if decision := open_conflict(tx, business, ref):
        raise WrongTaskState(
            f"The tracker and the queue disagree about {ref}. Wait until {decision.route_to} has "
            f"answered decision {decision.id}."
        )


def settle(tx: Ledger, by: Actor, decision: Decision) -> None:
    ref, business = decision.task_ref or "", decision.business
    queued, card = queue.entry(tx, business, ref), queries.latest(tx, business, ref)
    if decision.choice == "queue" and card:
        holder = queued.lock if queued.lock != card.assignee else None
        change = Change(card, assignee=holder, state=_queue_state(queued), restores=True)
        intents.store(tx, by, decision.project or "", change)
        _land_again(tx, by.business, ref)
    elif queued.lock:
        queue.unlock(tx, by.business, ref, f"freed by decision {decision.id}")
        body = (
            f"A person changed task {ref}, and its work lock is no longer yours. Stop, and read it."
        )
        delivery.notify(tx, by, queued.lock, "INFO", body, task_ref=ref)


def _land_again(tx: Ledger, business: Business, ref: str) -> None:
    """After a disagreement that called a landing off."""
    queued, step = queue.entry(tx, business.id, ref), landing.latest_step(tx, business.id, ref)
    if queued.in_review and step and (step.stage, step.round) == ("returned", len(queued.rounds)):
        landing.schedule(tx, landing.take(tx, business, step, "retry", decision=None))


def _disagree(queued: queue.Entry, card: Card | None) -> bool:
    """The tracker owns todo, in-progress and blocked. The lock and the review are the queue's."""
    if queued.lock is None:
        return False
    if card is None or card.assignee != queued.lock or card.state == "done":
        return True
    return (card.state == "in-review") != queued.in_review


def _queue_state(queued: queue.Entry) -> CardState:
    return "in-review" if queued.in_review else "in-progress"


def open_conflict(tx: Ledger, business: str, ref: str) -> Decision | None:
    raised = decision_queries.unclosed_from(tx, business, BUS, "conflict", task=ref)
    return raised[0] if raised else None
