"""Keeps a sender running for each configured channel, and a listener for each Discord bot.

The log is the only queue: a sender takes each unacknowledged message along its channel until a row
says that it has arrived. Discord's and T3's modules load only where a business uses them.
"""

import heapq
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio

from mosaic_broker.config.model import Config
from mosaic_broker.config.t3 import Seats
from mosaic_broker.config.variables import T3
from mosaic_broker.decisions.routing import UpdatePost
from mosaic_broker.host.backoff import Backoff
from mosaic_broker.host.waiting import first_of
from mosaic_broker.integrations.channels import (
    HEADINGS,
    Channel,
    Command,
    Notification,
    Resolver,
    Undelivered,
)
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.server.broker import CONFIGURATION, Broker
from mosaic_broker.server.callers import CLAIMS
from mosaic_broker.server.effect_runner import Performer
from mosaic_broker.server.features import Feature
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Writer
from mosaic_broker.supervision import lists
from mosaic_schema.errors import Refusal
from mosaic_schema.wire import HUMAN

T = TypeVar("T")

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 900.0
_PAGE = 50


async def keep_senders(broker: Broker) -> None:
    def wanted() -> list[Channel]:
        return _channels(broker.config, broker.read())

    await _keep_one_each(broker, wanted, partial(carry, broker.bus), CONFIGURATION, CLAIMS)


async def keep_gateways(resolve: Resolver, broker: Broker) -> None:
    """One for each business that uses Discord. A reload keeps those whose bot is the same."""
    listen = partial(_listen, resolve, broker)
    await _keep_one_each(broker, lambda: _bots(broker.config), listen, CONFIGURATION)


async def _keep_one_each(
    broker: Broker,
    wanted: Callable[[], list[T]],
    work: Callable[[T], Awaitable[None]],
    *topics: str,
) -> None:
    """Runs `work` for each wanted thing, and looks again whenever one of `topics` is touched."""
    running: list[tuple[T, trio.CancelScope]] = []

    async def run(thing: T, scope: trio.CancelScope) -> None:
        try:
            with scope:
                await work(thing)
        finally:
            scope.cancel()  # So a task that has ended is started again at the next look.

    while True:
        changes = [broker.bus.next_commit(topic) for topic in topics]
        things = wanted()
        for thing, scope in running:
            if thing not in things:
                scope.cancel()
        running = [(thing, scope) for thing, scope in running if not scope.cancel_called]
        for thing in things:
            if all(thing != other for other, _ in running):
                running.append((thing, trio.CancelScope()))
                broker.spawn(run, *running[-1])
        await first_of(*changes)


def _channels(config: Config, tx: Ledger) -> list[Channel]:
    channels: list[Channel] = []
    for business in config.businesses.values():
        for name, url in business.notifications.items():
            channels.append(
                Notification("notification", name, None, business.id, HUMAN, config, url)
            )
        if "discord" in business.credentials:
            from mosaic_broker.integrations.discord.messages import DirectMessage

            user = str(business.settings.discord_user_id)
            channels.append(DirectMessage("discord", user, None, business.id, HUMAN, config))
        for role, seat in business.default_project.seats.items():
            if seat.settings.harness == T3 and (thread := Seats(config).thread(business.id, role)):
                from mosaic_broker.integrations.t3 import Turn

                channels.append(Turn("t3", thread, None, business.id, role, config))
            argv = seat.settings.delivery_command
            if argv and (run := run_queries.holding_run(tx, business.id, role)):
                command = Command("command", run.address, run.id, business.id, role, config, argv)
                channels.append(command)
    return channels


def _bots(config: Config) -> list[tuple[str, Any]]:
    bots = []
    for business in config.businesses.values():
        if "discord" in business.credentials:
            from mosaic_broker.integrations.discord.api import Failed, Rest

            with suppress(Failed):  # Each delivery records why.
                bots.append((business.id, Rest.of(config, business)))
    return bots


async def _listen(resolve: Resolver, broker: Broker, bot: tuple[str, Any]) -> None:
    from mosaic_broker.integrations.discord import clicks

    await clicks.listen(resolve, broker, *bot)


async def carry(bus: Writer[Ledger], channel: Channel) -> None:
    """Runs until cancelled. A message whose arrival was not yet recorded then is sent again.

    New mail is tried at once, and what needs the human before any backlog of their other mail. What
    has failed takes turns, with growing pauses, so a message that can never arrive holds up no
    other.
    """
    tx = bus.store
    backoff = Backoff(FIRST_PAUSE, LONGEST_PAUSE)
    retry_at = 0.0
    after = 0
    fresh: list[tuple[int, int]] = []  # A heap of (urgency, seq).
    failed: deque[int] = deque()
    while True:
        await trio.lowlevel.checkpoint()
        arrived = bus.next_commit(delivery.mailbox(channel.business, channel.role))
        unread = list(mail_queries.unread(tx, channel.business, channel.role, after, _PAGE))
        for message in unread:
            heapq.heappush(fresh, (_urgency(tx, message.seq), message.seq))
            after = message.seq
        if len(unread) == _PAGE:
            continue
        wait = retry_at - trio.current_time() if failed else None
        if not fresh and (wait is None or wait > 0):
            await first_of(arrived, seconds=wait)
            continue
        seq = heapq.heappop(fresh)[1] if fresh else failed.popleft()
        if mail_queries.needs_no_delivery(tx, seq, channel.way):
            continue
        if await _deliver(bus, channel, seq):
            backoff.reset()
            retry_at = 0.0  # The channel works, so the others may try now.
        else:
            failed.append(seq)
            retry_at = trio.current_time() + backoff.next()


def _urgency(tx: Ledger, seq: int) -> int:
    """Plain mail keeps its order, and so does all mail to a role."""
    asking = [sort for sort in HEADINGS if sort not in lists.PLAIN]
    sort = mail_queries.sort_of(tx, seq)
    return asking.index(sort) if sort in asking else len(asking)


async def _deliver(bus: Writer[Ledger], channel: Channel, seq: int) -> bool:
    """Makes one attempt, and records it. True if the message has arrived and that is stored."""
    problem = None
    try:
        arrived = await channel.attempt(bus.store, mail_queries.at(bus.store, seq))
    except Undelivered as failure:
        problem = failure.words

    def record(tx: Ledger) -> None:
        op, detail = ("failed", problem) if problem else ("delivered", arrived.detail)
        tx.append("deliveries", message=seq, op=op, detail=detail, **channel.way)
        if not problem:
            arrived.settle(tx)

    try:
        await bus.submit(record)
    except Refusal as refusal:
        problem = refusal.name
    if problem:
        log.warning("%s for %s failed: %s", channel.transport, channel.role, problem)
    return not problem


def _posts(broker: Broker) -> Performer:
    from mosaic_broker.integrations.discord.clicks import Posts

    return Posts(broker)


def feature(resolve: Resolver) -> Feature:
    return Feature({}, [keep_senders, partial(keep_gateways, resolve)], {UpdatePost: _posts})
