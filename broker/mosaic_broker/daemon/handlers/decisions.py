"""The handlers for actions, decisions and standing approvals."""

from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.handlers.plain import for_agents, for_operator
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules import actions, outcomes
from mosaic_broker.rules.callers import Holder
from mosaic_broker.rules.decisions import answering, asking, standing
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.agent import Agent
from mosaic_schema.decisions import AwaitOutcome, Decision
from mosaic_schema.operator import Operator


async def outcome(session: Session, request: AwaitOutcome) -> Decision:
    def show(tx: Ledger, caller: Holder) -> Decision:
        return answering.show(tx, caller, request)

    def closed(tx: Ledger, caller: Holder) -> Decision | None:
        return found if (found := show(tx, caller)).state != "open" else None

    decision = await session.write(show)
    if decision.state == "open" and request.wait_seconds:
        return await session.wait(decision.id, request.wait_seconds, closed, "waiting") or decision
    return decision


HANDLERS: Handlers = {
    Agent.outcome: outcome,
    **for_agents(
        {
            Agent.act: actions.act,
            Agent.ask: asking.ask,
            Agent.decide: asking.decide,
            Agent.withdraw: asking.withdraw,
            Agent.open_decisions: answering.list_open,
            Agent.resolve: outcomes.resolve,
        }
    ),
    **for_operator(
        {
            Operator.open_decisions: lambda tx, _, request: answering.list_open(tx, None, request),
            Operator.open: answering.open_as_human,
            Operator.resolve: outcomes.resolve_as_human,
            Operator.answer: answering.answer_in_words,
            Operator.grant_standing: outcomes.grant_standing,
            Operator.list_standing: standing.listing,
            Operator.withdraw_standing: standing.withdraw,
        }
    ),
}
