"""Stores a change to a task before the tracker is called, so that no crash loses it."""

import json

import msgspec

from mosaic_broker.server import effects
from mosaic_broker.server.callers import Actor
from mosaic_broker.server.effects import Effect
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import new_id
from mosaic_broker.tasks import queries
from mosaic_broker.tasks.cards import Card, Change


class ChangeTask(Effect, frozen=True):
    business: str
    project: str
    intent: int
    task: str
    #: They are spent once the tracker has made the change. Until then nothing else may use them.
    approvals: list[str]

    @property
    def lane(self) -> str:
        return lane_of(self.business, self.project)

    @property
    def matter(self) -> str:
        return f"a change to {self.task}"


def lane_of(business: str, project: str) -> str:
    return f"tasks {business}/{project}"


def store(tx: Ledger, by: Actor, project: str, change: Change, key: str | None = None) -> int:
    """Returns the effect that is to carry it out."""
    intent = tx.append(
        "task_intents",
        id=new_id(),
        business=by.business.id,
        project=project,
        role=by.role,
        run=by.run_id,
        key=key,
        change=msgspec.json.encode(change).decode(),
    )
    approvals = [allowed.decision for allowed in change.allowed if allowed.decision]
    effect = ChangeTask(by.business.id, project, intent, name_of(change.card), approvals)
    return effects.add(tx, by.business.id, effect)


def is_changing(tx: Ledger, business: str, project: str, ref: str) -> bool:
    """Whether a change to the task is stored and not yet made."""
    waiting = (each.effect for each in effects.pending(tx, lane_of(business, project)))
    stored = (queries.intent(tx, each.intent) for each in waiting if isinstance(each, ChangeTask))
    return any(intent.change.card.ref == ref for intent in stored)


def name_of(card: Card) -> str:
    return " ".join(filter(None, ["task", card.ref, json.dumps(card.title, ensure_ascii=False)]))
