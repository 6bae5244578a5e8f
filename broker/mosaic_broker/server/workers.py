"""Processes that do a run's costly work. A crash or a slow job there costs one call.

This module is both ends. The daemon's `Workers` starts it as a program, sends it pickled jobs, and
reads a frame of JSON for each.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import trio

from mosaic_broker.host import processes
from mosaic_broker.storage import stores
from mosaic_broker.storage.writer import as_refusal
from mosaic_schema import errors, limits
from mosaic_schema.framing import Frames
from mosaic_schema.wire import Answer, frame

T = TypeVar("T")

_MOST_BUSY, _MOST_IDLE = 8, 2
_START_SECONDS = 30


class Workers:
    """One starts when it is first needed, and ends when the daemon closes its stdin."""

    def __init__(self) -> None:
        self._idle: list[trio.Process] = []
        self._room = trio.Semaphore(_MOST_BUSY)

    async def run(
        self, job: Callable[..., Any], arguments: tuple[object, ...], gives: type[T]
    ) -> T:
        """Raises what the job refused with, or `TooCostly` if it was too slow or crashed."""
        async with self._room:
            worker, answer = await self._worker(), None
            try:
                with trio.move_on_after(limits.WORK_SECONDS):
                    answer = await _exchange(worker, pickle.dumps((job, arguments)))
            finally:
                if answer and len(self._idle) < _MOST_IDLE:
                    self._idle.append(worker)
                else:
                    await _end(worker)
        if not answer:
            raise errors.TooCostly(
                f"That could not be worked out in {limits.WORK_SECONDS} seconds. Ask for less at "
                "once, or in a simpler form."
            )
        if answer.error:
            raise errors.from_wire(answer.error, msgspec.json.decode(answer.parameters))
        return msgspec.json.decode(answer.parameters, type=gives)

    async def _worker(self) -> trio.Process:
        while self._idle:
            if (worker := self._idle.pop()).poll() is None:
                return worker
            await _end(worker)
        worker = await trio.lowlevel.open_process(
            processes.module_command(__name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        with trio.move_on_after(_START_SECONDS):  # Its start does not count against the job.
            await _exchange(worker, b"")
        return worker


async def _exchange(worker: trio.Process, order: bytes) -> Answer | None:
    """None if it has died. It reads agents' text, so what it answers is decoded as data only."""
    assert worker.stdio
    frames = Frames(limits.REPLY_BYTES)
    with suppress(trio.BrokenResourceError):
        await worker.stdio.send_all(order)
        async for data in worker.stdio:
            frames.feed(bytes(data))
            if (answer := frames.pop()) is not None:
                return msgspec.json.decode(answer, type=Answer)
    return None


async def _end(worker: trio.Process) -> None:
    worker.kill()
    with trio.CancelScope(shield=True):
        await worker.wait()
        if worker.stdio:
            await worker.stdio.aclose()


def on_snapshot(
    paths: tuple[Path, Path], job: Callable[..., T], arguments: tuple[object, ...]
) -> T:
    with stores.snapshot(*paths) as (ledger, _):
        return job(ledger, *arguments)


def _answer(job: Callable[..., Any], arguments: tuple[object, ...]) -> dict[str, Any]:
    try:
        return {"parameters": job(*arguments)}
    except Exception as error:
        refusal = as_refusal(error)
        return {
            "error": refusal.name,
            "parameters": {"message": refusal.message, **refusal.details},
        }


def _serve() -> None:
    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It ends with the daemon's end of the pipe.
    answer: dict[str, Any] = {}  # The first, empty frame says that it has started.
    with suppress(EOFError, BrokenPipeError), open(1, "wb") as out:
        while True:
            out.write(frame(answer))
            out.flush()
            answer = _answer(*pickle.load(sys.stdin.buffer))


if __name__ == "__main__":
    _serve()
