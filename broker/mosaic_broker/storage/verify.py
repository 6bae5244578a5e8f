"""Checks both stores from the files alone, so it works on a backup and without a daemon.

It compares each schema with ours, then recomputes the hash chain row by row, and names the first
row that does not fit. A chain that was rewritten whole, or cut short, shows against a checkpoint.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import apsw
from msgspec import Struct, field

from mosaic_broker.host.places import bus_file, reports_file
from mosaic_broker.storage import database, derived, ledger, migrations, pending, reports, search
from mosaic_broker.storage.store import Checkpoint, Head, link
from mosaic_broker.storage.stores import RUNTIME_ROOT
from mosaic_schema.errors import StoreRefused

Advance = Callable[[int, int], None]
#: A row's number, its table, the values that its hash covers, and that hash.
Row = tuple[int, str, Sequence[Any], Any]

_PROGRESS_ROWS = 5000


class BadRow(Struct):
    seq: int
    table: str | None


class Finding(Struct, rename="camel"):
    """What was found in one store. It is intact if there is no problem."""

    path: str
    rows: int = 0
    problems: list[str] = field(default_factory=list)
    first_bad_row: BadRow | None = None
    #: Derived files beside it. They are no part of the record, and the daemon rebuilds them.
    damaged_indexes: list[str] = field(default_factory=list)
    #: How many signatures are valid. The caller fills it in, from `passkeys.audit`.
    signatures: int = 0

    def add_refusal(self, refusal: StoreRefused) -> None:
        """Without its advice, which is to run this very check."""
        self.problems.append(refusal.message.removesuffix(database.RESTORE).strip())

    def blame(self, seq: int, table: str | None, what: str) -> None:
        self.first_bad_row = BadRow(seq, table)
        self.problems.insert(0, f"Row {seq}{f' in {table}' if table else ''} {what}.")


class _Kind(NamedTuple):
    format: migrations.Format
    check_schema: Callable[[apsw.Connection], object]
    #: The last row's number, and the rows.
    rows: Callable[[apsw.Connection], tuple[int, Iterator[Row]]]


def verify(
    root: Path,
    checkpoints: Sequence[Checkpoint] = (),
    advance: Advance = lambda *_: None,
    *,
    backup: bool = False,
) -> dict[str, Finding]:
    """`root` is a data root. A `backup` has its reports inside it, wherever the daemon's are."""
    bus_path = bus_file(root)
    reports_path = reports_file(root if backup else root / _runtime_root(bus_path))
    report_rows = partial(_report_rows, adopted=_adopted(bus_path))
    bus = _Kind(migrations.BUS, ledger.check, _bus_rows)
    filed = _Kind(migrations.REPORTS, reports.check, report_rows)
    found = {
        "bus": _examine(bus_path, bus, [c.bus for c in checkpoints], advance),
        "reports": _examine(reports_path, filed, [c.reports for c in checkpoints], advance),
    }
    indexes = (bus_path.with_name(name) for name in (pending.FILE, search.FILE))
    found["bus"].damaged_indexes = [file.name for file in indexes if derived.is_damaged(file)]
    if found["reports"].first_bad_row and "inserted." in found["reports"].problems[0]:
        found["reports"].problems.append("If a program of yours did, run `busctl adopt-reports`.")
    return found


def _runtime_root(bus: Path) -> str:
    return next((str(root) for (root,) in _ask(bus, ledger.RECALL, RUNTIME_ROOT)), ".")


def _adopted(bus: Path) -> set[Any]:
    query = "SELECT body ->> 'sequence', body ->> 'digest' FROM events WHERE kind = ?"
    return set(_ask(bus, query, reports.ADOPTED))


def _ask(bus: Path, query: str, binding: str) -> list[Any]:
    unreadable = suppress(apsw.Error, StoreRefused, UnicodeError)  # The examination names it.
    with unreadable, closing(database.connect(bus, writable=False)) as db:
        return db.execute(query, (binding,)).fetchall()
    return []


