"""The state of a running daemon, which every handler shares."""

import logging
import select
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio

from mosaic_broker.config import loading
from mosaic_broker.config.model import Config
from mosaic_broker.host.places import Places
from mosaic_broker.identity.peers import LiveRun
from mosaic_broker.rules.record import refusals
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_broker.storage.stores import Stores
from mosaic_broker.storage.writer import Writer
from mosaic_schema.errors import InvalidConfiguration, Refusal

log = logging.getLogger(__name__)

T = TypeVar("T")

#: Touched by a reload, for the tasks that follow the configuration.
CONFIGURATION = "configuration"

_AGAIN_SECONDS = 60


class Broker:
    """`nursery` owns every background task. Cancelling it stops the daemon."""

    def __init__(
        self, places: Places, config: Config, stores: Stores, nursery: trio.Nursery
    ) -> None:
        self.places, self.config, self.stores, self.nursery = places, config, stores, nursery
        self.edition = loading.edition(config)
        #: Every connection, for asking whether any has a request that is still to be read.
        self.arrivals = select.epoll()
        more_coming = partial(self.arrivals.poll, 0, 1)
        self.bus = Writer(stores.ledger, self._on_effect, self._on_fault, more_coming)
        self.reports = Writer(stores.reports, self._on_effect, self._on_fault)
        #: Live runs, by their supervisor's pid.
        self.runs: dict[int, LiveRun] = {}
        #: For each type of effect that a rule can ask for, the task that brings it about.
        self.effects: dict[type, Callable[..., Any]] = {}
        self.refusals = refusals.Tally()
        self.task_turns: defaultdict[tuple[str, str], trio.Lock] = defaultdict(trio.Lock)
        self.fault: str | None = None
        self._long_reads = trio.CapacityLimiter(2)

    def read(self) -> Ledger:
        """The bus as last committed, for a short read."""
        self.stores.ledger.begin_turn()
        return self.stores.ledger

    async def read_long(self, work: Callable[[Ledger, ReportStore], T]) -> T:
        """Runs `work` on a snapshot of both stores, in a thread, so the writer never waits."""

        def in_thread() -> T:
            with self.stores.snapshot() as (ledger, reports):
                return work(ledger, reports)

        return await trio.to_thread.run_sync(
            in_thread, limiter=self._long_reads, abandon_on_cancel=True
        )

    async def note(self, work: Callable[[Ledger], object]) -> None:
        """A write that nobody waits on. If it cannot be stored, the writer has logged why."""
        with suppress(Refusal):
            await self.bus.submit(work)

    def spawn(
        self, task: Callable[..., Awaitable[None]], *arguments: object, again: bool = False
    ) -> None:
        """Starts a background task. If it fails, mail goes on, and it may be started `again`."""

        async def guarded() -> None:
            while True:
                try:
                    return await task(*arguments)
                except Exception:
                    log.exception("%s failed", task.__name__)
                if not again:
                    return None
                await trio.sleep(_AGAIN_SECONDS)

        self.nursery.start_soon(guarded)

    async def reload(self) -> None:
        """Applies the edited files, or records the refusal, raises it and keeps the old ones."""
        try:
            config = loading.load(self.places)
            if config.data_root != self.config.data_root:
                file = str(config.folder / "config.json")
                message = f"{file}: `dataRoot`: a running daemon cannot move. Restart it."
                raise InvalidConfiguration(message, file=file, reason="needs-restart")
        except InvalidConfiguration as error:
            refusal = error
            log.error("configuration refused, the last valid one stays: %s", refusal.message)
            await self.note(lambda tx: refusals.record_bad_configuration(tx, refusal))
            raise
        self.config, self.edition = config, loading.edition(config)
        self.bus.announce(CONFIGURATION)
        log.info("configuration reloaded")

    def _on_effect(self, effect: object) -> None:
        self.spawn(self.effects[type(effect)], self, effect)

    def _on_fault(self, message: str) -> None:
        self.fault = message
        self.nursery.cancel_scope.relative_deadline = 0.2  # Time to tell the batch's callers.
