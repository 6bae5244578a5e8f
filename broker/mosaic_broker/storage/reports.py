"""events.db: opens or adopts it, appends reports to it, and replays them.

Other programs may read and append to its one table, so the hash chain is in a table beside it. A
row of theirs is foreign until the operator adopts it.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import apsw
import msgspec

from mosaic_broker.storage import database, migrations
from mosaic_broker.storage.store import Head, Store, link
from mosaic_schema.errors import StoreRefused
from mosaic_schema.reports import Filed, Receipt

TABLE = "regulatory_events"
_ROUTING = ("timestamp", "kind", "channel", "source", "destination", "subject")
NAMES = ("sequence", "event_id", *_ROUTING, "event_json")
#: The kind of event, in bus.sqlite, that vouches for a foreign row.
ADOPTED = "reports.adopted"
COLUMNS = ", ".join(NAMES)
_ROWS = f"SELECT {COLUMNS} FROM {TABLE}"


class ReportStore(Store):
    @classmethod
    def open(
        cls,
        path: Path,
        *,
        known: bool,
        vfs: str | None = None,
        before_upgrade: Callable[[str], object] = lambda _: None,
    ) -> Self:
        """For the daemon. `known` says that the bus has had this store before.

        A store that is not known is created, or adopted from another implementation. For a known
        one, the same signs mean that somebody removed the file or its guards.
        """
        if known and not path.exists():
            raise StoreRefused(
                f"{path} is missing, and the bus has used it before. Restore it from a backup, "
                "or start once with --adopt-reports to go on with an empty one."
            )
        with database.opening(path):
            store = cls(database.connect(path, writable=True, vfs=vfs))
            try:
                found = database.schema(store.db)
                ours = known or ("table", "regulatory_chain") in found
                if ours:
                    check(store.db)
                elif found:
                    _check_adoptable(store, found)
                database.make_durable(store.db)
                if not ours:
                    migrations.REPORTS.upgrade(store.db, 0, store._chain_all)
                elif (number := migrations.REPORTS.number_of(store.db)) < migrations.REPORTS.latest:
                    before_upgrade(f"reports-format-{number}-row-{store.last().seq}")
                    migrations.REPORTS.upgrade(store.db, number, lambda: None)
                store.head = store.last()
            except BaseException:
                store.close()
                raise
            return store

    def last(self) -> Head:
        query = "SELECT sequence, hash FROM regulatory_chain ORDER BY sequence DESC LIMIT 1"
        return Head(*self.row(query) or ())

    def append(self, event: dict[str, Any]) -> Receipt:
        message = event["message"]
        text = msgspec.json.encode(event, order="sorted").decode()
        values = (message["id"], *(message[name] for name in _ROUTING), text)
        insert = f"INSERT INTO {TABLE} ({COLUMNS}) VALUES (NULL{', ?' * len(values)})"
        row = self.row(f"{insert} RETURNING {COLUMNS}", values)
        self._chain(row)
        return _receipt(row)

    def replay(self, after: int = 0) -> Iterator[Filed]:
        for row in self.scan(f"{_ROWS} WHERE sequence > ? ORDER BY sequence", (after,)):
            yield Filed(row[0], msgspec.json.decode(row[-1]), _receipt(row))

    def foreign_rows(self) -> dict[int, str]:
        """A digest of each row that another program has appended, by its sequence."""
        unchained = "sequence NOT IN (SELECT sequence FROM regulatory_chain)"
        rows = self.rows(f"{_ROWS} WHERE {unchained} ORDER BY sequence")
        for sequence, id, *_, text in rows:
            _require_event(self, sequence, id, text)
        return {row[0]: digest(row) for row in rows}

    def chain_up_to(self, last: int) -> None:
        """Takes in the foreign rows at the end. A row before one of ours stays out of the chain."""
        query = f"{_ROWS} WHERE sequence > ? AND sequence <= ? ORDER BY sequence"
        for row in self.rows(query, (self.head.seq, last)):
            self._chain(row)

    def _chain(self, row: Any) -> None:
        self.head = Head(row[0], link(self.head.hash, TABLE, row))
        self.rows("INSERT INTO regulatory_chain VALUES (?, ?)", (self.head.seq, self.head.hash))

    def _chain_all(self) -> None:
        for row in self.scan(f"{_ROWS} ORDER BY sequence"):
            self._chain(row)


def digest(row: Sequence[object]) -> str:
    return link(b"", TABLE, row).hex()


def check(db: apsw.Connection) -> None:
    number = migrations.REPORTS.number_of(db)
    _check_columns(db)
    wanted = migrations.REPORTS.schema(number)
    database.check_schema(db, _guards(database.schema(db)), _guards(wanted))


def _guards(schema: database.Schema) -> database.Schema:
    """An adopted store keeps its author's wording of the table, and its author's indexes."""
    return {k: sql for k, sql in schema.items() if k[0] == "trigger" or k[1] == "regulatory_chain"}


def _check_columns(db: apsw.Connection) -> None:
    if set(database.columns(db, TABLE)) != set(NAMES):
        raise StoreRefused(f"{db.filename} has no table {TABLE} ({COLUMNS}). {database.RESTORE}")


def _check_adoptable(store: Store, found: database.Schema) -> None:
    migrations.REPORTS.number_of(store.db)
    _check_columns(store.db)
    triggers = {name for kind, name in found if kind == "trigger"} - {f"{TABLE}_no_replace"}
    if triggers != {f"{TABLE}_no_update", f"{TABLE}_no_delete"}:
        raise StoreRefused(
            f"{store.db.filename} was left untouched: a report store has the triggers "
            f"{TABLE}_no_update and {TABLE}_no_delete, and no others. Restore it, or move it away."
        )
    for sequence, id, text in store.scan(f"SELECT sequence, event_id, event_json FROM {TABLE}"):
        _require_event(store, sequence, id, text)


def _require_event(store: Store, sequence: int, id: str, text: str) -> None:
    if not _holds(text, id):
        raise StoreRefused(
            f"{store.db.filename} was left untouched: row {sequence} does not hold the event "
            "that it names. Restore the file, or move it away."
        )


def _holds(text: str, id: str) -> bool:
    """Judged by the decoder that replays it, which is stricter than SQLite's."""
    try:
        return bool(msgspec.json.decode(text)["message"]["id"] == id)
    except (msgspec.DecodeError, RecursionError, LookupError, TypeError):
        return False


def _receipt(row: Any) -> Receipt:
    sequence, event_id, timestamp, kind, channel, *_ = row
    return Receipt("persisted", event_id, sequence, timestamp, kind, channel)
