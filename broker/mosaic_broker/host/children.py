"""Child processes of the daemon that can neither hold it up nor outlive their task."""

import math
import os
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import IO, Any, NamedTuple

import trio

from mosaic_broker.host.processes import pidfd_open

_GRACE_SECONDS, _DRAIN_SECONDS = 2, 0.5
_ERROR_BYTES = 16 * 1024

#: Is given the output and the end of the errors so far, whenever there is more of either.
Watch = Callable[[bytes, str], None]


class Ran(NamedTuple):
    #: None if it was stopped: for its silence, at its deadline, or for saying too much.
    status: int | None
    #: The start of its output, and the end of its errors.
    out: bytes
    err: str


@asynccontextmanager
async def started(argv: Sequence[str], **options: Any) -> AsyncIterator[subprocess.Popen[bytes]]:
    """If the child still runs when the block is left, its whole process group is ended."""
    # Not trio's own: that spawns in a thread, and bubblewrap would die when the thread retires.
    with subprocess.Popen(argv, start_new_session=True, **options) as child:  # noqa: ASYNC220
        try:
            yield child
        finally:
            for number, seconds in ((signal.SIGTERM, _GRACE_SECONDS), (signal.SIGKILL, math.inf)):
                if child.poll() is None:
                    os.killpg(child.pid, number)
                    with trio.move_on_after(seconds, shield=True):
                        await exited(child)


async def exited(child: subprocess.Popen[bytes]) -> int:
    with open(pidfd_open(child.pid), "rb", 0) as pidfd:  # noqa: ASYNC230
        await trio.lowlevel.wait_readable(pidfd)
    return child.wait()


async def run(
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    input: bytes = b"",
    silence: float = math.inf,
    deadline: float = math.inf,
    limit: int = 64 * 1024 * 1024,
    skip: int = 0,
    umask: int = -1,
    watch: Watch | None = None,
) -> Ran:
    """`silence` is the longest pause in its output, and `deadline` is on trio's clock.

    The first `skip` bytes of its output are dropped.
    """
    out = bytearray()
    err = bytearray()
    status = None
    scope = trio.CancelScope(deadline=min(deadline, trio.current_time() + silence))

    async def collect(pipe: IO[bytes] | None, into: bytearray) -> None:
        assert pipe is not None
        unwanted = skip if into is out else 0
        while len(out) <= limit:
            await trio.lowlevel.wait_readable(pipe)
            if not (data := os.read(pipe.fileno(), 1 << 16)):
                return
            into += data[unwanted:]
            unwanted = max(unwanted - len(data), 0)
            del err[:-_ERROR_BYTES]
            if watch:
                watch(bytes(out), err.decode(errors="replace"))
            if status is None:
                scope.deadline = min(deadline, trio.current_time() + silence)
        scope.cancel()

    with tempfile.TemporaryFile() as given:
        given.write(input)
        given.seek(0)
        pipes = {"stdin": given, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        async with started(argv, env=env, cwd="/", umask=umask, **pipes) as child:
            with scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(collect, child.stdout, out)
                    nursery.start_soon(collect, child.stderr, err)
                    status = await exited(child)
                    # A shared ssh connection may keep the pipes open for good.
                    scope.relative_deadline = _DRAIN_SECONDS
    return Ran(None if len(out) > limit else status, bytes(out), err.decode(errors="replace"))


def captured(argv: Sequence[str], **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs a short command with no input, and keeps what it prints."""
    return subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", **options
    )
