"""The handlers that count tokens, and that show the counts."""

import time

from mosaic_broker.server.features import Feature, on_a_snapshot
from mosaic_broker.server.sessions import Session
from mosaic_broker.spending import budgets, prices, usage
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema import egress
from mosaic_schema.operator import Operator


async def account(session: Session, request: egress.Account) -> egress.Budget:
    broker, run, live = session.broker, session.supervised(), session.live_run()
    if request.asking or request.uses:
        live.activity.at = live.activity.worked_at = time.time()
    costs = await prices.of_uses(broker, run, request.uses)

    def settle(tx: Ledger) -> egress.Budget:
        """In one step with the counts, so that no other run sees a use as neither."""
        runs = broker.runs.values()
        others = [other.reservation for other in runs if other.reservation and other is not live]
        budget, live.reservation = budgets.account(tx, broker.config, run, request, costs, others)
        return budget

    return await broker.bus.submit(settle)


FEATURE = Feature({Operator.account: account, Operator.usage: on_a_snapshot(usage.usage)})
