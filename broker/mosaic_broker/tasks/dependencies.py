"""Tasks that wait for others, and who hears when that changes."""

import msgspec

from mosaic_broker.mail import delivery
from mosaic_broker.requirements import reading as requirements
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import queries
from mosaic_broker.tasks.cards import Card
from mosaic_schema.errors import InvalidParameter, WrongTaskState


def unfinished(tx: Ledger, business: str, refs: list[str]) -> list[str]:
    """A task that was cancelled or deleted has not delivered what the others need."""

    def delivered(ref: str) -> bool:
        card = queries.latest(tx, business, ref)
        return card is not None and queries.state_of(tx, business, card) == "done"

    return [ref for ref in refs if not delivered(ref)]


def waiting_for(tx: Ledger, business: str, ref: str) -> list[str]:
    """What the task is still waiting for."""
    return unfinished(tx, business, queries.comes_after(tx, business, ref))


def require_free(tx: Ledger, business: str, ref: str) -> None:
    if waiting := waiting_for(tx, business, ref):
        raise WrongTaskState(f"{ref} waits for {', '.join(waiting)}. You hear when it is free.")


def check(tx: Ledger, business: str, ref: str, after: list[str]) -> None:
    """Each must exist, and none may in turn be waiting for `ref`."""
    reached = [queries.require(tx, business, each).ref for each in after]
    for each in reached:
        reached += set(queries.comes_after(tx, business, each)).difference(reached)
    if ref in reached:
        message = f"{ref} would then wait for itself. Take one link out of the circle."
        raise InvalidParameter(message, parameter="after")


def store(tx: Ledger, by: Actor, card: Card, after: list[str]) -> None:
    business, refs = by.business.id, msgspec.json.encode(after).decode()
    waited = waiting_for(tx, business, card.ref)
    tx.append("task_marks", business=business, ref=card.ref, op="after", refs=refs)
    if waited:
        _tell_if_free(tx, by, card, "It waits for no other task now.")


def tell_followers(tx: Ledger, by: Actor, ref: str) -> None:
    """The task has just been closed, cancelled or deleted."""
    business = by.business.id
    for follower in queries.followers(tx, business, ref):
        card = queries.latest(tx, business, follower)
        if not card or card.state == "done":
            continue
        if unfinished(tx, business, [ref]):
            body = (
                f"Task {follower} waits for task {ref}, which was given up. "
                "Change what it waits for (`task edit --after`), or cancel it."
            )
            delivery.notify(tx, by, by.business.lead, "BLOCKED", body, task_ref=follower)
        else:
            _tell_if_free(tx, by, card, f"Task {ref}, which it waited for, is done. Fetch first.")


def _tell_if_free(tx: Ledger, by: Actor, card: Card, why: str) -> None:
    if not waiting_for(tx, by.business.id, card.ref):
        body = f"Task {card.ref} {delivery.cited(card.title)} is free to start. {why}"
        to = card.assignee or by.business.lead
        words = requirements.attachment(tx, by.business.id, card.requirement_ref)
        delivery.notify(tx, by, to, "ASSIGNMENT", body, task_ref=card.ref, requirement=words)
