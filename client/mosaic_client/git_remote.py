"""`git-remote-mosaic`: git's remote helper, which joins it to the bus's mirror of the project.

It starts for every fetch and push, so it loads only what `relay` does.
"""

import _socket
import os
import sys
import threading
from contextlib import suppress

from mosaic_client import relay
from mosaic_schema.errors import Refusal, Usage
from mosaic_schema.inert import inert

ADDRESS = "mosaic::origin"

_RECONNECT_SECONDS = 10
_TOO_LARGE = b"pack exceeds maximum allowed size"
_CORRUPT = (b"unpack index-pack abnormal exit", b"unpack unpack-objects abnormal exit")


def run(arguments: list[str]) -> int:
    try:
        if f"mosaic::{''.join(arguments[1:])}".removesuffix("/") != ADDRESS:
            raise Usage("The bus carries git for the project's own remote alone. Use `origin`.")
        # Git waits for each answer, so no line is read together with what follows it.
        while (line := os.read(0, 4096).strip()) == b"capabilities":
            os.write(1, b"connect\n\n")
        if line:
            _connect(line)
    except Refusal as refusal:
        _say(refusal.message)
        return refusal.exit_status
    except OSError:
        _say("The connection to the bus was lost. Run the command again.")
        return 1
    return 0


def _connect(line: bytes) -> None:
    if line not in (b"connect git-upload-pack", b"connect git-receive-pack"):
        raise Usage("The bus carries fetches and pushes alone. Fetch, then work locally.")
    is_push = line == b"connect git-receive-pack"
    service = "receive-pack" if is_push else "upload-pack"
    connection, limit = relay.upgrade("ConnectGit", {"service": service}, _RECONNECT_SECONDS)
    if is_push:  # One byte comes first, with the socket on which the gate asks for large files.
        for _, _, descriptor in connection.recvmsg(1, _socket.CMSG_LEN(4))[1]:
            channel = _socket.socket(fileno=int.from_bytes(descriptor, sys.byteorder))
            threading.Thread(target=_offer_large_files, args=(channel,), daemon=True).start()
    os.write(1, b"\n")
    sender = threading.Thread(target=_send, args=(connection,), daemon=True)
    sender.start()
    said = b""
    with suppress(ConnectionResetError):  # A refused pack is left unread.
        while data := connection.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            said = (said + data)[-4096:]
    if not is_push:
        return
    if _TOO_LARGE in said:
        _say(
            f"A push may have {limit['pushMegabytes']} MB (`limits.pushMegabytes`). Nothing was "
            "pushed. Take the large files out of the commits, or push them a few at a time."
        )
    elif any(words in said for words in _CORRUPT):
        _say("The pack is corrupt, so nothing was pushed. `git fsck` shows what to mend.")
    else:
        return
    os.close(1)
    sender.join()  # Or git would die of a broken pipe before it shows the reason.


def _offer_large_files(channel: _socket.socket) -> None:
    with suppress(OSError):
        if channel.recv(1, _socket.MSG_PEEK):  # The gate asks for some.
            from mosaic_client import git_lfs

            git_lfs.offer(channel.detach())


def _send(connection: _socket.socket) -> None:
    while data := os.read(0, 1 << 16):
        with suppress(OSError):
            connection.sendall(data, _socket.MSG_NOSIGNAL)
    with suppress(OSError):
        connection.shutdown(_socket.SHUT_WR)


def _say(message: str) -> None:
    print(f"mosaic: {inert(message)}", file=sys.stderr)
