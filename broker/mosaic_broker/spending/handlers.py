"""The handlers that count tokens, and that show the counts."""

import time

from mosaic_broker.server.features import Feature, on_a_snapshot
from mosaic_broker.server.sessions import Session
from mosaic_broker.spending import usage
from mosaic_schema import egress
from mosaic_schema.operator import Operator


async def account(session: Session, request: egress.Account) -> egress.Budget:
    broker, run = session.broker, session.supervised()
    if request.asking or request.uses:
        activity = session.live_run().activity
        activity.at = activity.worked_at = time.time()
    return await broker.bus.submit(lambda tx: usage.account(tx, broker.config, run, request))


FEATURE = Feature({Operator.account: account, Operator.usage: on_a_snapshot(usage.usage)})
