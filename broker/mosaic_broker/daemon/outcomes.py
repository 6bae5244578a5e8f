"""Resolves a decision, and sets off whatever its answer means for runs and tasks.

What follows is chosen here, by the decision's kind alone. Its action, target, question and options
may be an agent's words, which can be made to look like anything.
"""

from typing import assert_never

from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.decisions import questions, routing, standing
from mosaic_broker.issues import following
from mosaic_broker.landing import lifecycle as landing
from mosaic_broker.landing import transitions
from mosaic_broker.mail import delivery
from mosaic_broker.network import hosts
from mosaic_broker.runs import control
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Holder, Human
from mosaic_broker.server.features import Feature, for_agents, for_operator
from mosaic_broker.spending import caps
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.supervision import escalation
from mosaic_broker.supervision.queries import role_asked_about
from mosaic_broker.tasks import conflicts, queue, reviews
from mosaic_broker.tasks import queries as task_queries
from mosaic_schema.agent import Agent
from mosaic_schema.decisions import Decision, Resolve
from mosaic_schema.operator import Operator
from mosaic_schema.standing import GrantStanding, Standing
from mosaic_schema.wire import BUS, HUMAN


def resolve(tx: Ledger, caller: Holder, request: Resolve) -> Decision:
    decision = decision_queries.find(tx, caller, request.id)
    questions.require_arbiter(caller, decision)
    return _resolve(tx, caller, decision, request)


def resolve_as_human(tx: Ledger, human: Human, request: Resolve) -> Decision:
    decision = decision_queries.find(tx, None, request.id)
    decision = _resolve(tx, human.within(decision.business), decision, request)
    events.human_input(tx, human, "answer", "resolve", decision.business, decision.id)
    return decision


def grant_standing(tx: Ledger, human: Human, request: GrantStanding) -> Standing:
    granted = standing.grant(tx, human, request)
    transitions.take_up_standing(tx, human.config.business(granted.business))
    return decision_queries.standing(tx, granted.id) or granted


def _resolve(tx: Ledger, by: Actor, decision: Decision, request: Resolve) -> Decision:
    decision = questions.answer(tx, by, decision, request)
    routing.tell_raiser(tx, by, decision, _follow_up(tx, by, decision))
    if decision.note and decision.raised_by_role == BUS:
        _pass_note_on(tx, by, decision, decision.note)
    return decision_queries.get(tx, decision.id)


def _pass_note_on(tx: Ledger, by: Actor, decision: Decision, note: str) -> None:
    """The bus has asked, so a note with the answer is for the role whose work it was about."""
    business, ref = by.business, decision.task_ref or ""
    step = landing.latest_step(tx, business.id, ref)
    sent_back = decision.state == "denied" and step and step.stage == "returned"
    if (decision.kind == "landing" and sent_back) or decision.choice == "block":
        return  # The mail that says so has the note.
    card = task_queries.latest(tx, business.id, ref)
    rounds = queue.entry(tx, business.id, ref).rounds
    role = card.assignee if card else None
    if decision.kind == "stall":
        role = role_asked_about(tx, decision.id, decision.at)
    elif decision.kind == "landing" and rounds:
        role = rounds[-1].requested_by
    if role not in business.roles:
        role = business.lead
    if role and role not in (by.role, HUMAN):
        chosen = questions.option_called(decision.options, decision.choice or "", "choice")
        asked = delivery.cited(decision.question.partition("\n")[0], 300)
        body = (
            f"The bus asked {asked}, and {by.role} answered {delivery.cited(chosen.text)}.\n"
            f"Note from {by.role}:{delivery.passage(note)}"
        )
        # With no task, or it would be acknowledged unread when the task closes.
        delivery.notify(tx, by, role, "INFO", body, decision=decision.id)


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
                return control.carry_out(tx, Actor(by.business, decision.raised_by_role), decision)
        case "host":
            if approved:
                return hosts.grant(tx, by, decision)
        case "cap":
            if approved:
                return caps.grant(tx, by, decision)
        case "landing":
            transitions.answered(tx, by, decision)
        case "landing-host":
            transitions.host_answered(tx, by, decision)
        case "conflict":
            conflicts.settle(tx, by, decision)
        case "rounds":
            reviews.rounds_answered(tx, by, decision)
        case "stall":
            escalation.answered(tx, by, decision)
        case "issue":
            following.answered(tx, by, decision)
        case "question" | "standing":
            pass
        case _:
            assert_never(decision.kind)
    return ""


FEATURE = Feature(
    for_agents({Agent.resolve: resolve})
    | for_operator({Operator.resolve: resolve_as_human, Operator.grant_standing: grant_standing})
)
