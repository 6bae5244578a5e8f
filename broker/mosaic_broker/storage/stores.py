"""Opens everything that the daemon stores, and backs it up.

A lock on each folder is taken first, which keeps a second daemon out. A backup is made while the
daemon serves, and before each upgrade. It is laid out as a data root is, with a mark by which the
first start on it knows that it is a restore.
"""

import fcntl
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import apsw

from mosaic_broker.host.files import sync
from mosaic_broker.host.places import bus_file, private_folder, reports_file
from mosaic_broker.repositories import team_remote
from mosaic_broker.storage import database, migrations, pending, search
from mosaic_broker.storage.derived import Derived
from mosaic_broker.storage.ledger import RESTORED, Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_schema.errors import DiskFull, GitFailed, InvalidParameter, Refusal, StoreRefused

#: The key in `meta` for the runtime root in use. It is "." when that is the data root, which
#: keeps a backup valid wherever it is restored.
RUNTIME_ROOT = "runtime_root"
_REPORTS_FORMAT = "reports_format"
_BACKUP_MARK = "is-backup"

log = logging.getLogger(__name__)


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
        ledger_snapshot(bus_path) as ledger,
        closing(database.connect(reports_path, writable=False)) as reports,
        reports,
    ):
        store = ReportStore(reports)
        store.head = store.last()
        yield ledger, store


@contextmanager
def ledger_snapshot(bus_path: Path) -> Iterator[Ledger]:
    with closing(database.connect(bus_path, writable=False)) as bus:
        pending.attach(bus)
        with bus:
            bus.execute(f"SELECT {pending.INDEXED}").fetchall()  # First, or it could be ahead.
            yield Ledger(bus)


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

        def before_upgrade(name: str) -> None:
            back_up_before_upgrade(bus, reports, data_root / "backups" / name)

        ledger = Ledger.open(bus, vfs=vfs, before_upgrade=before_upgrade)
        stack.callback(ledger.close)
        root = "." if runtime_root == data_root else str(runtime_root)
        query = "SELECT 1 FROM meta WHERE key = ? AND value = ?"
        known = bool(ledger.value(query, (RUNTIME_ROOT, root))) and not adopt
        store = ReportStore.open(reports, known=known, vfs=vfs, before_upgrade=before_upgrade)
        stack.callback(store.close)
        index = pending.pending_index(bus)
        words = search.search_index(bus)
        with database.opening(bus):
            if not known or ledger.recall(RUNTIME_ROOT) != root:
                ledger.append("meta", key=RUNTIME_ROOT, value=root)
            latest = str(migrations.REPORTS.latest)
            if (ledger.recall(_REPORTS_FORMAT) or "1") != latest:
                ledger.append("meta", key=_REPORTS_FORMAT, value=latest)
            if (mark := bus.with_name(_BACKUP_MARK)).exists():
                log.info("this store is restored from a backup, so its approvals lapse now")
                team_remote.restore_all(data_root)
                ledger.append("meta", key=RESTORED, value=str(ledger.head.seq))
                mark.unlink()
            index.open(ledger, examine=True)
            stack.callback(index.close)
            words.open(ledger, examine=False)  # It is large, and is examined in the background.
            stack.callback(words.close)
            with suppress(apsw.FullError):  # Queries stay right without it, so reads can go on.
                index.advance(ledger.head)
            pending.attach(ledger.db)
        yield Stores(ledger, store, index, words, bus, reports)
        # Closing copies the log into the file only if no reader, such as a thread of ours, is left.
        for db in (ledger.db, store.db):
            with suppress(apsw.Error):  # Then the log stays, and the next start reads it.
                database.copy_log_in(db)


@contextmanager
def sole_owner(folder: Path) -> Iterator[None]:
    """Holds the folder's lock. The kernel frees it when this process dies, however it does."""
    path = private_folder(folder) / "daemon.lock"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(descriptor, 20).decode(errors="replace").strip()
            raise StoreRefused(
                f"Another mosaic-busd (pid {holder}) already owns {folder}. "
                "Use that one, or stop it first."
            ) from None
        os.pwrite(descriptor, b"%-10d\n" % os.getpid(), 0)
        yield
    finally:
        os.close(descriptor)


def backup_files(bus: Path, reports: Path, directory: Path) -> dict[Path, Path]:
    files = {bus: bus_file(directory), reports: reports_file(directory)}
    return {source: target for source, target in files.items() if source.exists()}


def back_up(files: dict[Path, Path], directory: Path, remotes_of: Path | None = None) -> None:
    """Copies each file to its place in `directory`. Blocks, so it is for a thread.

    With a data root as `remotes_of`, the team's own repositories there are copied too. They come
    last, and so have every landing that the record names. Leaves a whole backup, or no file.
    """
    made = []
    try:
        if not directory.is_absolute() or any(private_folder(directory).iterdir()):
            raise FileExistsError("it must be an absolute path, and new or empty")
        for source, target in files.items():
            target.parent.mkdir(0o700)
            made.append(target.parent)
            with closing(database.connect(source, writable=False)) as db:
                db.execute("PRAGMA synchronous = FULL; VACUUM INTO ?", (str(target),))
            if target == bus_file(directory):
                target.with_name(_BACKUP_MARK).touch()
        if remotes_of:
            made.append(directory / team_remote.SAVED)
            team_remote.back_up_all(remotes_of, directory)
        for path in (*directory.rglob("*"), directory, directory.parent):
            sync(path)
    except (OSError, ValueError, apsw.Error, GitFailed) as error:
        for folder in made:
            shutil.rmtree(folder, ignore_errors=True)
        if isinstance(error, apsw.FullError):
            raise DiskFull(f"{directory} has no room for a backup. Choose another disk.") from None
        message = f"No backup was made in {directory}: {error}. Name another folder."
        raise InvalidParameter(message, parameter="directory") from None


def back_up_before_upgrade(bus: Path, reports: Path, directory: Path) -> None:
    """The folder appears only once it is whole. So one that is there is an earlier attempt's."""
    if directory.exists():
        return
    log.info("upgrading the store; its backup goes to %s", directory)
    draft = directory.with_name(".unfinished")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        back_up(backup_files(bus, reports, draft), draft)
    except Refusal as refusal:
        cause = "The disk is full." if isinstance(refusal, DiskFull) else refusal.message
        raise StoreRefused(
            f"{bus} needs an upgrade, and was left as it is, because no backup could be made "
            f"first. {cause} Make room in {directory.parent}, then start again."
        ) from None
    draft.rename(directory)
