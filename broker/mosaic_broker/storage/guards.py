"""Makes tables append-only, and notices when a database is no longer as we built it."""

import hashlib
import re

import apsw

from mosaic_schema.errors import StoreRefused

RESTORE = "Keep the file as evidence, run `busctl verify`, and restore a backup."

_UNIQUE = ("seq", "sequence", "id", "event_id", "invitation", "nonce")
# A string, a quoted name, a comment, a word, or any other sign.
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?(?:\*/|\Z)|\w+|\S""", re.DOTALL)

Schema = dict[tuple[str, str], str]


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
            how = "is missing" if key not in found else "was changed"
            how = "does not belong" if key not in wanted else how
            raise StoreRefused(f"In {db.filename}, the {key[0]} {key[1]} {how}. {RESTORE}")


def _bare(sql: str) -> str:
    return " ".join(token for token in _TOKEN.findall(sql) if not token.startswith(("--", "/*")))
