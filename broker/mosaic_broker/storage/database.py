"""Opens a database file, with the checks and settings that both stores need."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import apsw

from mosaic_broker.host.places import private_folder
from mosaic_broker.storage import guards
from mosaic_schema.errors import StoreRefused, TooCostly

_SIDECARS = ("", "-wal", "-shm", "-journal")
_BUSY_MILLISECONDS = 5000


def refuse_aliases(path: Path) -> None:
    """Refuses a link to the folder, the database or a sidecar: a second name is a second door."""
    for candidate in (path.parent, *(Path(f"{path}{suffix}") for suffix in _SIDECARS)):
        try:
            found = os.lstat(candidate)
        except FileNotFoundError:
            continue
        plain = stat.S_ISREG(found.st_mode) and found.st_nlink == 1
        if not (stat.S_ISDIR(found.st_mode) if candidate == path.parent else plain):
            raise StoreRefused(
                f"{candidate} is a symbolic link, has a second hard link, or is of the wrong "
                "kind. Put the real one there, and remove its other names."
            )


def connect(path: Path, *, writable: bool, vfs: str | None = None) -> apsw.Connection:
    if writable:
        private_folder(path.parent)
    refuse_aliases(path)
    access = apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_CREATE
    flags = apsw.SQLITE_OPEN_URI | (access if writable else apsw.SQLITE_OPEN_READONLY)
    db = apsw.Connection(str(path), flags=flags, vfs=vfs, statementcachesize=200)
    db.set_busy_timeout(_BUSY_MILLISECONDS)
    db.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
    return db


def make_durable(db: apsw.Connection) -> None:
    # For a new file. A commit writes whole pages, and most hold only a few short rows.
    db.pragma("page_size", 2048)
    if db.pragma("journal_mode", "wal") != "wal":
        raise StoreRefused(f"{db.filename} cannot use a write-ahead log. Move it to a local disk.")
    db.execute(
        "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;"
        "PRAGMA journal_size_limit = 16777216"
    )
    db.wal_autocheckpoint(7500)  # Just under that limit. A page that changed often is copied once.
    # A daemon that died between a commit's write and its sync left rows that we can read and a
    # power cut can still take. A retry would get a receipt for them, so they are synced first.
    with suppress(apsw.FullError):  # The log is synced before any page of it is copied.
        copy_log_in(db)


def copy_log_in(db: apsw.Connection) -> None:
    db.execute("PRAGMA main.wal_checkpoint(FULL)").fetchall()


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Turns SQLite's complaints about a file into a refusal."""
    try:
        yield
    except (apsw.CorruptError, apsw.NotADBError, apsw.SQLError, UnicodeError) as error:
        raise StoreRefused(f"{path} is damaged ({error}). {guards.RESTORE}") from None
    except apsw.Error as error:
        raise StoreRefused(
            f"{path} cannot be opened ({error}). Check that it is there and yours, that the disk "
            "has room, and that no other program is writing it."
        ) from None


@contextmanager
def deadline(seconds: float, *connections: apsw.Connection) -> Iterator[None]:
    end = time.monotonic() + seconds
    for db in connections:
        db.set_progress_handler(lambda: time.monotonic() > end, 50_000)
    try:
        yield
    except apsw.InterruptError:
        raise TooCostly(f"The read took over {seconds} seconds. Ask for less.") from None
