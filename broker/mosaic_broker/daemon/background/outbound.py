"""Keeps a sender on each configured route, and raises the alerts that they carry."""

from contextlib import suppress
from functools import partial
from typing import Any

import trio

from mosaic_broker.config.t3 import Seats
from mosaic_broker.config.variables import T3
from mosaic_broker.daemon.background.upkeep import repeat
from mosaic_broker.daemon.broker import CONFIGURATION, Broker
from mosaic_broker.daemon.waiting import first_of
from mosaic_broker.notifications.routes import Command, Notification, Route
from mosaic_broker.notifications.sending import carry
from mosaic_broker.rules.decisions import answering, routing
from mosaic_broker.rules.record import reports
from mosaic_broker.rules.runs import claims
from mosaic_broker.rules.runs import queries as run_queries

#: A crash between a finding's commit and its notice leaves it among the last few reports.
_REPORTS_RECHECKED = 200


async def keep_senders(broker: Broker) -> None:
    running: list[tuple[Route, trio.CancelScope]] = []

    async def sender(route: Route, scope: trio.CancelScope) -> None:
        try:
            with scope:
                await carry(broker.bus, route)
        finally:
            scope.cancel()  # If it failed, the next change of roles or settings starts another.

    while True:
        changes = [broker.bus.next_commit(topic) for topic in (CONFIGURATION, claims.CLAIMS)]
        wanted = _routes(broker)
        for route, scope in running:
            if route not in wanted:
                scope.cancel()
        running = [(route, scope) for route, scope in running if not scope.cancel_called]
        for route in wanted:
            if all(route != other for other, _ in running):
                running.append((route, trio.CancelScope()))
                broker.spawn(sender, *running[-1])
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


async def keep_gateways(broker: Broker) -> None:
    """One for each business that uses Discord. A reload keeps those whose bot is the same."""
    running: dict[str, tuple[object, trio.CancelScope]] = {}

    async def listener(name: str, rest: Any, scope: trio.CancelScope) -> None:
        try:
            with scope:
                await discord.listen(broker, name, rest)
        finally:
            scope.cancel()

    while True:
        reloaded, wanted = broker.bus.next_commit(CONFIGURATION), {}
        for business in (
            each for each in broker.config.businesses.values() if "discord" in each.credentials
        ):
            from mosaic_broker.daemon.background import discord
            from mosaic_broker.notifications.discord.rest import Failed, Rest

            with suppress(Failed):  # Each delivery records why.
                wanted[business.id] = Rest.of(broker.config, business)
        for name, (rest, scope) in list(running.items()):
            if wanted.get(name) is not rest or scope.cancel_called:
                running.pop(name)[1].cancel()
        for name in wanted.keys() - running.keys():
            running[name] = wanted[name], trio.CancelScope()
            broker.spawn(listener, name, *running[name])
        await reloaded.wait()


async def watch_arbiters(broker: Broker) -> None:
    await repeat(broker, answering.alert_if_stuck, routing.DECISIONS, claims.CLAIMS, CONFIGURATION)


async def watch_findings(broker: Broker) -> None:
    store = broker.stores.reports
    after = max(store.head.seq - _REPORTS_RECHECKED, 0)
    while True:
        filed = broker.reports.next_commit()
        grave = list(filter(reports.is_grave_finding, store.replay(after)))
        after = store.head.seq
        for finding in grave:
            await broker.note(
                partial(reports.alert_of_finding, config=broker.config, filed=finding)
            )
        await filed.wait()
