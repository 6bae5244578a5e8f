"""Makes tables append-only, and notices when a database is no longer as we built it."""

import hashlib
from functools import cache
from pathlib import Path

import apsw

from mosaic_schema.errors import StoreRefused

FORMAT = 1
RESTORE = "Keep the file as evidence, run `busctl verify`, and restore a backup."

_UNIQUE = ("seq", "sequence", "id", "event_id")

Schema = dict[tuple[str, str], str]


def script(name: str) -> str:
    return (Path(__file__).parent / name).read_text()


def columns(db: apsw.Connection, table: str) -> list[str]:
    return [str(name) for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))]


def build(db: apsw.Connection, name: str) -> None:
    """Runs the schema file, then guards each table in it."""
    db.execute(script(name))
    for table in tables(db, name):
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
    db.pragma("user_version", FORMAT)


def tables(db: apsw.Connection, name: str) -> list[str]:
    """The tables of `db` that the schema file declares."""
    text = script(name)
    return [table for kind, table in schema(db) if kind == "table" and f" {table} (\n" in text]


def schema(db: apsw.Connection) -> Schema:
    query = "SELECT type, name, sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'"
    return {(str(kind), str(name)): str(sql) for kind, name, sql in db.execute(query)}


@cache
def expected(name: str) -> Schema:
    db = apsw.Connection(":memory:")
    build(db, name)
    return schema(db)


def trigger_digest(name: str) -> str:
    triggers = sorted(sql for (kind, _), sql in expected(name).items() if kind == "trigger")
    return hashlib.sha256("\n".join(triggers).encode()).hexdigest()


def check_format(db: apsw.Connection) -> None:
    found = db.pragma("user_version")
    if found > FORMAT:
        raise StoreRefused(
            f"{db.filename} has format {found}, and this version reads format {FORMAT}. "
            "It was left untouched. Upgrade Mosaic Bus."
        )
    if found != FORMAT:
        raise StoreRefused(f"{db.filename} is some other database. Move it away.")


def check_schema(db: apsw.Connection, found: Schema, wanted: Schema) -> None:
    for key in sorted(found.keys() | wanted.keys()):
        if found.get(key) != wanted.get(key):
            how = "is missing" if key not in found else "was changed"
            how = "does not belong" if key not in wanted else how
            raise StoreRefused(f"In {db.filename}, the {key[0]} {key[1]} {how}. {RESTORE}")
