"""Pushes a run's refs onward. After a crash, it finds out which of them arrived."""

from functools import partial

from mosaic_broker.daemon.broker import Broker
from mosaic_broker.daemon.lanes import Setback, Settle
from mosaic_broker.mirrors.origins import Origin
from mosaic_broker.rules import pushes
from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.effects import Pending
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import Refusal, RemoteUnavailable


class Pushes:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def perform(self, pending: Pending, *, awaited: bool) -> Settle:
        """Only a push that is awaited is made. Its run has been told of any other as failed."""
        push = pending.effect
        assert isinstance(push, pushes.Push)
        business = self._broker.config.business(pending.business)
        origin = await Origin.of(self._broker.config, business, business.project(push.project))
        seat = origin.project.seat(push.role)
        try:
            if awaited:
                refused = await origin.push(seat, push.updates, atomic=push.atomic)
            else:
                arrived = await origin.arrived(seat, push.updates)
                refused = {
                    each.ref: "The push was cut short."
                    for each in push.updates
                    if each not in arrived
                }
        except RemoteUnavailable as refusal:
            raise Setback(refusal, outage=True) from None
        by = Actor(business, push.role, push.run)
        return partial(pushes.settle, by=by, push=push, refused=refused)

    def abandon(self, tx: Ledger, pending: Pending, refusal: Refusal, *, awaited: bool) -> None:
        """Its approvals are free again, and nothing else follows."""
