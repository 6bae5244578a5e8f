"""A review that goes round and round is put to the delivery arbiter."""

from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.decisions import queries as decision_queries
from mosaic_broker.rules.decisions import routing
from mosaic_broker.rules.mail import delivery
from mosaic_broker.rules.tasks import intents, queries, queue
from mosaic_broker.rules.tasks.cards import Card, Change
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.wire import BUS, HUMAN

_EVERY = 4
_OPTIONS = [
    Option("continue", "Let the review go on"),
    Option("block", "Block the task, so that it can be rescoped, split or reassigned"),
]


def heed(tx: Ledger, by: Actor, project: str, card: Card, number: int) -> None:
    """A review has just been requested. It goes on meanwhile."""
    if number % _EVERY or _open_question(tx, by, card.ref):
        return
    last = queue.entry(tx, by.business.id, card.ref).rounds[-2]
    question = f"Task {card.ref} {delivery.cited(card.title)} is in review round {number}. Go on?"
    question += f"\nThe last verdict said {delivery.cited(last.note, 500)}" if last.note else ""
    arbiter = HUMAN if by.business.lead == by.role else by.business.lead
    where = {"task_ref": card.ref, "project": project}
    routing.enter(
        tx,
        Actor(by.business, BUS),
        "rounds",
        "cross-role",
        arbiter,
        question,
        _OPTIONS,
        None,
        **where,
    )


def end(tx: Ledger, by: Actor, ref: str) -> None:
    if question := _open_question(tx, by, ref):
        routing.close(
            tx, Actor(by.business, BUS), question, "withdrawn", note="The review is over."
        )


def answered(tx: Ledger, by: Actor, decision: Decision) -> None:
    card = queries.latest(tx, decision.business, decision.task_ref or "")
    if decision.choice != "block" or not card or card.state == "done":
        return
    queue.unlock(tx, by.business, card.ref, f"blocked by {by.role}")
    note = f" Note: {delivery.cited(decision.note)}" if decision.note else ""
    body = f"{by.role} has blocked task {card.ref} after its many reviews. Stop work on it.{note}"
    delivery.notify(tx, by, card.assignee or by.business.lead, "INFO", body, task_ref=card.ref)
    change = Change(card, state="blocked", restores=True)
    intents.store(tx, Actor(by.business, BUS), decision.project or "", change)


def _open_question(tx: Ledger, by: Actor, ref: str) -> Decision | None:
    raised = decision_queries.unclosed_from(tx, by.business.id, BUS, "rounds", task=ref)
    return raised[0] if raised else None
