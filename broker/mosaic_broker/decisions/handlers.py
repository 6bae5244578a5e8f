"""The handlers for actions, decisions and standing approvals."""

from mosaic_broker.decisions import questions, standing
from mosaic_broker.decisions.routing import DECISIONS
from mosaic_broker.server.broker import CONFIGURATION
from mosaic_broker.server.callers import CLAIMS, Holder
from mosaic_broker.server.features import Feature, for_agents, for_operator, repeating
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.agent import Agent
from mosaic_schema.decisions import AwaitOutcome, Decision
from mosaic_schema.operator import Operator


async def outcome(session: Session, request: AwaitOutcome) -> Decision:
    def show(tx: Ledger, caller: Holder) -> Decision:
        return questions.show(tx, caller, request)

    def closed(tx: Ledger, caller: Holder) -> Decision | None:
        found = show(tx, caller)
        return None if found.state == "open" else found

    decision = await session.write(show)
    if decision.state == "open" and request.wait_seconds:
        return await session.wait(decision.id, request.wait_seconds, closed, "waiting") or decision
    return decision


FEATURE = Feature(
    {
        Agent.outcome: outcome,
        **for_agents(
            {
                Agent.ask: questions.ask,
                Agent.decide: questions.decide,
                Agent.withdraw: questions.withdraw,
                Agent.open_decisions: questions.list_open,
            }
        ),
        **for_operator(
            {
                Operator.open_decisions: lambda tx, _, request: questions.list_open(
                    tx, None, request
                ),
                Operator.open: questions.open_as_human,
                Operator.answer: questions.answer_in_words,
                Operator.list_standing: standing.listing,
                Operator.withdraw_standing: standing.withdraw,
            }
        ),
    },
    [
        repeating(questions.expire, DECISIONS),
        repeating(questions.alert_if_stuck, DECISIONS, CLAIMS, CONFIGURATION),
    ],
)
