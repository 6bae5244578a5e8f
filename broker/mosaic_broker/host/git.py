"""Asks git about a run's repository, which the daemon does not trust."""

import os
import subprocess
from pathlib import Path

import trio

_DEADLINE_SECONDS = 3
_OUTPUT_BYTES = 32 * 1024 * 1024
_AT_ONCE = trio.Semaphore(8)

# Only plumbing that reads refs and settings is ever run. These stop the two ways in which even
# that could start a program of the repository's choosing: a monitor, and a lazy fetch.
_INERT = ("--no-pager", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}


async def query(folder: str | Path, *arguments: str, home: Path | None = None) -> str | None:
    """What git prints, or None if it fails, is slow or says too much.

    `home` is where the run's own global settings are.
    """
    env = _ENVIRONMENT | {"PATH": os.environ.get("PATH", os.defpath)}
    if home:
        env["HOME"] = str(home)
    with trio.move_on_after(_DEADLINE_SECONDS):
        async with _AT_ONCE:
            try:
                return await _run(["git", *_INERT, "-C", str(folder), *arguments], env)
            except (OSError, ValueError):
                return None
    return None


async def head(folder: str) -> str | None:
    return await query(folder, "rev-parse", "--verify", "--quiet", "HEAD")


async def _run(command: list[str], env: dict[str, str]) -> str | None:
    process = await trio.lowlevel.open_process(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    assert process.stdout is not None
    output = bytearray()
    try:
        async with process.stdout:
            async for data in process.stdout:
                output += data
                if len(output) > _OUTPUT_BYTES:
                    return None
        return output.decode(errors="replace").rstrip("\n") if await process.wait() == 0 else None
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
