"""Resolves a decision, and sets off whatever its answer means for runs and tasks.

What follows is chosen here, by the decision's kind alone. Its action, target, question and options
may be an agent's words, which can be made to look like anything.
"""

from typing import assert_never

from mosaic_broker.rules import actions, events
from mosaic_broker.rules.callers import Actor, Holder, Human
from mosaic_broker.rules.decisions import answering, routing, standing
from mosaic_broker.rules.decisions import queries as decision_queries
from mosaic_broker.rules.egress import caps, hosts
from mosaic_broker.rules.supervision import ladder
from mosaic_broker.rules.tasks import conflicts, landings, rounds
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.decisions import Decision, Resolve
from mosaic_schema.standing import GrantStanding, Standing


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
    decision = answering.answer(tx, by, decision, request)
    routing.tell_raiser(tx, by, decision, _follow_up(tx, by, decision))
    return decision_queries.get(tx, decision.id)


def _follow_up(tx: Ledger, by: Actor, decision: Decision) -> str:
    """Acts on the answer. Returns what the role that asked is to hear, besides the answer."""
    approved = decision.state == "approved"
    match decision.kind:
        case "approval":
            if approved:
                return (
                    f"It is good once, until {decision.lapses_at}. Repeat the call with this id, "
                    "or run the blocked command again."
                )
        case "launch" | "revoke":
            if approved:
                return actions.carry_out(tx, Actor(by.business, decision.raised_by_role), decision)
        case "host":
            if approved:
                return hosts.grant(tx, by, decision)
        case "cap":
            if approved:
                return caps.grant(tx, by, decision)
        case "landing":
            landings.answered(tx, by, decision)
        case "landing-host":
            landings.host_answered(tx, by, decision)
        case "conflict":
            conflicts.settle(tx, by, decision)
        case "rounds":
            rounds.answered(tx, by, decision)
        case "stall":
            ladder.answered(tx, by, decision)
        case "question" | "standing":
            pass
        case _:
            assert_never(decision.kind)
    return ""
