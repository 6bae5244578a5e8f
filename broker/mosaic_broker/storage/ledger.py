"""bus.sqlite: opens it, upgrades it, and appends chained rows to it.

All its tables share one sequence and one hash chain, so the record has a single order. A rule gets
the `Ledger` as `tx`, inside a transaction that the writer has begun.
"""

import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Self

import apsw

from mosaic_broker.storage import database, migrations
from mosaic_broker.storage.migrations import left_work
from mosaic_broker.storage.store import Head, Store, epoch, link, timestamp

RECALL = "SELECT value FROM meta WHERE key = ? ORDER BY seq DESC LIMIT 1"
#: The key in `meta` that gives the format of its own row, and of each row after it.
FORMAT = "schema_version"
#: The key in `meta` of each start on a restored backup.
RESTORED = "restored"
_CLOCK = "clock_went_back"
_JITTER_SECONDS = 1
# Format 1 took its digest over the triggers' layout too.
_FIRST_DIGEST = "9761f07fc65a49a469b4140362bf529ad83b8624796b6b04fe2310e5b45dab29"

Field = str | float | None


class Ledger(Store):
    def __init__(self, db: apsw.Connection, clock: Callable[[], float] = time.time) -> None:
        super().__init__(db, clock)
        self.tables = database.tables(db)
        self._shapes: dict[str, tuple[dict[str, Any], str]] = {}
        self._remembered: dict[str, dict[Hashable, Any]] = {}
        last = "SELECT seq, hash, at FROM {} ORDER BY seq DESC LIMIT 1"
        ends = filter(None, (self.row(last.format(table)) for table in self.tables))
        seq, hash, at = max(ends, default=(0, self.head.hash, self.now))
        self.head = Head(seq, hash)
        #: Each time that the clock went back: the last row before, and the time that it had shown.
        self._peaks: list[tuple[int, str]] = self.rows(
            "SELECT seq - 1, value FROM meta WHERE key = ?", (_CLOCK,)
        )
        self.time = epoch(at)
        self.begin_turn()

    @classmethod
    def open(
        cls,
        path: Path,
        clock: Callable[[], float] = time.time,
        vfs: str | None = None,
        before_upgrade: Callable[[str], object] = lambda _: None,
    ) -> Self:
        """For the daemon. Creates or upgrades the file, or refuses one that is not as we left it.

        `before_upgrade` is given a name for the state that the upgrade ends.
        """
        with database.opening(path):
            db = database.connect(path, writable=True, vfs=vfs)
            try:
                found = check(db) if database.schema(db) else 0
                database.make_durable(db)
                if found < migrations.BUS.latest:
                    if found:
                        before_upgrade(f"bus-format-{found}-row-{cls(db).head.seq}")
                    migrations.BUS.upgrade(db, found, lambda: cls(db, clock)._upgraded(found))
                return cls(db, clock)
            except BaseException:
                db.close()
                raise

    def append(self, table: str, **fields: Field) -> int:
        """Adds a row to the chain and returns its `seq`. Columns that are left out are NULL."""
        blank, _ = self._shapes.get(table) or self._shape(table)
        return self.append_row(table, *(blank | fields).values())

    def append_row(self, table: str, *fields: Field) -> int:
        """Faster, for a caller that gives every column after `seq` and `at`, in their order."""
        if self._peaks and self._peaks[-1][0] == self.head.seq and table != "meta":
            self.append("meta", key=_CLOCK, value=self.latest_since(self.head.seq))
        _, insert = self._shapes.get(table) or self._shape(table)
        seq = self.head.seq + 1
        values: list[Field | bytes] = [seq, self.now, *fields]
        hash = link(self.head.hash, table, values)
        values.append(hash)
        self._cursor.execute(insert, values)
        self.head = Head(seq, hash)
        if table in self._remembered:
            del self._remembered[table]
        return seq

    def remembered(self, table: str, sql: str, bindings: tuple[Hashable, ...]) -> Any:
        """Like `value`, for a hot query on one table. It runs again after each new row."""
        try:
            return self._remembered[table][sql, bindings]
        except KeyError:
            found = self.value(sql, bindings)
            self._remembered.setdefault(table, {})[sql, bindings] = found
            return found

    def rewind(self, head: Head) -> None:
        super().rewind(head)
        self._remembered.clear()

    def begin_turn(self) -> None:
        before = self.time
        super().begin_turn()
        if self.time < before - _JITTER_SECONDS:
            self._peaks.append((self.head.seq, timestamp(before)))

    def latest_since(self, seq: int) -> str:
        """The latest time that the clock has shown since that row. What has lapsed stays so."""
        return max([self.now, *(at for last, at in self._peaks if last >= seq)])

    def recall(self, key: str) -> Any:
        return self.value(RECALL, (key,))

    def hash_at(self, seq: int) -> bytes | None:
        found = (self.value(f"SELECT hash FROM {t} WHERE seq = ?", (seq,)) for t in self.tables)
        return next(filter(None, found), None)

    def _upgraded(self, format: int) -> None:
        for key, value in _marks(migrations.BUS.latest).items():
            self.append("meta", key=key, value=value)
        left_work.schedule(self, format)

    def _shape(self, table: str) -> tuple[dict[str, Any], str]:
        columns = database.hashed_columns(self.db, table)
        names = ", ".join(f'"{column}"' for column in columns)
        insert = f"INSERT INTO {table} ({names}, hash) VALUES ({'?, ' * len(columns)}?)"
        self._shapes[table] = dict.fromkeys(columns[2:]), insert  # Not seq and at.
        return self._shapes[table]


def check(db: apsw.Connection) -> int:
    """Refuses a file whose schema is not the one that its format has. Returns that format."""
    number = migrations.BUS.number_of(db)
    database.check_schema(db, database.schema(db), migrations.BUS.schema(number))
    wanted = {("meta row", key): value for key, value in _marks(number).items()}
    database.check_schema(db, {key: db.execute(RECALL, key[1:]).get for key in wanted}, wanted)
    return number


def _marks(number: int) -> dict[str, str]:
    digest = database.trigger_digest(migrations.BUS.schema(number)) if number > 1 else _FIRST_DIGEST
    return {FORMAT: str(number), "trigger_digest": digest}
