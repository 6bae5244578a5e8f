"""The handlers for requirements, and for the human's mail, which may hold some."""

from mosaic_broker.requirements import changes, reading
from mosaic_broker.server.callers import Human
from mosaic_broker.server.features import Feature, for_operator, on_a_snapshot
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.agent import Agent
from mosaic_schema.operator import Operator
from mosaic_schema.requirements import ReadRequirements, ReadRequirementsIn, Requirements


async def read_as_agent(session: Session, request: ReadRequirements) -> Requirements:
    business = session.holder(session.broker.read()).business.id
    return await session.read_long(
        reading.read, [business], request.ref, request.skip, gives=Requirements
    )


def read_as_human(tx: Ledger, human: Human, request: ReadRequirementsIn) -> Requirements:
    config, name = human.config, request.business
    businesses = [config.business(name)] if request.ref else config.scope(name)
    names = [business.id for business in businesses]
    return reading.read(tx, names, request.ref, request.skip, bool(request.dropped))


FEATURE = Feature(
    {
        Agent.read_requirements: read_as_agent,
        Operator.read_requirements: on_a_snapshot(read_as_human),
        **for_operator(
            {
                Operator.send: changes.instruct,
                Operator.add_requirement: changes.add,
                Operator.amend_requirement: changes.amend,
            }
        ),
    }
)
