"""The handlers for a run's proxy, and for the operator's list of hosts."""

from mosaic_broker.network import hosts
from mosaic_broker.server.features import Feature, for_operator
from mosaic_broker.server.sessions import Session
from mosaic_schema import egress
from mosaic_schema.operator import Operator
from mosaic_schema.wire import Nothing


async def permits(session: Session, _: Nothing) -> egress.Permits:
    caller = session.stamp()
    return egress.Permits(hosts.allowed(session.broker.read(), caller.business.id, caller.seat))


async def refuse_host(session: Session, request: egress.RefuseHost) -> egress.HostRefused:
    return await session.write(lambda tx, caller: hosts.refuse(tx, caller, request))


FEATURE = Feature(
    {
        Operator.permits: permits,
        Operator.refuse_host: refuse_host,
        **for_operator(
            {Operator.list_hosts: hosts.listing, Operator.withdraw_host: hosts.withdraw}
        ),
    }
)
