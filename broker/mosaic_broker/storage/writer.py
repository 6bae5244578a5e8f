"""The one writer: commits whatever is waiting as one transaction, and answers after COMMIT.

A job is a function of the store. Jobs that arrive together share a commit, and so one sync of the
disk. If one refuses after it has written, the batch is rolled back and run again without it. A job
may also park on a topic, and then runs inside each later transaction that touches that topic. A
full disk refuses the batch, and any other fault of the disk stops the daemon.
"""

import errno
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import apsw
import trio

from mosaic_broker.storage.store import Store
from mosaic_schema.errors import (
    DecisionRequired,
    DiskFull,
    InternalError,
    OutcomeUnknown,
    Refusal,
    StoreRefused,
)

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Store)
T = TypeVar("T")

#: The topic of every commit that wrote something.
ANYTHING = "anything"
FAULTS = (apsw.IOError, apsw.CorruptError, apsw.NotADBError, apsw.CantOpenError, apsw.ReadOnlyError)

_FULL = "The disk is full, so nothing was stored. Retry once there is room."
_AFTER_A_FAULT = "Check the disk, then start again, which also rebuilds a damaged index."


class Job:
    __slots__ = ("error", "failed", "result", "task", "topic", "work")

    def __init__(self, work: Callable[[Any], Any], topic: Hashable | None = None) -> None:
        self.work, self.topic = work, topic
        self.task: trio.lowlevel.Task | None = None
        self.result: Any = None
        self.error: Refusal | None = None
        self.failed = False

    @property
    def unready(self) -> bool:
        return self.topic is not None and self.result is None and self.error is None

    def outcome(self) -> Any:
        if self.error:
            raise self.error
        return self.result


