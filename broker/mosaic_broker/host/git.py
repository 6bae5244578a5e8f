"""Asks git about a run's repository, which the daemon does not trust."""

from contextlib import suppress
from pathlib import Path

import trio

from mosaic_broker.host import children, files, plain_git
from mosaic_broker.host.remotes import HEADS

_DEADLINE_SECONDS = 3
_OUTPUT_BYTES = 32 * 1024 * 1024
_AT_ONCE = trio.Semaphore(8)


async def query(folder: str | Path, *arguments: str, input: bytes = b"") -> str | None:
    """What git prints, or None if it fails, is slow or says too much."""
    env = plain_git.environment() | {"GIT_ALLOW_PROTOCOL": "none", "GIT_CONFIG_NOSYSTEM": "0"}
    with trio.move_on_after(_DEADLINE_SECONDS):
        async with _AT_ONCE:
            with suppress(OSError, ValueError):
                command = ["git", "--no-pager", "-C", str(folder), *arguments]
                ran = await children.run(command, env, input=input, limit=_OUTPUT_BYTES)
                return ran.out.decode(errors="replace").rstrip("\n") if ran.status == 0 else None
    return None


async def head(folder: str) -> str | None:
    return await query(folder, "rev-parse", "--verify", "--quiet", "HEAD")


async def branch(folder: str) -> str | None:
    name = await query(folder, "symbolic-ref", "--quiet", "HEAD")
    return name and name.removeprefix(HEADS)


async def settings(top: Path) -> list[tuple[str, str]]:
    """A clone's own. No link or include is followed, since it could lead out of the sandbox."""
    text = await trio.to_thread.run_sync(files.read_below, top, ".git/config")
    asked = ("config", "--file", "-", "--no-includes", "--list", "-z")
    listed = await query("/", *asked, input=text or b"")
    return [entry.partition("\n")[::2] for entry in (listed or "").split("\0") if entry]
