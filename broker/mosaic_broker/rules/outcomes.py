"""Resolves a decision, and sets off whatever its answer means for runs and tasks."""

from mosaic_broker.rules import actions, events
from mosaic_broker.rules.callers import Actor, Holder, Human
from mosaic_broker.rules.decisions import answering, routing, standing
from mosaic_broker.rules.decisions import queries as decision_queries
from mosaic_broker.rules.egress import caps, hosts
from mosaic_broker.rules.supervision import ladder
from mosaic_broker.rules.tasks import conflicts, intents, landings, rounds
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.decisions import Decision, Resolve
from mosaic_schema.standing import GrantStanding, Standing
from mosaic_schema.wire import BUS


def resolve(tx: Ledger, caller: Holder, request: Resolve) -> Decision:
    decision = decision_queries.find(tx, caller, request.id)
    answering.require_arbiter(caller, decision)
    return _resolve(tx, caller, decision, request)


def resolve_as_human(tx: Ledger, human: Human, request: Resolve) -> Decision:
    decision = decision_queries.find(tx, None, request.id)
    decision = _resolve(tx, human.within(decision.business), decision, request)
    events.human_input(tx, human, "answer", "resolve", decision.business, decision.id)
    return decision


def grant_standing(tx: Ledger, human: Human, request: GrantStanding) -> Standing:
    granted = standing.grant(tx, human, request)
    landings.take_up_standing(tx, human.config.business(granted.business))
    return decision_queries.standing(tx, granted.id) or granted


def _resolve(tx: Ledger, by: Actor, decision: Decision, request: Resolve) -> Decision:
    decision, advice = answering.answer(tx, by, decision, request), ""
    if decision.raised_by_role == BUS and decision.action:
        landings.answered(tx, by, decision)
    elif decision.state == "approved" and decision.action in actions.CARRIED_OUT:
        advice = actions.carry_out(tx, Actor(by.business, decision.raised_by_role), decision)
    elif done := hosts.answered(tx, by, decision) or caps.answered(tx, by, decision):
        advice = done
    elif decision.state == "approved":
        advice = (
            f"It is good once, until {decision.lapses_at}. Repeat the call with this id, "
            "or run the blocked command again."
        )
    elif conflicts.is_conflict(decision):
        conflicts.settle(tx, by, decision)
    elif rounds.is_about_rounds(decision):
        if change := rounds.answered(tx, by, decision):
            intents.store(tx, Actor(by.business, BUS), decision.project or "", change)
    elif decision.raised_by_role == BUS:
        ladder.answered(tx, by, decision)
    routing.tell_raiser(tx, by, decision, advice)
    return decision_queries.get(tx, decision.id)
