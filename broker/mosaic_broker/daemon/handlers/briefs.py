"""The handler for the brief."""

from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules.record.timeline import moment
from mosaic_broker.rules.supervision import briefs
from mosaic_schema.briefs import AskBrief, Brief
from mosaic_schema.operator import Operator


async def brief(session: Session, request: AskBrief) -> Brief:
    broker, businesses = session.broker, session.human().config.scope(request.business)
    since, seen = moment(request.since, "since") or broker.read().later(-86400), broker.activities
    return await broker.read_long(lambda tx, _: briefs.make(tx, businesses, seen, since))


HANDLERS: Handlers = {Operator.brief: brief}
