"""The one loop that watches every connection, so that sends which arrive together share a sync.

Waking a task would cost more than a send does. So this loop reads all the connections that are
ready, commits their sends in one transaction, and replies. Any other call is left to its
connection's own task.
"""

import os
import select
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import trio

from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Job, Writer

#: A sender that is back within this time is in a burst, and is watched for so long without sleep.
BURST_SECONDS = 0.0003


class Caller(Protocol):
    def hear(self, events: int) -> Job | None:
        """Its connection is ready. It may give a job for the next commit, and raises nothing."""

    def answer(self, job: Job) -> None:
        """That job has its outcome."""


class Poller:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        # Polling the epoll itself would use up the one report of a muted caller's hang-up.
        self._peek = select.poll()
        self._peek.register(self._epoll, select.POLLIN)
        self._callers: dict[int, Caller] = {}
        #: Calls that have been read, and whose tasks have yet to wake.
        self.handed_over = 0

    def more_coming(self) -> object:
        return self.handed_over or self._peek.poll(0)

    @contextmanager
    def listening(self, connection: socket.socket, caller: Caller) -> Iterator[None]:
        descriptor = connection.fileno()
        self._epoll.register(descriptor, select.EPOLLIN)
        self._callers[descriptor] = caller
        try:
            yield
        finally:
            del self._callers[descriptor]
            self._epoll.unregister(descriptor)

    def mute(self, connection: socket.socket, muted: bool) -> None:
        """Of a muted one, only a hang-up is heard: not a pipelined call, nor a half-close."""
        self._epoll.modify(connection, select.EPOLLONESHOT if muted else select.EPOLLIN)

    async def run(self, bus: Writer[Ledger]) -> None:
        in_burst = False
        while True:
            soon = time.monotonic() + BURST_SECONDS
            ready = await self._watch(soon) if in_burst else []
            if not ready:
                await trio.lowlevel.wait_readable(self._epoll.fileno())
                ready = self._epoll.poll(0)
            was_soon = time.monotonic() < soon
            in_burst = self._serve(ready, bus) and was_soon

    async def _watch(self, until: float) -> list[tuple[int, int]]:
        """Going to sleep and being woken would add about a tenth to each send of a burst."""
        await trio.lowlevel.checkpoint()
        while not (ready := self._epoll.poll(0)) and time.monotonic() < until:
            os.sched_yield()  # The sender may be waiting for this processor.
        return ready

    def _serve(self, ready: list[tuple[int, int]], bus: Writer[Ledger]) -> bool:
        """Whether there was a send among them."""
        jobs: dict[int, Job] = {}
        while ready:
            for descriptor, events in ready:
                if job := self._callers[descriptor].hear(events):
                    jobs[descriptor] = job
            if len(jobs) < 2:  # Only in a crowd are more likely to have come meanwhile.
                break
            ready = [each for each in self._epoll.poll(0) if each[0] not in jobs]
        if jobs:
            bus.commit(list(jobs.values()))
            for descriptor, job in jobs.items():
                self._callers[descriptor].answer(job)
        return bool(jobs)
