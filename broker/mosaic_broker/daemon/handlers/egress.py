"""The handlers for a run's proxy, and for the operator's view of it."""

import time

from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.handlers.plain import for_operator
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules import spending
from mosaic_broker.rules.egress import hosts
from mosaic_schema import egress
from mosaic_schema.operator import Operator
from mosaic_schema.wire import Nothing


async def account(session: Session, request: egress.Account) -> egress.Budget:
    broker, run = session.broker, session.supervised()
    if request.asking or request.uses:
        activity = session.live_run().activity
        activity.at = activity.worked_at = time.time()
    return await broker.bus.submit(lambda tx: spending.account(tx, broker.config, run, request))


async def permits(session: Session, _: Nothing) -> egress.Permits:
    caller = session.stamp()
    return egress.Permits(hosts.allowed(session.broker.read(), caller.business.id, caller.seat))


async def refuse_host(session: Session, request: egress.RefuseHost) -> egress.HostRefused:
    return await session.write(lambda tx, caller: hosts.refuse(tx, caller, request))


async def usage(session: Session, request: egress.ReadUsage) -> egress.Usage:
    config = session.human().config
    return await session.broker.read_long(lambda tx, _: spending.usage(tx, config, request))


HANDLERS: Handlers = {
    Operator.account: account,
    Operator.permits: permits,
    Operator.refuse_host: refuse_host,
    Operator.usage: usage,
    **for_operator({Operator.list_hosts: hosts.listing, Operator.withdraw_host: hosts.withdraw}),
}
