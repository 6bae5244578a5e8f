"""Keeps a sender on each configured route, and a listener on each way back."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio

from mosaic_broker.config.t3 import Seats
from mosaic_broker.config.variables import T3
from mosaic_broker.daemon.broker import CONFIGURATION, Broker
from mosaic_broker.host.waiting import first_of
from mosaic_broker.notifications.routes import Command, Notification, Route
from mosaic_broker.notifications.sending import carry
from mosaic_broker.rules.runs import claims
from mosaic_broker.rules.runs import queries as run_queries

T = TypeVar("T")


async def keep_senders(broker: Broker) -> None:
    send = partial(carry, broker.bus)
    await _keep_one_each(broker, _routes, send, CONFIGURATION, claims.CLAIMS)


async def keep_gateways(broker: Broker) -> None:
    """One for each business that uses Discord. A reload keeps those whose bot is the same."""
    await _keep_one_each(broker, _bots, partial(_listen, broker), CONFIGURATION)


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


def _routes(broker: Broker) -> list[Route]:
    config = broker.config
    routes: list[Route] = []
    for business in config.businesses.values():
        for name, url in business.notifications.items():
            routes.append(Notification.named(config, business.id, name, url))
        if "discord" in business.credentials:
            from mosaic_broker.notifications.discord.route import DirectMessage

            routes.append(DirectMessage.to(config, business))
        for role, seat in business.first_project.seats.items():
            if seat.settings.harness == T3 and (thread := Seats(config).thread(business.id, role)):
                from mosaic_broker.notifications.t3 import Turn

                routes.append(Turn("t3", thread, None, business.id, role, config))
            if argv := seat.settings.delivery_command:
                if run := run_queries.holding_run(broker.read(), business.id, role):
                    routes.append(Command.to(config, run, argv))
    return routes


def _bots(broker: Broker) -> list[tuple[str, Any]]:
    bots = []
    for business in broker.config.businesses.values():
        if "discord" in business.credentials:
            from mosaic_broker.notifications.discord.rest import Failed, Rest

            with suppress(Failed):  # Each delivery records why.
                bots.append((business.id, Rest.of(broker.config, business)))
    return bots


async def _listen(broker: Broker, bot: tuple[str, Any]) -> None:
    from mosaic_broker.daemon.background import discord

    await discord.listen(broker, *bot)
