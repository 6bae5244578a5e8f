"""Asks git about a run's repository, which the daemon does not trust."""

from contextlib import suppress
from pathlib import Path

import trio

from mosaic_broker.host import children, plain_git

_DEADLINE_SECONDS = 3
_OUTPUT_BYTES = 32 * 1024 * 1024
_AT_ONCE = trio.Semaphore(8)


async def query(folder: str | Path, *arguments: str, home: Path | None = None) -> str | None:
    """What git prints, or None if it fails, is slow or says too much.

    `home` is where the run's own global settings are.
    """
    env = plain_git.environment() | {"GIT_ALLOW_PROTOCOL": "none", "GIT_CONFIG_NOSYSTEM": "0"}
    if home:
        env["HOME"] = str(home)
    with trio.move_on_after(_DEADLINE_SECONDS):
        async with _AT_ONCE:
            with suppress(OSError, ValueError):
                command = ["git", "--no-pager", "-C", str(folder), *arguments]
                ran = await children.run(command, env, limit=_OUTPUT_BYTES)
                return ran.out.decode(errors="replace").rstrip("\n") if ran.status == 0 else None
    return None


async def head(folder: str) -> str | None:
    return await query(folder, "rev-parse", "--verify", "--quiet", "HEAD")
