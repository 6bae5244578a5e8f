"""Waits for whichever of several things happens first, or for a lock that processes share."""

import fcntl
import math
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from mosaic_broker.host.places import private_folder

_LOCK_PAUSE = 0.02


async def first_of(*events: trio.Event, seconds: float | None = None) -> None:
    async def wait(event: trio.Event) -> None:
        await event.wait()
        nursery.cancel_scope.cancel()

    with trio.move_on_after(math.inf if seconds is None else max(seconds, 0)):
        async with trio.open_nursery() as nursery:
            for event in events:
                nursery.start_soon(wait, event)


def run_in_thread(work: Callable[[], Awaitable[None]]) -> None:
    """`trio.run` for a program that handles its own signals. An interrupt cancels the work."""
    stopped, stop = socket.socketpair()

    async def cancel_when_stopped(scope: trio.CancelScope) -> None:
        await trio.lowlevel.wait_readable(stopped)
        scope.cancel()

    async def main() -> None:
        with trio.CancelScope() as scope:
            trio.lowlevel.spawn_system_task(cancel_when_stopped, scope)
            await work()

    with stopped, ThreadPoolExecutor(1) as pool, stop:
        pool.submit(trio.run, main).result()


@asynccontextmanager
async def locked(file: Path) -> AsyncIterator[None]:
    """The kernel frees it when its holder dies."""
    lock = os.open(private_folder(file.parent) / file.name, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while not _take(lock):  # noqa: ASYNC110
            await trio.sleep(_LOCK_PAUSE)
        yield
    finally:
        os.close(lock)


def _take(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
