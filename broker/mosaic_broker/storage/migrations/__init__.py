"""Each store's format as numbered steps of SQL. A step that was released never changes."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import apsw

from mosaic_broker.storage import database
from mosaic_schema.errors import StoreRefused


class Format:
    """Format N is what the first N steps build. SQLite's `user_version` holds the N of a file."""

    def __init__(self, folder: Path) -> None:
        self.steps = [file.read_text("utf-8") for file in sorted(folder.glob("*.sql"))]
        self.latest = len(self.steps)
        self._models: dict[int, apsw.Connection] = {}

    def number_of(self, db: apsw.Connection) -> int:
        found = int(db.pragma("user_version"))
        if found > self.latest:
            raise StoreRefused(
                f"{db.filename} has format {found}, and this version reads up to format "
                f"{self.latest}. It was left untouched. Upgrade Mosaic Bus."
            )
        if found < 1:
            raise StoreRefused(f"{db.filename} is some other database. Move it away.")
        return found

    def schema(self, number: int) -> database.Schema:
        return database.schema(self._model(number))

    def hashed_columns(self, number: int) -> dict[str, list[str]]:
        """For each table, what the hash of a row covers that was written in this format."""
        model = self._model(number)
        return {table: database.hashed_columns(model, table) for table in database.tables(model)}

    @cached_property
    def views(self) -> dict[str, str]:
        """Each view's query. A file's own views are not checked, and so are never trusted."""
        query = "SELECT name, sql FROM sqlite_master WHERE type = 'view'"
        found = self._model(self.latest).execute(query)
        return {str(name): str(sql).partition(" AS")[2] for name, sql in found}

    def upgrade(self, db: apsw.Connection, start: int, record: Callable[[], object]) -> None:
        """Takes the steps after `start`, and calls `record`, in one transaction."""
        db.pragma("foreign_keys", False)  # Or a table could not be built anew.
        with db:
            self._take_steps(db, start, self.latest)
            record()
        db.pragma("foreign_keys", True)

    def _model(self, number: int) -> apsw.Connection:
        if number not in self._models:
            self._take_steps(model := apsw.Connection(":memory:"), 0, number)
            self._models[number] = model
        return self._models[number]

    def _take_steps(self, db: apsw.Connection, start: int, end: int) -> None:
        db.pragma("legacy_alter_table", True)  # Renaming a table then rewrites nothing else.
        for step in self.steps[start:end]:
            db.execute(step).fetchall()
        # An adopted store may have tables of its author's, which are not ours to guard.
        declared = re.findall(r"CREATE TABLE (?:IF NOT EXISTS )?(\w+)", "".join(self.steps[:end]))
        for table in database.tables(db):
            if table in declared:
                database.make_append_only(db, table)
        db.pragma("user_version", end)


BUS, REPORTS = (Format(Path(__file__).parent / name) for name in ("bus", "reports"))
