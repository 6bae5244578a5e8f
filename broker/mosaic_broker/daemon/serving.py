"""Starts the daemon's parts in order, and stops them in the reverse."""

import itertools
import logging
import os
import signal
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import apsw
import trio

from mosaic_broker.config import loading
from mosaic_broker.config.model import Config
from mosaic_broker.daemon import sockets, standby
from mosaic_broker.daemon.background import (
    checkouts,
    counting,
    findings,
    indexing,
    landings,
    liveness,
    outbound,
    polling,
    supervising,
    upkeep,
    working,
)
from mosaic_broker.daemon.broker import Broker
from mosaic_broker.daemon.connections import Listener
from mosaic_broker.daemon.dispatch import Dispatcher
from mosaic_broker.daemon.handlers import HANDLERS
from mosaic_broker.host.places import Places
from mosaic_broker.host.systemd import Notifier
from mosaic_broker.launching import environment
from mosaic_broker.launching.remembering import Shell
from mosaic_broker.rules.record import configuration, refusals
from mosaic_broker.rules.signatures import keys
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.lock import sole_owner
from mosaic_broker.storage.stores import Stores, open_stores
from mosaic_schema import __version__
from mosaic_schema.agent import Agent
from mosaic_schema.errors import (
    DiskFull,
    InvalidConfiguration,
    OutcomeUnknown,
    Refusal,
    StoreRefused,
)
from mosaic_schema.operator import Operator

log = logging.getLogger(__name__)

_SOCKET_CHECK_SECONDS = 2
_BACKGROUND = (
    indexing.advance_pending_index,
    working.carry_out_effects,
    upkeep.keep_rules,
    upkeep.count_refusals,
    polling.watch_trackers,
    landings.watch_branches,
    checkouts.follow_checkouts,
    counting.collect_counts,
    supervising.supervise,
    outbound.keep_senders,
    outbound.keep_gateways,
    findings.watch_findings,
    indexing.fill_search_index,
)


def serve(
    places: Places, runtime_root: Path | None, *, adopt_reports: bool, reset_passkeys: bool = False
) -> None:
    """Serves until SIGTERM or SIGINT. Raises a `Refusal` if it cannot start, or cannot go on."""
    notifier, passed = Notifier(), sockets.inherited()
    places.check_runtime()
    if passed:
        standby.until_valid(places, passed, notifier)
    data_root = loading.data_root(places)
    if "INVOCATION_ID" in os.environ:  # A service lacks the operator's proxy and certificates.
        for name, value in Shell.recall(data_root).env.items():
            if environment.is_general(name, value):
                os.environ.setdefault(name, value)
    with ExitStack() as stack:
        stack.enter_context(sole_owner(places.runtime))
        opened = open_stores(data_root, runtime_root or data_root, adopt=adopt_reports)
        stores = stack.enter_context(opened)
        config = _load(places, stores)
        with suppress(OSError):  # A full disk. The next launch writes it anew.
            Shell.clean(data_root, config.private_variables())
        doors = {
            stack.enter_context(sockets.listening_at(path, passed)): dispatcher
            for path, dispatcher in _dispatchers(places).items()
        }

        async def run() -> Refusal | None:
            with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
                async with trio.open_nursery() as nursery:
                    broker = Broker(places, config, stores, nursery)
                    try:
                        await _start(broker, reset_passkeys=reset_passkeys)
                    except Refusal as refusal:
                        nursery.cancel_scope.cancel()
                        return OutcomeUnknown(broker.fault) if broker.fault else refusal
                    for listening, dispatcher in doors.items():
                        nursery.start_soon(Listener(broker, listening, dispatcher).run)
                    nursery.start_soon(_keep_sockets, broker, stack)
                    nursery.start_soon(notifier.feed_watchdog)
                    log.info("mosaic-busd %s is ready: %s", __version__, places.runtime)
                    notifier.say("READY=1")
                    await _obey(broker, signals, notifier)
                    await upkeep.flush_refusals(broker)
                    nursery.cancel_scope.cancel()
            return OutcomeUnknown(broker.fault) if broker.fault else None

        if failure := trio.run(run):
            raise failure
    log.info("stopped; live runs reconnect when it is back")


def _dispatchers(places: Places) -> dict[Path, Dispatcher]:
    interfaces = {places.agent_socket: Agent, places.operator_socket: Operator}
    return {path: Dispatcher(interface, HANDLERS) for path, interface in interfaces.items()}


async def _keep_sockets(broker: Broker, stack: ExitStack) -> None:
    """If the runtime folder is cleared, nobody could reach this daemon, nor start another."""
    places = broker.places
    dispatchers = _dispatchers(places)
    while True:
        await trio.sleep(_SOCKET_CHECK_SECONDS)
        for path in itertools.filterfalse(os.path.lexists, dispatchers):
            with suppress(OSError, Refusal):  # The folder above it may be gone for now.
                places.check_runtime()
                listening = stack.enter_context(sockets.listening_at(path, {}))
                log.warning("%s was removed, and is made anew", path)
                broker.nursery.start_soon(Listener(broker, listening, dispatchers[path]).run)
                stack.enter_context(sole_owner(places.runtime))


def _load(places: Places, stores: Stores) -> Config:
    try:
        return loading.load(places)
    except InvalidConfiguration as refusal:
        with suppress(apsw.FullError, apsw.BusyError):  # The mistake is still to be told.
            refusals.record_bad_configuration(stores.ledger, refusal)
        raise


async def _start(broker: Broker, *, reset_passkeys: bool) -> None:
    broker.nursery.start_soon(broker.bus.run)
    broker.nursery.start_soon(broker.reports.run)
    broker.nursery.start_soon(broker.arrivals.run, broker.bus)
    await liveness.recover(broker)
    await _record_start(broker, reset_passkeys=reset_passkeys)
    broker.apply(broker.config)
    for task in _BACKGROUND:
        broker.spawn(task, broker, again=True)
    head, reports = broker.stores.ledger.head, broker.stores.reports.head
    log.info("%d rows, %d reports, %d live runs", head.seq, reports.seq, len(broker.runs))


async def _record_start(broker: Broker, *, reset_passkeys: bool) -> None:
    """Some rules hold only once they are recorded. So without room, nothing new may start."""
    config = broker.config

    def record(tx: Ledger) -> None:
        configuration.take_in(tx, config, "start")
        if reset_passkeys:
            keys.reset(tx, config)

    try:
        await broker.bus.submit(record)
    except (DiskFull, StoreRefused) as cause:
        if reset_passkeys or not configuration.is_recorded(broker.read(), config):
            what = "The reset of the passkeys" if reset_passkeys else "The changed configuration"
            message = f"{what} cannot be recorded, so the daemon does not start. {cause.message}"
            raise type(cause)(message) from None
        log.warning("the configuration is unchanged, and this start is recorded once it can be")
        broker.spawn(broker.insist, partial(configuration.record_late_start, config=config))


async def _obey(broker: Broker, signals: AsyncIterator[int], notifier: Notifier) -> None:
    async for number in signals:
        if number != signal.SIGHUP:
            notifier.say("STOPPING=1")
            return
        notifier.say(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        with suppress(Refusal):  # It has been logged.
            await broker.reload()
        notifier.say("READY=1")
