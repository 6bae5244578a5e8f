"""Reads and writes files, also in a folder where a run may have left anything.

A run can put a link or a pipe where the bus expects a file or a folder. The functions with `below`
in their names follow no link beneath their `top`. A file is replaced whole or not at all.
"""

import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path, PurePath
from typing import TypeVar

import msgspec

from mosaic_broker.host.places import private_folder

T = TypeVar("T")

#: How a program says that the disk is full.
FULL_DISK = "No space left|Out of diskspace|quota exceeded|disk is full"
_LONGEST_BYTES = 4 * 1024 * 1024


def replace(path: Path, content: bytes, *, mode: int = 0o600, sync: bool = False) -> None:
    """Writes a hidden draft and renames it. A link at `path` is replaced, and not followed."""
    descriptor, draft = tempfile.mkstemp(prefix=".", dir=private_folder(path.parent))
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            if sync:
                os.fsync(descriptor)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def sync(path: Path) -> None:
    """A file's content, or a folder's entries."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def as_json(value: object) -> bytes:
    """Unlike msgspec's own JSON, this can hold a path or a variable that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(value)).encode()


def read_json(path: Path, kind: type[T]) -> T | None:
    """What `as_json` wrote. None if the file is missing or damaged."""
    with suppress(OSError, ValueError, msgspec.ValidationError):
        return msgspec.convert(json.loads(path.read_bytes()), kind)
    return None


@contextmanager
def below(top: Path, name: str | PurePath, *, make: bool = False) -> Iterator[Path]:
    """A path to `top/name` whose folders are held open, so that none can be a link or become one.

    With `make`, the missing folders are made. Raises OSError where one is a link or a file.
    """
    *folders, last = PurePath(name).parts
    held = os.open(top, os.O_PATH | os.O_DIRECTORY)
    try:
        for folder in folders:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(folder, dir_fd=held)
            inner = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=held)
            os.close(held)
            held = inner
        yield Path(f"/proc/self/fd/{held}", last)
    finally:
        os.close(held)


def open_below(top: Path, name: str | PurePath) -> BufferedReader:
    """For reading. Raises OSError if it is a link, or no plain and readable file."""
    with below(top, name) as path:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(f"{name} is no plain file")
    return open(descriptor, "rb")


def read_below(top: Path, name: str | PurePath) -> bytes | None:
    """Empty if there is no such file. None if it is too long, or `open_below` refuses it."""
    try:
        with open_below(top, name) as file:
            fits = os.fstat(file.fileno()).st_size <= _LONGEST_BYTES
            return file.read(_LONGEST_BYTES) if fits else None
    except FileNotFoundError:
        return b""
    except OSError:
        return None


def write_below(top: Path, name: str | PurePath, content: bytes, *, mode: int = 0o600) -> None:
    """Leaves a file that has this content as it is. Raises OSError as `below` does."""
    if read_below(top, name) != content:
        with below(top, name, make=True) as path:
            replace(path, content, mode=mode)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


@contextmanager
def draft_folder(target: Path) -> Iterator[Path]:
    """A hidden folder beside `target`, to be filled and renamed. Otherwise it is removed."""
    draft = tempfile.mkdtemp(prefix=".cloning-", dir=private_folder(target.parent))
    try:
        yield Path(draft).resolve()
    finally:
        shutil.rmtree(draft, ignore_errors=True)
