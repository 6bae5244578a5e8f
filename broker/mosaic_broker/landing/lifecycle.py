"""A landing's life, and the row that each of its steps is."""

from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from mosaic_broker.config.model import Business
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.decisions import routing
from mosaic_broker.landing import queries
from mosaic_broker.network import hosts
from mosaic_broker.server import effects, events
from mosaic_broker.server.callers import Actor
from mosaic_broker.server.effects import Effect
from mosaic_broker.server.lifecycles import Lifecycle
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.git import Changeset
from mosaic_schema.tasks import Landing, LandingState
from mosaic_schema.wire import BUS

Stage = Literal[
    "queued", "checking", "held", "asked", "approved", "pushing", "refused", "landed", "returned"
]
Event = Literal[
    "check", "hold", "resume", "ask", "approve", "push", "miss", "refuse", "arrive", "return"
]

#: A person may merge the candidate by hand, and its author may withdraw it, at any stage.
_ENDS: dict[Event, Stage] = {"arrive": "landed", "return": "returned"}
#: After a crash a check or a push starts again. A check follows whenever the branch has moved.
_GOES_ON: dict[Event, Stage] = {"check": "checking", "push": "pushing"}
LANDING = Lifecycle[Stage, Event](
    {
        "queued": _GOES_ON | _ENDS,
        "checking": {"hold": "held", "ask": "asked", "approve": "approved", **_GOES_ON, **_ENDS},
        "held": {"resume": "queued", **_GOES_ON, **_ENDS},
        "asked": {"approve": "approved", **_ENDS},
        "approved": _GOES_ON | _ENDS,
        "pushing": {"miss": "approved", "refuse": "refused", **_GOES_ON, **_ENDS},
        "refused": _GOES_ON | _ENDS,
        "landed": {},
        "returned": {},
    }
)

#: Touched by each step.
LANDINGS = "landings"


class Step(Struct, frozen=True):
    business: str
    project: str
    ref: str
    round: int
    candidate: str
    stage: Stage = "queued"
    branch: str | None = None
    #: At any stage after `asked`, the approval that has been spent on it.
    decision: str | None = None
    note: str | None = None
    #: The merge that has passed the suites.
    change: Changeset | None = None

    @property
    def is_over(self) -> bool:
        return not LANDING.table[self.stage]

    @property
    def view(self) -> Landing:
        state: LandingState
        match self.stage:
            case "held" | "asked":
                state = "waiting"
            case stage:
                state = stage
        commit = self.change.commit if self.change else None
        return Landing(state, self.candidate, self.branch, commit, self.decision, self.note)


# Starts a landing, records its steps, and calls it off.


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
    step = latest_step(tx, business.id, ref)
    if step and not step.is_over and step.stage != "pushing":
        take(tx, business, step, "return", note=f"It was called off: {why}.")


def held_steps(tx: Ledger, business: Business) -> list[Step]:
    waiting = waiting_steps(tx)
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


def latest_step(tx: Ledger, business: str, ref: str) -> Step | None:
    row = queries.latest(tx, business, ref)
    return _step(row) if row else None


def waiting_steps(tx: Ledger) -> list[Step]:
    """The landings that the bus cannot take further by itself."""
    return list(map(_step, queries.waiting(tx)))


def _step(row: tuple[Any, ...]) -> Step:
    *facts, change = row
    return replace(Step(*facts), change=change and msgspec.json.decode(change, type=Changeset))