def _examine(path: Path, kind: _Kind, checkpoints: list[Head], advance: Advance) -> Finding:
    finding = Finding(str(path))
    try:
        # One transaction, so that a daemon that goes on writing changes nothing under us.
        with database.opening(path), closing(database.connect(path, writable=False)) as db, db:
            kind.format.number_of(db)
            try:
                kind.check_schema(db)
            except StoreRefused as refusal:  # Go on: the chain may say what was done meanwhile.
                finding.add_refusal(refusal)
            _walk(finding, *kind.rows(db), checkpoints, advance)
            if (damage := db.execute("PRAGMA integrity_check(1)").get) != "ok":
                finding.problems.append(f"SQLite finds the file damaged: {damage}.")
    except StoreRefused as refusal:
        finding.add_refusal(refusal)
    return finding


def _walk(
    finding: Finding, last: int, rows: Iterator[Row], checkpoints: list[Head], advance: Advance
) -> None:
    head = Head()
    wanted = {each.seq for each in checkpoints}
    for seq, table, values, hash in rows:
        if hash is None or seq <= head.seq:
            return finding.blame(seq, table, "was inserted")
        if not values:
            return finding.blame(seq, table, "was removed")
        if hash != link(head.hash, table, values):
            if seq > head.seq + 1:
                return finding.blame(head.seq + 1, None, f"was removed, or row {seq} inserted")
            return finding.blame(seq, table, "was edited, inserted or moved")
        head = Head(seq, hash)
        if seq in wanted and any(each.seq == seq and each != head for each in checkpoints):
            what = "differs from the checkpoint: it or one before it was rewritten"
            return finding.blame(seq, table, what)
        finding.rows += 1
        if finding.rows % _PROGRESS_ROWS == 0:
            advance(seq, last)
    if (reached := max([last, *wanted])) > head.seq:
        finding.blame(head.seq + 1, None, f"is gone: the store once went on to row {reached}")
    return None


def _bus_rows(db: apsw.Connection) -> tuple[int, Iterator[Row]]:
    latest = migrations.BUS.number_of(db)
    formats = {str(n): migrations.BUS.hashed_columns(n) for n in range(1, latest + 1)}
    tables = [table for table in database.tables(db) if table in formats[str(latest)]]

    def of(table: str) -> Iterator[Row]:
        columns = [*database.hashed_columns(db, table), "hash"]
        for *values, hash in _readable(db, table, columns, "seq"):
            yield values[0], table, values, hash

    def as_written() -> Iterator[Row]:
        """A migration only adds columns at the end. In an older row they are NULL and unhashed."""
        hashed = formats["1"]
        for seq, table, values, hash in heapq.merge(*map(of, tables), key=lambda row: row[0]):
            if table == "meta" and values[2:3] == [ledger.FORMAT]:
                hashed = formats.get(values[3], hashed)
            width = len(hashed.get(table, values))
            edited = len(values) > width and any(value is not None for value in values[width:])
            yield seq, table, values if edited else values[:width], hash

    ends = (db.execute(f"SELECT ifnull(max(seq), 0) FROM {table}").get for table in tables)
    return max(ends, default=0), as_written()


def _report_rows(db: apsw.Connection, adopted: set[Any]) -> tuple[int, Iterator[Row]]:
    def joined() -> Iterator[Row]:
        both = f"{reports.TABLE} FULL JOIN regulatory_chain USING (sequence)"
        for *values, hash in _readable(db, both, [*reports.NAMES, "hash"], "sequence"):
            if hash is None and (values[0], reports.digest(values)) in adopted:
                continue
            yield values[0], reports.TABLE, values if values[1] is not None else (), hash

    counted = (
        db.table_exists(None, "sqlite_sequence")
        and db.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = ?", (reports.TABLE,)).get
    )
    return counted or 0, joined()


def _readable(db: apsw.Connection, source: str, columns: list[str], key: str) -> Iterator[Any]:
    """Rows in order. One whose text is not UTF-8 comes last, with values that match no hash."""
    names = ", ".join(f'"{column}"' for column in columns)
    before = -(2**63)
    try:
        for row in db.execute(f"SELECT {names} FROM {source} ORDER BY {key}"):
            before = row[0]
            yield row
    except UnicodeError:
        yield db.execute(f"SELECT min({key}), '', x'' FROM {source} WHERE {key} > ?", (before,)).get
