"""bus.sqlite: opens it, and appends chained rows to it."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import apsw

from mosaic_broker.storage import database, guards
from mosaic_broker.storage.chain import Head, link
from mosaic_broker.storage.store import Store

SCHEMA = "bus.sql"


class Ledger(Store):
    def __init__(self, db: apsw.Connection, clock: Callable[[], float] = time.time) -> None:
        super().__init__(db, clock)
        self.tables = guards.tables(db, SCHEMA)
        self._shapes: dict[str, tuple[dict[str, Any], str]] = {}
        ends = (
            self.row(f"SELECT seq, hash FROM {t} ORDER BY seq DESC LIMIT 1") for t in self.tables
        )
        self.head = max((Head(*end) for end in ends if end), default=Head())

    @classmethod
    def open(
        cls, path: Path, clock: Callable[[], float] = time.time, vfs: str | None = None
    ) -> Self:
        """For the daemon. Creates the file, or refuses one that is not exactly as we left it."""
        with database.opening(path):
            db = database.connect(path, writable=True, vfs=vfs)
            try:
                if guards.schema(db):
                    check(db)
                    database.make_durable(db)
                    return cls(db, clock)
                database.make_durable(db)
                with db:
                    guards.build(db, SCHEMA)
                    ledger = cls(db, clock)
                    for key, value in _marks().items():
                        ledger.append("meta", key=key, value=value)
                return ledger
            except BaseException:
                db.close()
                raise

    def append(self, table: str, **fields: str | int | None) -> int:
        """Adds a row to the chain and returns its `seq`. Columns that are left out are NULL."""
        blank, insert = self._shapes.get(table) or self._shape(table)
        seq = self.head.seq + 1
        values = [seq, self.now, *(blank | fields).values()]
        hash = link(self.head.hash, table, values)
        self._cursor.execute(insert, (*values, hash))
        self.head = Head(seq, hash)
        return seq

    def recall(self, key: str) -> Any:
        return self.value(RECALL, (key,))

    def hash_at(self, seq: int) -> bytes | None:
        found = (self.value(f"SELECT hash FROM {t} WHERE seq = ?", (seq,)) for t in self.tables)
        return next(filter(None, found), None)

    def _shape(self, table: str) -> tuple[dict[str, Any], str]:
        columns = guards.columns(self.db, table)
        insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})"
        self._shapes[table] = dict.fromkeys(columns[2:-1]), insert  # Not seq, at and hash.
        return self._shapes[table]


RECALL = "SELECT value FROM meta WHERE key = ? ORDER BY seq DESC LIMIT 1"


def check(db: apsw.Connection) -> None:
    guards.check_format(db)
    guards.check_schema(db, guards.schema(db), guards.expected(SCHEMA))
    found = {("meta row", key): db.execute(RECALL, (key,)).get for key in _marks()}
    guards.check_schema(db, found, {("meta row", key): value for key, value in _marks().items()})


def _marks() -> dict[str, str]:
    return {"schema_version": str(guards.FORMAT), "trigger_digest": guards.trigger_digest(SCHEMA)}