class Writer(Generic[S]):
    """Runs on the event loop, since a thread costs a lone client more than the sync blocks others.

    A transaction begins and ends within one step of one task, so no other task ever sees
    uncommitted rows, and a job is cancelled either before it ran or not at all.
    """

    def __init__(
        self,
        store: S,
        on_fault: Callable[[str], None],
        more_coming: Callable[[], object] = lambda: True,
    ) -> None:
        """`more_coming` says whether a request has arrived that could share the next commit."""
        self.store = store
        self._more_coming = more_coming
        self._on_fault = on_fault
        self._queue: list[Job] = []
        self._parked: defaultdict[Hashable, list[Job]] = defaultdict(list)
        self._listeners: defaultdict[Hashable, trio.Event] = defaultdict(trio.Event)
        self._idle = trio.lowlevel.ParkingLot()
        self._broken = False

    def read(self) -> S:
        """The store as last committed, for a short read."""
        self.store.begin_turn()
        return self.store

    async def submit(self, work: Callable[[S], T]) -> T:
        """Runs `work` in the next transaction. A refusal undoes its writes and nobody else's.

        It may be run more than once, so it must change nothing but the store.
        """
        job = Job(work)
        if self._more_coming():
            await self._wait(job)
        else:  # The last to arrive commits for all, which saves two turns of the event loop.
            self.commit([job])
        result: T = job.outcome()
        return result

    def commit(self, jobs: list[Job]) -> None:
        """Gives each job its outcome now, in one transaction with whatever else is waiting."""
        self._queue += jobs
        self._settle()

    async def when(self, topic: Hashable, work: Callable[[S], T | None]) -> T:
        """Runs `work` now, and then in each transaction that touches `topic`, until it gives a
        result. So the commit that stores a message also delivers it to a waiting reader.
        """
        job = Job(work, topic)
        await self._wait(job)
        result: T = job.outcome()
        return result

    def next_commit(self, topic: Hashable = ANYTHING) -> trio.Event:
        """An event that is set by the next commit to touch `topic`."""
        return self._listeners[topic]

    def announce(self, topic: Hashable) -> None:
        if (event := self._listeners.pop(topic, None)) is not None:
            event.set()

    async def run(self) -> None:
        while True:
            while not self._queue:
                await self._idle.park()
            self._settle()

    async def _wait(self, job: Job) -> None:
        def abort(_: object) -> trio.lowlevel.Abort:
            if job in self._queue:
                self._queue.remove(job)
            else:
                self._parked[job.topic].remove(job)
                if not self._parked[job.topic]:
                    del self._parked[job.topic]
            return trio.lowlevel.Abort.SUCCEEDED

        job.task = trio.lowlevel.current_task()
        self._queue.append(job)
        self._idle.unpark()
        await trio.lowlevel.wait_task_rescheduled(abort)

    def _settle(self) -> None:
        store = self.store
        batch, self._queue = self._queue, []
        store.begin_turn()
        before = store.head
        try:
            self._commit(batch)
        except apsw.Error as error:
            refusal = self._recover(error)
            store.rewind(before)
            for job in batch:
                job.error = type(refusal)(refusal.message)
        else:
            if store.head is not before:
                for topic in (ANYTHING, *store.topics):
                    self.announce(topic)
        for job in batch:
            if job.unready:
                self._parked[job.topic].append(job)
            elif job.task:
                trio.lowlevel.reschedule(job.task)

    def _commit(self, batch: list[Job]) -> None:
        """Adds to `batch` the parked jobs that it wakes."""
        store, before = self.store, self.store.head
        if self._broken:
            raise apsw.IOError("an earlier write failed")
        store.rows("BEGIN IMMEDIATE")
        # Rules nearly always refuse before they write. So there is no savepoint for each job,
        # which would copy every page it touches: a late refusal makes the others start again.
        while not self._attempt_all(batch):
            store.rows("ROLLBACK; BEGIN IMMEDIATE")
            store.rewind(before)
            store.begin_turn()
        store.rows("COMMIT")

    def _attempt_all(self, batch: list[Job]) -> bool:
        topics = self.store.topics
        for job in batch:
            if not (job.failed or self._attempt(job)):
                return False
        woken = [job for job in batch if job.topic in topics and job.unready]
        for topic in topics & self._parked.keys():
            woken += self._parked[topic]
            batch += self._parked.pop(topic)
        return all(map(self._attempt, woken))

    def _attempt(self, job: Job) -> bool:
        """False if the job failed after it had written something."""
        store = self.store
        head = store.head
        job.result = job.error = None
        try:
            job.result = job.work(store)
        except DecisionRequired as pending:
            job.error = pending  # Not a failure: the decision that it names must be stored.
        except (*FAULTS, apsw.FullError):
            raise
        except Exception as error:
            job.error = as_refusal(error)
            job.failed = store.head is not head
        return not job.failed

    def _recover(self, error: apsw.Error) -> Refusal:
        """Rolls back if that is safe, and says what the batch's callers are to be told."""
        name = self.store.db.filename
        if isinstance(error, apsw.FullError | apsw.BusyError):
            try:
                if self.store.db.in_transaction:
                    self.store.rows("ROLLBACK")
            except apsw.Error as worse:
                return self._recover(apsw.IOError(str(worse)))
            log.error("cannot write %s: %s", name, error)
            if isinstance(error, apsw.BusyError):
                return StoreRefused(f"Another program has locked {name}. Close it, then retry.")
            return DiskFull(_FULL)
        # After a failed sync, neither the file nor the page cache can be trusted.
        if not self._broken:
            self._broken = True
            self._on_fault(f"Writing {name} failed ({error}). {_AFTER_A_FAULT}")
        return OutcomeUnknown(
            "The disk failed during the write, which may or may not have been stored. "
            "The daemon is stopping. Check once it is back."
        )


def as_refusal(error: Exception) -> Refusal:
    """What the caller sees of the exception in hand. One that nothing explains is logged."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, FAULTS):
        return StoreRefused(f"The store cannot be read ({error}). Run `busctl verify`.")
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull(_FULL)
    log.exception("a call failed unexpectedly")
    return InternalError("Mosaic Bus hit a defect, and stored nothing. The daemon's log has it.")
