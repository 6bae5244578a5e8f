"""What the daemon keeps in memory about a run."""

from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from mosaic_broker.daemon.allowances import Allowance
from mosaic_broker.host.processes import Process
from mosaic_broker.rules.callers import Run
from mosaic_broker.rules.runs.activity import Activity
from mosaic_schema.limits import GIT_CONNECTIONS_PER_RUN


@dataclass(eq=False)
class LiveRun:
    record: Run
    supervisor: Process
    connections: int = 0
    allowance: Allowance = field(default_factory=Allowance)
    turn: trio.Lock = field(default_factory=trio.Lock)
    #: Held while a worker process is at work for the run.
    working: trio.Lock = field(default_factory=trio.Lock)
    git: trio.Semaphore = field(default_factory=lambda: trio.Semaphore(GIT_CONNECTIONS_PER_RUN))
    dismiss_waiter: Callable[[], None] | None = None
    #: Whether an interactive harness has been told what its role holds.
    briefed: bool = False
    activity: Activity = field(default_factory=Activity)

    @property
    def start_time(self) -> int:
        return self.record.start_time
