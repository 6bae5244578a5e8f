"""Opens a database file with the settings that both stores need, and guards its schema.

Triggers make each table append-only. Comparing the schema with the one that the migrations build
shows whether somebody has since dropped a trigger or altered a table.
"""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import apsw

from mosaic_broker.host.places import private_folder
from mosaic_schema.errors import StoreRefused, TooCostly

_SIDECARS = ("", "-wal", "-shm", "-journal")
_BUSY_MILLISECONDS = 5000
RESTORE = "Keep the file as evidence, run `busctl verify`, and restore a backup."
#: The names of the columns that are unique in whichever table has them.
_UNIQUE = ("seq", "sequence", "id", "event_id", "invitation", "nonce")
# A string, a quoted name, a comment, a word, or any other sign.
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?(?:\*/|\Z)|\w+|\S""", re.DOTALL)

Schema = dict[tuple[str, str], str]


def refuse_aliases(path: Path) -> None:
    """Refuses a link to the folder, the database or a sidecar: another name may be unguarded."""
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
        raise StoreRefused(f"{path} is damaged ({error}). {RESTORE}") from None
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


def columns(db: apsw.Connection, table: str) -> list[str]:
    return [str(name) for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]


def hashed_columns(db: apsw.Connection, table: str) -> list[str]:
    return [column for column in columns(db, table) if column != "hash"]


def tables(db: apsw.Connection) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    return [str(name) for (name,) in db.execute(query)]


def make_append_only(db: apsw.Connection, table: str) -> None:
    # REPLACE deletes the row it conflicts with, and fires no delete trigger when it does.
    taken = " OR ".join(
        f"EXISTS (SELECT 1 FROM {table} WHERE {column} = NEW.{column})"
        for column in columns(db, table)
        if column in _UNIQUE
    )
    for guard, moment in (
        ("update", f"UPDATE ON {table}"),
        ("delete", f"DELETE ON {table}"),
        ("replace", f"INSERT ON {table} WHEN {taken}"),
    ):
        db.execute(
            f"DROP TRIGGER IF EXISTS {table}_no_{guard};"
            f"CREATE TRIGGER {table}_no_{guard} BEFORE {moment} "
            f"BEGIN SELECT RAISE(ABORT, '{table} is append-only'); END"
        )


def schema(db: apsw.Connection) -> Schema:
    """The tables, indexes and triggers, without their comments and their layout."""
    query = "SELECT type, name, sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'"
    query += " AND type != 'view'"
    return {(str(kind), str(name)): _bare(str(sql)) for kind, name, sql in db.execute(query)}


def trigger_digest(of: Schema) -> str:
    triggers = sorted(sql for (kind, _), sql in of.items() if kind == "trigger")
    return hashlib.sha256("\n".join(triggers).encode()).hexdigest()


def check_schema(db: apsw.Connection, found: Schema, wanted: Schema) -> None:
    for key in sorted(found.keys() | wanted.keys()):
        if found.get(key) != wanted.get(key):
            kind, name = key
            if key not in wanted:
                how = "does not belong"
            else:
                how = "was changed" if key in found else "is missing"
            raise StoreRefused(f"In {db.filename}, the {kind} {name} {how}. {RESTORE}")


def _bare(sql: str) -> str:
    return " ".join(token for token in _TOKEN.findall(sql) if not token.startswith(("--", "/*")))
