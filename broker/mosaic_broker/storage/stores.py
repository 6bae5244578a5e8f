"""Opens everything that the daemon stores, in the order that keeps a second daemon out."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import apsw

from mosaic_broker.host.places import bus_file, reports_file
from mosaic_broker.storage import backup, database, migrations, pending, search
from mosaic_broker.storage.derived import Derived
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.lock import sole_owner
from mosaic_broker.storage.reports import ReportStore

#: The key in `meta` for the runtime root in use. It is "." when that is the data root, which
#: keeps a backup valid wherever it is restored.
RUNTIME_ROOT = "runtime_root"
_REPORTS_FORMAT = "reports_format"


@dataclass(frozen=True)
class Stores:
    ledger: Ledger
    reports: ReportStore
    pending: Derived
    search: Derived
    bus_path: Path
    reports_path: Path

    def snapshot(self) -> AbstractContextManager[tuple[Ledger, ReportStore]]:
        return snapshot(self.bus_path, self.reports_path)


@contextmanager
def snapshot(bus_path: Path, reports_path: Path) -> Iterator[tuple[Ledger, ReportStore]]:
    """Read-only connections of the caller's own, for a long read."""
    with (
        closing(database.connect(bus_path, writable=False)) as bus,
        closing(database.connect(reports_path, writable=False)) as reports,
    ):
        pending.attach(bus)
        with bus, reports:
            store = ReportStore(reports)
            store.head = store.last()
            yield Ledger(bus), store


@contextmanager
def open_stores(
    data_root: Path, runtime_root: Path, *, adopt: bool = False, vfs: str | None = None
) -> Iterator[Stores]:
    """`adopt` accepts whatever report store is there, even if the bus remembers another."""
    bus, reports = bus_file(data_root), reports_file(runtime_root)
    with ExitStack() as stack:
        for path in (bus, reports):
            database.refuse_aliases(path)
            stack.enter_context(sole_owner(path.parent))

        def back_up(name: str) -> None:
            backup.before_upgrade(bus, reports, data_root / "backups" / name)

        ledger = stack.enter_context(closing(Ledger.open(bus, vfs=vfs, before_upgrade=back_up)))
        root = "." if runtime_root == data_root else str(runtime_root)
        query = "SELECT 1 FROM meta WHERE key = ? AND value = ?"
        known = bool(ledger.value(query, (RUNTIME_ROOT, root))) and not adopt
        store = stack.enter_context(
            closing(ReportStore.open(reports, known=known, vfs=vfs, before_upgrade=back_up))
        )
        index, words = pending.pending_index(bus), search.search_index(bus)
        with database.opening(bus):
            if not known or ledger.recall(RUNTIME_ROOT) != root:
                ledger.append("meta", key=RUNTIME_ROOT, value=root)
            if (ledger.recall(_REPORTS_FORMAT) or "1") != (now := str(migrations.REPORTS.latest)):
                ledger.append("meta", key=_REPORTS_FORMAT, value=now)
            for derived in (index, words):
                derived.open(ledger, examine=derived is index)  # The other is too large for now.
                stack.callback(derived.close)
            with suppress(apsw.FullError):  # Queries stay right without it, so reads can go on.
                index.advance(ledger.head)
            pending.attach(ledger.db)
        yield Stores(ledger, store, index, words, bus, reports)
        # Closing copies the log into the file only if no reader, such as a thread of ours, is left.
        for db in (ledger.db, store.db):
            with suppress(apsw.Error):  # Then the log stays, and the next start reads it.
                database.copy_log_in(db)
