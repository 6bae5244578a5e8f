"""A run's side of Git LFS: content goes to the bus during a push, and comes from it on demand.

`offer` runs beside each push, in git's remote helper, so a push needs no hook. The gate asks there
for the content of the pointers that the push brings. `run` is `mosaic git-lfs-transfer`, which
git-lfs starts as its standalone transfer agent when it wants content.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from mosaic_client.blocking import Client
from mosaic_schema.errors import Refusal, Usage
from mosaic_schema.inert import inert

VERB = "git-lfs-transfer"
SETTINGS = Path(__file__).with_suffix(".gitconfig")


def offer(descriptor: int) -> None:
    """Answers each line `OID SIZE` with `+` and that many bytes, or with `-`."""
    channel = socket.socket(fileno=descriptor)
    with suppress(OSError), channel, channel.makefile("r") as requests:
        for line in requests:
            oid, size = line.split()
            path = _store() / "objects" / oid[:2] / oid[2:4] / oid
            if not path.is_file() or path.stat().st_size != int(size):
                channel.sendall(b"-")
                continue
            with path.open("rb") as content:
                channel.sendall(b"+")
                channel.sendfile(content, count=int(size))


def run() -> int:
    """The protocol is in git-lfs's manual, under custom transfers."""
    for line in sys.stdin:
        request = json.loads(line)
        if request["event"] == "terminate":
            break
        print(json.dumps({} if request["event"] == "init" else _transfer(request)), flush=True)
    return 0


def _transfer(request: dict[str, Any]) -> dict[str, Any]:
    reply = {"event": "complete", "oid": request["oid"]}
    try:
        if request["event"] != "download":
            raise Usage("Content reaches the remote with its commits. Use `git push`.")
        return reply | {"path": _download(request["oid"], request["size"])}
    except Refusal as refusal:
        message = refusal.message
    except OSError as error:
        message = f"The content did not arrive whole: {error}. Run `git lfs pull`."
    return reply | {"error": {"code": 1, "message": f"mosaic: {inert(message)}"}}


def _download(oid: str, size: int) -> str:
    """To a file on the disk of the repository's store, where git-lfs checks it and moves it."""
    with Client() as bus:
        bus.read_large_file(oid, size)
        connection = bus.upgraded()
    folder = _store() / "tmp"
    folder.mkdir(parents=True, exist_ok=True)
    descriptor, path = tempfile.mkstemp(dir=folder)
    try:
        with connection, open(descriptor, "wb") as file:
            while data := connection.recv(1 << 20):
                file.write(data)
            if file.tell() != size:
                raise ConnectionError("the connection to the bus was lost")
    except OSError:
        os.unlink(path)
        raise
    return path


@cache
def _store() -> Path:
    repository = Path(_git("rev-parse", "--git-common-dir")).absolute()
    return repository / (_git("config", "lfs.storage") or "lfs")


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    return os.fsdecode(done.stdout).rstrip("\n")
