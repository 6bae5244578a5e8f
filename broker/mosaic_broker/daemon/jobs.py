"""A worker process: takes pickled jobs from the daemon, and answers each with a frame."""

import inspect
import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import trio

from mosaic_broker.gating.verdicts import Finding, Surroundings
from mosaic_broker.storage import stores
from mosaic_broker.storage.writer import as_refusal
from mosaic_schema.wire import frame

T = TypeVar("T")


def on_snapshot(
    paths: tuple[Path, Path], job: Callable[..., T], arguments: tuple[object, ...]
) -> T:
    with stores.snapshot(*paths) as (ledger, _):
        return job(ledger, *arguments)


async def classify(command: str, where: Surroundings) -> list[Finding]:
    """By this name the daemon can ask for it without loading the parser itself."""
    from mosaic_broker.gating.classify import classify

    return await classify(command, where)


def _answer(job: Callable[..., Any], arguments: tuple[object, ...]) -> dict[str, Any]:
    try:
        is_async = inspect.iscoroutinefunction(job)
        return {"parameters": trio.run(job, *arguments) if is_async else job(*arguments)}
    except Exception as error:
        refusal = as_refusal(error)
        return {
            "error": refusal.name,
            "parameters": {"message": refusal.message, **refusal.details},
        }


def _serve() -> None:
    os.nice(10)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # It ends with the daemon's end of the pipe.
    answer: dict[str, Any] = {}
    with suppress(EOFError, BrokenPipeError), open(1, "wb") as out:
        while True:
            out.write(frame(answer))
            out.flush()
            answer = _answer(*pickle.load(sys.stdin.buffer))


if __name__ == "__main__":
    _serve()
