"""Ways to wait in trio: for the first of several events, for a blocking call, or for a lock."""

import fcntl
import math
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import trio

from mosaic_broker.host.places import private_folder

T = TypeVar("T")

_LOCK_PAUSE = 0.02


async def first_of(*events: trio.Event, seconds: float | None = None) -> None:
    async def wait(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    with trio.move_on_after(math.inf if seconds is None else max(seconds, 0)):
        async with trio.open_nursery() as nursery:
            for event in events:
                nursery.start_soon(wait, event)


@asynccontextmanager
async def background_tasks() -> AsyncIterator[trio.Nursery]:
    """A nursery whose tasks are cancelled when the block ends. A lone error escapes ungrouped."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        raise group.exceptions[0] from group.exceptions[0].__cause__


async def blocking(call: Callable[..., T], *arguments: object) -> T:
    """Makes a call that may never return. If the task is cancelled, the call is left behind.

    It does not queue for trio's shared threads, which a run's name lookups could use up.
    """
    return await trio.to_thread.run_sync(
        call, *arguments, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
    )


@asynccontextmanager
async def locked(file: Path) -> AsyncIterator[None]:
    """Holds the lock of a file. The kernel frees it if this process dies."""
    lock = os.open(private_folder(file.parent) / file.name, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        await take_lock(lock)
        yield
    finally:
        os.close(lock)


async def take_lock(lock: int) -> None:
    """Polls, because a thread that waits in `flock` could not be cancelled."""
    while not try_lock(lock):  # noqa: ASYNC110
        await trio.sleep(_LOCK_PAUSE)


def try_lock(lock: int) -> bool:
    """Takes the lock of an open file, unless another process has it."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
