"""Starts a landing, records its steps, and calls it off."""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from mosaic_broker.config.model import Business
from mosaic_broker.rules import effects, events
from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.decisions import queries as decision_queries
from mosaic_broker.rules.decisions import routing
from mosaic_broker.rules.effects import Effect
from mosaic_broker.rules.egress import hosts
from mosaic_broker.rules.tasks import queries
from mosaic_broker.rules.tasks.stages import LANDING, Event, Step
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.wire import BUS

#: Touched by each step.
LANDINGS = "landings"


class Land(Effect, frozen=True):
    """Takes the task's landing as far as it can go without the human."""

    business: str
    project: str
    ref: str

    @property
    def lane(self) -> str:
        return f"landings {self.business}/{self.project}"

    @property
    def matter(self) -> str:
        return f"the landing of task {self.ref}"


def begin(tx: Ledger, step: Step) -> None:
    _write(tx, step)
    schedule(tx, step)


def schedule(tx: Ledger, step: Step) -> None:
    effects.add(tx, step.business, Land(step.business, step.project, step.ref))


def take(tx: Ledger, business: Business, step: Step, event: Event, **fields: Any) -> Step:
    """A step beyond `asked` withdraws the question, if that is still open."""
    if step.decision and (asked := decision_queries.get(tx, step.decision)).state == "open":
        routing.close(tx, Actor(business, BUS), asked, "withdrawn", note=fields.get("note"))
    step = replace(step, stage=LANDING.after(step.stage, event), **{"note": None} | fields)
    _write(tx, step)
    if step.stage not in ("checking", "held"):
        _withdraw_hosts(tx, business)
    return step


def call_off(tx: Ledger, business: Business, ref: str, why: str) -> None:
    """A push that is under way cannot be called back, and its outcome is recorded later."""
    step = queries.latest_step(tx, business.id, ref)
    if step and not step.is_over and step.stage != "pushing":
        take(tx, business, step, "return", note=f"It was called off: {why}.")


def held_steps(tx: Ledger, business: Business) -> list[Step]:
    waiting = queries.waiting_steps(tx)
    return [step for step in waiting if (step.business, step.stage) == (business.id, "held")]


def _withdraw_hosts(tx: Ledger, business: Business) -> None:
    """The questions about hosts, once no landing waits for one."""
    bus = Actor(business, BUS)
    if (asked := hosts.open_questions(tx, bus)) and not held_steps(tx, business):
        for decision in asked:
            routing.close(tx, bus, decision, "withdrawn", note="No landing needs it any more.")


def _write(tx: Ledger, step: Step) -> None:
    change = msgspec.json.encode(step.change).decode() if step.change else None
    tx.append("landings", **asdict(step) | {"change": change})
    tx.topics.add(LANDINGS)
    view = step.view
    body = {"candidate": step.candidate, "branch": step.branch, "commit": view.commit}
    body |= {"decision": step.decision, "excerpt": step.note and step.note[:200]}
    events.write(tx, f"landing.{step.stage}", step.business, BUS, None, step.ref, body)
