"""The state of a running daemon, which the handlers and the background tasks share.

It has the configuration in force, the writer of each store, and what is known of each live run.
"""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import trio

from mosaic_broker.config import loading
from mosaic_broker.config.model import Config
from mosaic_broker.host.places import Places
from mosaic_broker.host.processes import Process
from mosaic_broker.host.waiting import first_of
from mosaic_broker.server import refusals
from mosaic_broker.server.activity import Activity
from mosaic_broker.server.callers import Reservation, Run
from mosaic_broker.server.effect_runner import Alert, EffectRunner
from mosaic_broker.server.pacing import Allowance
from mosaic_broker.server.poller import Poller
from mosaic_broker.server.workers import Workers
from mosaic_broker.storage import database
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_broker.storage.stores import Stores
from mosaic_broker.storage.writer import Writer
from mosaic_schema import limits
from mosaic_schema.errors import DiskFull, Refusal, StoreRefused
from mosaic_schema.limits import GIT_CONNECTIONS_PER_RUN

log = logging.getLogger(__name__)

T = TypeVar("T")

#: Touched by a reload, for the tasks that follow the configuration.
CONFIGURATION = "configuration"

_RETRY_SECONDS = 60
_LATELY_SECONDS = 1


@dataclass(eq=False)
class LiveRun:
    """What the daemon keeps in memory about a run."""

    record: Run
    supervisor: Process
    connections: int = 0
    allowance: Allowance = field(default_factory=Allowance)
    #: Its calls queue here while they must let other runs go first.
    turn: trio.Lock = field(default_factory=trio.Lock)
    #: Held while a worker process is at work for the run.
    worker: trio.Lock = field(default_factory=trio.Lock)
    git: trio.Semaphore = field(default_factory=lambda: trio.Semaphore(GIT_CONNECTIONS_PER_RUN))
    #: Ends the call in which its hook or its supervisor waits for mail.
    dismiss_waiter: Callable[[], None] | None = None
    #: Whether an interactive harness has been told what its role holds.
    briefed: bool = False
    activity: Activity = field(default_factory=Activity)
    #: None until its proxy has reported.
    reservation: Reservation | None = None

    @property
    def start_time(self) -> int:
        return self.record.start_time


class Broker:
    """`nursery` owns every background task. Cancelling it stops the daemon."""

    def __init__(
        self, places: Places, config: Config, stores: Stores, nursery: trio.Nursery, alert: Alert
    ) -> None:
        self.places, self.config, self.stores, self.nursery = places, config, stores, nursery
        #: When each file of the configuration had last been changed as it was loaded.
        self.edition = loading.edition(config)
        self.poller = Poller()
        self.bus = Writer(stores.ledger, self.halt, self.poller.more_coming)
        self.reports = Writer(stores.reports, self.halt)
        #: Live runs, by their supervisor's pid.
        self.runs: dict[int, LiveRun] = {}
        #: Of the operator's shell, the variables that may be secrets, and so are in no file.
        self.shell_secrets: dict[str, str] = {}
        self.effects = EffectRunner(self.bus, lambda: self.config, alert)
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
        return self.bus.read()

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
                await first_of(self.bus.next_commit(), seconds=_RETRY_SECONDS)

    def spawn(
        self, task: Callable[..., Awaitable[None]], *arguments: object, again: bool = False
    ) -> None:
        """Starts a background task. If it fails, mail goes on, and it may be started `again`."""

        async def guarded() -> None:
            while True:
                try:
                    return await task(*arguments)
                except Exception:
                    log.exception("%s failed", task)
                if not again:
                    return None
                await trio.sleep(_RETRY_SECONDS)

        self.nursery.start_soon(guarded)

    async def count_refusals(self) -> None:
        while True:
            await trio.sleep(refusals.WINDOW_SECONDS)
            await self.flush_refusals()

    async def flush_refusals(self) -> None:
        if counts := self.refusals.drain():
            await self.note(partial(refusals.record, counts=counts))

    def halt(self, message: str) -> None:
        self.fault = message
        self.nursery.cancel_scope.relative_deadline = 0.2  # Time to tell the batch's callers.
