"""Drops a requirement, and cancels its open tasks in the same transaction."""

from mosaic_broker.requirements import changes as requirements
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import changes, queries
from mosaic_schema.errors import Refusal
from mosaic_schema.requirements import DropRequirement, RequirementChanged
from mosaic_schema.tasks import MoveTask


def drop(tx: Ledger, human: Human, request: DropRequirement) -> RequirementChanged:
    by = human.within(request.business)
    dropped = drop_as(tx, by, request.ref, request.reason)
    if dropped.change == "dropped":
        events.human_input(
            tx, human, "instruction", "requirement drop", by.business.id, dropped.ref
        )
    return dropped


def drop_as(tx: Ledger, by: Actor, ref: str, why: str | None) -> RequirementChanged:
    dropped = requirements.drop(tx, by, ref, why)
    reason = f"The requirement {dropped.ref} is dropped. {why or ''}".strip()
    for project in by.business.projects.values():
        for card in queries.board(tx, by.business.id, project.task_prefix):
            if card.state == "done" or (card.requirement_ref or "").upper() != dropped.ref.upper():
                continue
            cancel = MoveTask(card.ref, "cancelled", reason)
            try:
                changes.propose(tx, by, None, project, changes.move, card, cancel)
            except Refusal as refusal:  # Such as for a task that is being pushed.
                dropped.left[card.ref] = refusal.message
            else:
                dropped.cancelled.append(card.ref)
    return dropped
