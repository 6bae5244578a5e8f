"""Lets git itself serve the mirror to a run, confined, and hands each push's refs to the gate.

Content of Git LFS travels beside git's protocol. `mosaic_client/git_lfs.py` is the other end.
"""

import os
import shutil
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from mosaic_broker.git.mirror import KEPT, Mirror
from mosaic_broker.git.pushes import Update
from mosaic_broker.host import children, files
from mosaic_broker.launcher.sandbox import Sandbox
from mosaic_broker.launcher.toolchains import Toolchains
from mosaic_broker.repositories.git import environment
from mosaic_broker.repositories.large_files import CHUNK_BYTES, Pointer, Store
from mosaic_schema.errors import DiskFull, LargeFilesRefused
from mosaic_schema.inert import one_line

#: Is given a push's refs and whether it is atomic. Returns the reason for each that did not move.
Judge = Callable[[list[Update], bool], Awaitable[dict[str, str]]]

#: Git asks this hook in place of moving any ref. It joins git to the daemon, on descriptor 3.
_HOOK = b"#!/bin/sh\nexec 4<&0\ncat <&4 >&3 2>&- &\nexec cat <&3\n"
_SETTINGS = (
    ("transfer.hideRefs", KEPT),
    ("uploadpack.allowFilter", "true"),
    ("uploadpack.allowAnySHA1InWant", "true"),
    ("receive.procReceiveRefs", "refs"),
    ("receive.fsckObjects", "true"),
    ("receive.autogc", "false"),
    ("core.fsync", "committed"),
)
_LONGEST_SECONDS = 3600
_PACKETS = 100_000


def command(mirror: Mirror, service: str, bwrap: str | None, hidden: list[Path]) -> list[str]:
    """In the sandbox, only a push may write, and only objects."""
    hook = mirror.path / "hooks" / "proc-receive"
    if not hook.exists() or hook.read_bytes() != _HOOK:
        files.replace(hook, _HOOK, mode=0o700)
    # A shell can name only the first ten descriptors, so the gate's comes in as stderr.
    argv = ["sh", "-c", 'exec "$@" 3>&2 2>/dev/null', "-", "git", service, str(mirror.path)]
    if not bwrap:
        return argv
    sandbox, tools = Sandbox(hidden, [Path.home()]), Toolchains()
    for name in ("sh", "cat", "git"):
        tools.add_program(Path(shutil.which(name) or name).absolute())
    tools.show_in(sandbox)
    sandbox.mount(mirror.path, writable=False)
    sandbox.mount(mirror.path / "objects", writable=service == "receive-pack")
    return [bwrap, *sandbox.arguments(Path("/"), network=False), "--", *argv]


async def serve(
    mirror: Mirror, argv: list[str], connection: socket.socket, megabytes: int, judge: Judge
) -> None:
    """Git reads and writes the run's connection itself, so no pack passes through the daemon."""
    env = environment(
        *_SETTINGS,
        ("core.hooksPath", str(mirror.path / "hooks")),
        ("receive.maxInputSize", str(megabytes * 10**6)),
    )
    connection.setblocking(True)
    ours, theirs = socket.socketpair()
    streams = {"stdin": connection, "stdout": connection, "stderr": theirs}
    with ours, theirs, trio.move_on_after(_LONGEST_SECONDS):
        async with children.started(argv, env=env, cwd="/", **streams) as git:
            theirs.close()
            with suppress(EOFError, ValueError, trio.BrokenResourceError):  # No push came.
                async with trio.SocketStream(trio.socket.from_stdlib_socket(ours)) as hook:
                    await _answer(hook, judge)
            await children.exited(git)


@asynccontextmanager
async def content_channel(connection: socket.socket) -> AsyncIterator[trio.SocketStream]:
    """Hands the run's remote helper a second socket, on which `receive_content` asks."""
    ours, theirs = socket.socketpair()
    async with trio.SocketStream(trio.socket.from_stdlib_socket(ours)) as channel:
        with theirs:
            socket.send_fds(connection, [b"\n"], [theirs.fileno()])
        yield channel


async def receive_content(channel: trio.SocketStream, store: Store, pointer: Pointer) -> None:
    """Stores it, if the run has it."""
    try:
        await channel.send_all(f"{pointer.oid} {pointer.size}\n".encode())
        if await channel.receive_some(1) == b"+":
            if not await store.add(pointer, channel.receive_some):
                raise LargeFilesRefused(
                    f"The Git LFS content of {pointer.path} does not have the hash that its "
                    "pointer names. Run `git lfs fsck`, add the file again, and push."
                )
    except (trio.BrokenResourceError, trio.ClosedResourceError):
        raise LargeFilesRefused("The content of Git LFS was cut short. Push again.") from None
    except DiskFull:
        await channel.aclose()  # The rest of this content would be taken for the next answer.
        raise


async def send_content(connection: socket.socket, store: Store, pointer: Pointer) -> None:
    with trio.move_on_after(_LONGEST_SECONDS), suppress(trio.BrokenResourceError):
        async with (
            trio.SocketStream(trio.socket.from_stdlib_socket(connection.dup())) as stream,
            await trio.open_file(store.path / pointer.place, "rb") as content,
        ):
            while data := await content.read(CHUNK_BYTES):
                await stream.send_all(data)


async def _answer(hook: trio.SocketStream, judge: Judge) -> None:
    """The protocol is in githooks(5), under proc-receive."""
    greeting = await _read(hook)
    await _write(hook, ["version=1\0"])
    updates = [
        Update(ref, old if old.strip("0") else None, new if new.strip("0") else None)
        for old, new, ref in (line.split(" ", 2) for line in await _read(hook))
    ]
    refused = await judge(updates, "atomic" in "".join(greeting))
    answers = [
        f"ng {each.ref} {one_line(refused[each.ref], 2000)}"
        if each.ref in refused
        else f"ok {each.ref}"
        for each in updates
    ]
    await _write(hook, answers)


async def _read(stream: trio.SocketStream) -> list[str]:
    """The packets up to the next flush."""

    async def exactly(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := await stream.receive_some(size - len(data))):
                raise EOFError
            data += more
        return data

    lines: list[str] = []
    while size := int(await exactly(4), 16):
        if len(lines) > _PACKETS:
            raise EOFError
        lines.append(os.fsdecode(await exactly(size - 4)).removesuffix("\n"))
    return lines


async def _write(stream: trio.SocketStream, lines: list[str]) -> None:
    packets = (b"%04x%s" % (len(data) + 4, data) for data in map(os.fsencode, lines))
    await stream.send_all(b"".join(packets) + b"0000")
