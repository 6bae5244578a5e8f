"""The state of a running daemon, which every handler shares."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio

from mosaic_broker.config import advice, loading
from mosaic_broker.config.model import Config
from mosaic_broker.daemon.arrivals import Arrivals
from mosaic_broker.daemon.lanes import Lanes
from mosaic_broker.daemon.live_runs import LiveRun
from mosaic_broker.daemon.workers import Workers
from mosaic_broker.host.places import Places
from mosaic_broker.host.waiting import first_of
from mosaic_broker.rules.record import configuration, refusals
from mosaic_broker.rules.runs.activity import Activity
from mosaic_broker.rules.signatures import keys
from mosaic_broker.storage import database
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_broker.storage.stores import Stores
from mosaic_broker.storage.writer import Writer
from mosaic_schema import limits
from mosaic_schema.errors import DiskFull, InvalidConfiguration, Refusal, StoreRefused
from mosaic_schema.inert import one_line

log = logging.getLogger(__name__)

T = TypeVar("T")

#: Touched by a reload, for the tasks that follow the configuration.
CONFIGURATION = "configuration"

_AGAIN_SECONDS = 60
_LATELY_SECONDS = 1


class Broker:
    """`nursery` owns every background task. Cancelling it stops the daemon."""

    def __init__(
        self, places: Places, config: Config, stores: Stores, nursery: trio.Nursery
    ) -> None:
        self.places, self.config, self.stores, self.nursery = places, config, stores, nursery
        self.edition = loading.edition(config)
        self.arrivals = Arrivals()
        self.bus = Writer(stores.ledger, self.halt, self.arrivals.more_coming)
        self.reports = Writer(stores.reports, self.halt)
        #: Live runs, by their supervisor's pid.
        self.runs: dict[int, LiveRun] = {}
        #: Of the operator's shell, the variables that may be secrets, and so are in no file.
        self.shell_secrets: dict[str, str] = {}
        self.lanes = Lanes(self.bus, lambda: self.config)
        self.refusals = refusals.Tally()
        self.fault: str | None = None
        self.workers = Workers()
        self._long_reads = trio.CapacityLimiter(4)
        self._last_caller: object = None
        self._caller_changed_at = 0.0

    def has_other_callers(self, caller: LiveRun | None) -> bool:
        """Notes this call, and says whether anyone else has made one lately."""
        now = time.monotonic()
        if caller is not self._last_caller:
            self._last_caller, self._caller_changed_at = caller, now
        return now < self._caller_changed_at + _LATELY_SECONDS

    @property
    def activities(self) -> dict[str, Activity]:
        """Of the live runs, by their ids."""
        return {live.record.id: live.activity for live in self.runs.values()}

    def read(self) -> Ledger:
        """The bus as last committed, for a short read."""
        self.stores.ledger.begin_turn()
        return self.stores.ledger

    async def read_long(self, work: Callable[[Ledger, ReportStore], T]) -> T:
        """For the operator. Runs `work` on a snapshot of both stores, in a thread."""

        def in_thread() -> T:
            with (
                self.stores.snapshot() as (ledger, reports),
                database.deadline(limits.OPERATOR_SECONDS, ledger.db, reports.db),
            ):
                return work(ledger, reports)

        return await trio.to_thread.run_sync(
            in_thread, limiter=self._long_reads, abandon_on_cancel=True
        )

    async def note(self, work: Callable[[Ledger], object]) -> None:
        """A write that nobody waits on. If it cannot be stored, the writer has logged why."""
        with suppress(Refusal):
            await self.bus.submit(work)

    async def insist(self, work: Callable[[Ledger], object]) -> None:
        """A write that nothing would ask for again. It waits out a full disk or a locked store."""
        while True:
            try:
                await self.bus.submit(work)
                return
            except (DiskFull, StoreRefused):
                await first_of(self.bus.next_commit(), seconds=_AGAIN_SECONDS)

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

    async def reload(self) -> list[str]:
        """Applies the edited files, and returns warnings. After a refusal the old ones stay."""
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
        try:
            await self.bus.submit(partial(configuration.take_in, config=config, cause="reload"))
        except (DiskFull, StoreRefused) as cause:
            message = f"The configuration cannot be recorded, so the old one stays. {cause.message}"
            log.error("%s", message)
            raise type(cause)(message) from None
        log.info("configuration reloaded")
        return self.apply(config)

    def apply(self, config: Config) -> list[str]:
        self.config = configuration.with_removed(self.read(), config)
        self.edition = loading.edition(config)
        self.bus.announce(CONFIGURATION)
        warnings = [*advice.warnings(config), *configuration.left_behind(self.read(), config)]
        warnings += keys.still_in_force(self.read(), config)
        for warning in warnings:
            log.warning("%s", one_line(warning))
        return warnings

    def halt(self, message: str) -> None:
        self.fault = message
        self.nursery.cancel_scope.relative_deadline = 0.2  # Time to tell the batch's callers.
