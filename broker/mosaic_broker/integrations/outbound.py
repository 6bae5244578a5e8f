"""Keeps a sender on each configured route, and a listener on each way back."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio

from mosaic_broker.config.t3 import Seats
from mosaic_broker.config.variables import T3
from mosaic_broker.decisions.routing import UpdatePost
from mosaic_broker.host.waiting import first_of
from mosaic_broker.integrations.channels import Arrived, Channel, Command, Notification, Resolver
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.server.broker import CONFIGURATION, Broker
from mosaic_broker.server.callers import CLAIMS
from mosaic_broker.server.effect_runner import Performer
from mosaic_broker.server.features import Feature
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Writer
from mosaic_schema.errors import Refusal

T = TypeVar("T")

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 900.0
_PAGE = 50


async def keep_senders(broker: Broker) -> None:
    send = partial(carry, broker.bus)
    await _keep_one_each(broker, _routes, send, CONFIGURATION, CLAIMS)


async def keep_gateways(resolve: Resolver, broker: Broker) -> None:
    """One for each business that uses Discord. A reload keeps those whose bot is the same."""
    await _keep_one_each(broker, _bots, partial(_listen, resolve, broker), CONFIGURATION)


async def _keep_one_each(
    broker: Broker,
    wanted: Callable[[Broker], list[T]],
    work: Callable[[T], Awaitable[None]],
    *topics: str,
) -> None:
    """A task that has ended is started again when a topic is next touched."""
    running: list[tuple[T, trio.CancelScope]] = []

    async def outbound(thing: T, scope: trio.CancelScope) -> None:
        try:
            with scope:
                await work(thing)
        finally:
            scope.cancel()

    while True:
        changes, things = [broker.bus.next_commit(topic) for topic in topics], wanted(broker)
        for thing, scope in running:
            if thing not in things:
                scope.cancel()
        running = [(thing, scope) for thing, scope in running if not scope.cancel_called]
        for thing in things:
            if all(thing != other for other, _ in running):
                running.append((thing, trio.CancelScope()))
                broker.spawn(outbound, *running[-1])
        await first_of(*changes)


def _routes(broker: Broker) -> list[Channel]:
    config = broker.config
    routes: list[Channel] = []
    for business in config.businesses.values():
        for name, url in business.notifications.items():
            routes.append(Notification.named(config, business.id, name, url))
        if "discord" in business.credentials:
            from mosaic_broker.integrations.discord.messages import DirectMessage

            routes.append(DirectMessage.to(config, business))
        for role, seat in business.default_project.seats.items():
            if seat.settings.harness == T3 and (thread := Seats(config).thread(business.id, role)):
                from mosaic_broker.integrations.t3 import Turn

                routes.append(Turn("t3", thread, None, business.id, role, config))
            if argv := seat.settings.delivery_command:
                if run := run_queries.holding_run(broker.read(), business.id, role):
                    routes.append(Command.to(config, run, argv))
    return routes


def _bots(broker: Broker) -> list[tuple[str, Any]]:
    bots = []
    for business in broker.config.businesses.values():
        if "discord" in business.credentials:
            from mosaic_broker.integrations.discord.api import Failed, Rest

            with suppress(Failed):  # Each delivery records why.
                bots.append((business.id, Rest.of(broker.config, business)))
    return bots


async def _listen(resolve: Resolver, broker: Broker, bot: tuple[str, Any]) -> None:
    from mosaic_broker.integrations.discord import clicks

    await clicks.listen(resolve, broker, *bot)


# Takes each unacknowledged message along a route until it arrives. The log is the only queue.


async def carry(bus: Writer[Ledger], route: Channel) -> None:
    """Runs until cancelled. A message whose arrival was not yet recorded then is sent again.

    New mail is tried at once. What has failed takes turns, with growing pauses, so a message that
    can never arrive holds up no other.
    """
    tx, after, pause, retry_at = bus.store, 0, FIRST_PAUSE, 0.0
    fresh, failed = deque[int](), deque[int]()
    while True:
        await trio.lowlevel.checkpoint()
        arrived = bus.next_commit(delivery.mailbox(route.business, route.role))
        if not fresh:
            fresh += (
                m.seq for m in mail_queries.unread(tx, route.business, route.role, after, _PAGE)
            )
            after = max(fresh, default=after)
        wait = retry_at - trio.current_time() if failed else None
        if not fresh and (wait is None or wait > 0):
            await first_of(arrived, seconds=wait)
            continue
        seq = (fresh or failed).popleft()
        if mail_queries.needs_no_delivery(tx, seq, route.way):
            continue
        if await _deliver(bus, route, seq):
            pause, retry_at = FIRST_PAUSE, 0.0  # The route works, so the others may try now.
        else:
            failed.append(seq)
            retry_at, pause = trio.current_time() + pause, min(pause * 2, LONGEST_PAUSE)


async def _deliver(bus: Writer[Ledger], route: Channel, seq: int) -> bool:
    outcome = await route.attempt(bus.store, mail_queries.at(bus.store, seq))
    problem = outcome if isinstance(outcome, str) else None
    arrived = outcome if isinstance(outcome, Arrived) else None

    def record(tx: Ledger) -> None:
        op, detail = "failed" if problem else "delivered", arrived.detail if arrived else problem
        tx.append("deliveries", message=seq, op=op, detail=detail, **route.way)
        if arrived:
            arrived.settle(tx)

    try:
        await bus.submit(record)
    except Refusal as refusal:
        problem = refusal.name
    if problem:
        log.warning("%s for %s failed: %s", route.transport, route.role, problem)
    return not problem


def _posts(broker: Broker) -> Performer:
    from mosaic_broker.integrations.discord.clicks import Posts

    return Posts(broker)


def feature(resolve: Resolver) -> Feature:
    return Feature({}, [keep_senders, partial(keep_gateways, resolve)], {UpdatePost: _posts})
