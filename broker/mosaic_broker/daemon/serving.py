"""Starts the daemon's parts in order, stops them in the reverse, and keeps systemd informed."""

import itertools
import logging
import os
import select
import signal
import socket
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from pathlib import Path

import apsw
import trio

from mosaic_broker.config import contracts, loading
from mosaic_broker.config.model import Config
from mosaic_broker.daemon import reloading, wiring
from mosaic_broker.host.places import Places
from mosaic_broker.launcher import environment
from mosaic_broker.launcher.saved_launch import Shell
from mosaic_broker.mail import delivery
from mosaic_broker.runs import supervisors
from mosaic_broker.server import connections, refusals
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.connections import Listener
from mosaic_broker.server.dispatch import refusal_frame
from mosaic_broker.storage.stores import Stores, open_stores, sole_owner
from mosaic_schema import __version__
from mosaic_schema.errors import InvalidConfiguration, OutcomeUnknown, Refusal
from mosaic_schema.inert import one_line
from mosaic_schema.operator import Operator

log = logging.getLogger(__name__)

_SOCKET_CHECK_SECONDS = 2
_CONFIG_CHECK_SECONDS = 1


class Notifier:
    """Tells systemd, or whoever set NOTIFY_SOCKET, how the daemon is doing.

    It takes its variables out of the environment, so that no child can speak for the daemon.
    """

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        period = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6
        self._watchdog_seconds = period if watched else 0

    def say(self, state: str) -> None:
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with socket.socket(socket.AF_UNIX, kind) as line, suppress(OSError):
                line.sendto(state.encode(), self._address)

    async def feed_watchdog(self) -> None:
        """Runs on the event loop, so a writer that hangs starves it."""
        while self._watchdog_seconds:
            self.say("WATCHDOG=1")
            await trio.sleep(self._watchdog_seconds / 2)


def serve(
    places: Places, runtime_root: Path | None, *, adopt_reports: bool, reset_passkeys: bool = False
) -> None:
    """Serves until SIGTERM or SIGINT. Raises a `Refusal` if it cannot start, or cannot go on."""
    notifier, passed = Notifier(), connections.inherited_sockets()
    places.check_runtime()
    if passed:
        _wait_for_valid_files(places, passed, notifier)
    data_root = loading.data_root(places)
    if "INVOCATION_ID" in os.environ:  # A service lacks the operator's proxy and certificates.
        for name, value in Shell.recall(data_root).env.items():
            if environment.is_general(name, value):
                os.environ.setdefault(name, value)
    with ExitStack() as stack:
        stack.enter_context(sole_owner(places.runtime))
        opened = open_stores(data_root, runtime_root or data_root, adopt=adopt_reports)
        stores = stack.enter_context(opened)
        for contract in contracts.renew(places.config):
            log.info("%s was unedited, and is now the one of this version", contract)
        config = _load(places, stores)
        with suppress(OSError):  # A full disk. The next launch writes it anew.
            Shell.clean(data_root, config.private_variables())
        sockets = {
            stack.enter_context(connections.listening_at(path, passed)): dispatcher
            for path, dispatcher in wiring.dispatchers(places).items()
        }

        async def run() -> Refusal | None:
            with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
                async with trio.open_nursery() as nursery:
                    broker = Broker(places, config, stores, nursery, delivery.alert)
                    try:
                        await _start(broker, reset_passkeys=reset_passkeys)
                    except Refusal as refusal:
                        nursery.cancel_scope.cancel()
                        return OutcomeUnknown(broker.fault) if broker.fault else refusal
                    for listening, dispatcher in sockets.items():
                        nursery.start_soon(Listener(broker, listening, dispatcher).run)
                    nursery.start_soon(_keep_sockets, broker, stack)
                    nursery.start_soon(notifier.feed_watchdog)
                    log.info("mosaic-busd %s is ready: %s", __version__, places.runtime)
                    notifier.say("READY=1")
                    await _handle_signals(broker, signals, notifier)
                    await broker.flush_refusals()
                    nursery.cancel_scope.cancel()
            return OutcomeUnknown(broker.fault) if broker.fault else None

        if failure := trio.run(run):
            raise failure
    log.info("stopped; live runs reconnect when it is back")


async def _keep_sockets(broker: Broker, stack: ExitStack) -> None:
    """If the runtime folder is cleared, nobody could reach this daemon, nor start another."""
    places = broker.places
    dispatchers = wiring.dispatchers(places)
    while True:
        await trio.sleep(_SOCKET_CHECK_SECONDS)
        for path in itertools.filterfalse(os.path.lexists, dispatchers):
            with suppress(OSError, Refusal):  # The folder above it may be gone for now.
                places.check_runtime()
                listening = stack.enter_context(connections.listening_at(path, {}))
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
    broker.nursery.start_soon(broker.poller.run, broker.bus)
    await supervisors.recover(broker)
    await reloading.start(broker, reset_passkeys=reset_passkeys)
    wiring.start_background(broker)
    head, reports = broker.stores.ledger.head, broker.stores.reports.head
    log.info("%d rows, %d reports, %d live runs", head.seq, reports.seq, len(broker.runs))


async def _handle_signals(broker: Broker, signals: AsyncIterator[int], notifier: Notifier) -> None:
    async for number in signals:
        if number != signal.SIGHUP:
            notifier.say("STOPPING=1")
            return
        notifier.say(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        with suppress(Refusal):  # It has been logged.
            await reloading.reload(broker)
        notifier.say("READY=1")


def _wait_for_valid_files(
    places: Places, passed: dict[str, socket.socket], notifier: Notifier
) -> None:
    """Waits until the configuration loads, since systemd gives up after a few failed starts.

    Meanwhile the operator is told what is wrong. To a run, the daemon is just away.
    """
    told, waiting = None, list[socket.socket]()
    while refusal := _problem(places):
        if told != one_line(refusal.message):
            told = one_line(refusal.message)
            log.error("%s The daemon starts as soon as that is mended.", told)
            signal.signal(signal.SIGHUP, lambda *_: None)
        notifier.say(f"READY=1\nWATCHDOG=1\nSTATUS={told}")
        for listening in waiting:
            with suppress(OSError), listening.accept()[0] as connection:
                if listening is passed.get(str(places.operator_socket)):
                    connection.sendall(refusal_frame(Operator, refusal))
        waiting = select.select(passed.values(), [], [], _CONFIG_CHECK_SECONDS)[0]
    if told:
        notifier.say("STATUS=")


def _problem(places: Places) -> InvalidConfiguration | None:
    try:
        loading.load(places)
    except InvalidConfiguration as refusal:
        return refusal
    return None
