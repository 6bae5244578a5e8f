"""What the bus does about a stall: a reminder, then a restart, and then it asks the human."""

from typing import Literal

from mosaic_broker.config.model import Business, Config
from mosaic_broker.config.variables import T3
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.decisions import routing
from mosaic_broker.mail import delivery
from mosaic_broker.runs import orders, restarts
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_broker.supervision import queries
from mosaic_broker.supervision.stalls import Stall, moves_of
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.inert import quoted
from mosaic_schema.wire import BUS, HUMAN

Measure = Literal["reminded", "restarted", "escalated", "reported"]

_OPTIONS = [
    Option("restart", "Restart it, with a new conversation"),
    Option("leave", "Leave it as it is"),
]
#: For a run that hangs with no work to its name, an episode lasts this many times its timeout.
_FORGOTTEN = 8


def taken(tx: Ledger, stall: Stall) -> dict[str, float]:
    """The measures of this episode, each with its time."""
    oldest = 0 if stall.moves else tx.time - _FORGOTTEN * stall.timeout
    return {
        kind.removeprefix("stall."): epoch(at)
        for kind, at, body in queries.measures(tx, f"{stall.business}/{stall.role}")
        if body["episode"] == stall.episode and epoch(at) > oldest
    }


def next_measure(tx: Ledger, business: Business, stall: Stall) -> Measure | None:
    """The one that is due now."""
    before = taken(tx, stall)
    if tx.time < max([stall.since, *before.values()]) + stall.timeout:
        return None
    measures: list[Measure] = ["reported"]
    settings = business.default_project.seat(stall.role).settings
    if settings.restart and stall.run and stall.run.detached:
        measures = ["reminded", "restarted", "escalated"]
    elif settings.restart and (stall.run or settings.harness == T3):  # Mail wakes a thread in T3.
        measures = ["reminded", "reported"]
    if _is_known(tx, stall):
        measures.pop()
    return next((measure for measure in measures if measure not in before), None)


def take(tx: Ledger, config: Config, stall: Stall, lines: str) -> None:
    """The stall was found on a snapshot, so nothing is done if the role has changed hands."""
    business, run = config.business(stall.business), stall.run
    measure, bus = next_measure(tx, business, stall), Actor(business, BUS)
    if not measure or run != run_queries.holding_run(tx, business.id, stall.role):
        return
    shown = f"\nIts last lines:\n{quoted(lines)}" if lines else ""
    facts = {"role": stall.role, "episode": stall.episode, "excerpt": stall.words[:300]}
    if measure == "reminded":
        owed = "".join(f"\n- {move.matter}" for move in stall.moves[:20]) or "\n- finish your turn"
        way = "If you cannot, say why: mark the task blocked, or ask."
        body = f"Nothing has moved for a while, and it is your move:{owed}\n{way}"
        task = next((move.id for move in stall.moves if move.kind in ("task", "review")), None)
        delivery.notify(tx, bus, stall.role, "REQUEST", body, task_ref=task)
    elif measure == "restarted" and run:
        restarts.request_restart(tx, bus, run, project=elsewhere(stall))
    elif measure == "escalated":
        question = f"{stall.words} A reminder and a restart have not helped. What now?{shown}"
        facts["decision"] = routing.enter(tx, bus, "stall", "gated", HUMAN, question, _OPTIONS).id
    else:
        body = f"Work has stalled: {stall.words}\n{_way(tx, config, stall)}{shown}"
        delivery.notify(tx, bus, HUMAN, "BLOCKED", body)
    events.record(tx, bus, f"stall.{measure}", f"{business.id}/{stall.role}", **facts)


def elsewhere(stall: Stall) -> str | None:
    """The project in whose workspace a run is needed, if it has nothing to do in its own."""
    projects = [move.project for move in stall.moves if move.project and move.needs_workspace]
    return projects[0] if projects and stall.run and stall.run.project not in projects else None


def relocate(tx: Ledger, business: Business, stall: Stall) -> None:
    """Takes an idle run to its work, without waiting for that to count as a stall."""
    run, project = stall.run, elsewhere(stall)
    if run and project and run == run_queries.holding_run(tx, business.id, stall.role):
        if not orders.is_stopping(tx, run):
            restarts.request_restart(tx, Actor(business, BUS), run, project=project)


def outdated(tx: Ledger, business: Business, stalls: list[Stall]) -> list[str]:
    """The open decisions about stalls whose work has moved on."""
    asked = [
        body
        for role in business.roles
        for kind, _, body in queries.measures(tx, f"{business.id}/{role}")
        if kind == "stall.escalated" and decision_queries.get(tx, body["decision"]).state == "open"
    ]
    current = {move.key for move in moves_of(tx, business)} if asked else set()
    hanging = {stall.role for stall in stalls if stall.hangs}
    return [
        body["decision"]
        for body in asked
        if body["episode"] not in current
        and (body["episode"] != "silence" or body["role"] not in hanging)
    ]


def withdraw(tx: Ledger, business: Business, id: str) -> None:
    if (decision := decision_queries.get(tx, id)).state == "open":
        routing.close(
            tx, Actor(business, BUS), decision, "withdrawn", note="The work has moved on."
        )


def answered(tx: Ledger, by: Actor, decision: Decision) -> None:
    role = queries.role_asked_about(tx, decision.id, decision.at)
    run = run_queries.holding_run(tx, decision.business, role) if role else None
    if run and decision.choice == "restart":
        restarts.request_restart(tx, by, run, fresh=True)


def _is_known(tx: Ledger, stall: Stall) -> bool:
    """Whether the human has another notice, or an open question, that says the same."""
    if stall.moves and not stall.hangs and all(move.kind == "decision" for move in stall.moves):
        return True
    if not stall.run and (last := run_queries.latest_run(tx, stall.business, stall.role)):
        return bool(run_queries.latest_body(tx, last, "session.ended").get("gaveUp"))
    measures = queries.measures(tx, f"{stall.business}/{stall.role}")
    asked = (body["decision"] for kind, _, body in measures if kind == "stall.escalated")
    return any(decision_queries.get(tx, id).state == "open" for id in asked)


def _way(tx: Ledger, config: Config, stall: Stall) -> str:
    where = f" --business {stall.business}" if len(config.businesses) > 1 else ""
    if config.business(stall.business).default_project.seat(stall.role).settings.harness == T3:
        return "It is seated in T3 Code, and `busctl doctor` checks that."
    if stall.run:
        return f"`busctl logs {stall.role}{where}` shows it, and mail from you wakes it."
    last = run_queries.latest_run(tx, stall.business, stall.role)
    command = restarts.way_back(config, last) if last else f"busctl up {stall.role}{where}"
    return f"To start it: `{command}`"
