"""A worker process: takes pickled jobs from the daemon, and answers each with a frame."""

import os
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from mosaic_broker.storage import stores
from mosaic_broker.storage.writer import as_refusal
from mosaic_schema.wire import frame

T = TypeVar("T")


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
    answer: dict[str, Any] = {}
    with suppress(EOFError, BrokenPipeError), open(1, "wb") as out:
        while True:
            out.write(frame(answer))
            out.flush()
            answer = _answer(*pickle.load(sys.stdin.buffer))


if __name__ == "__main__":
    _serve()
