"""Upgrading a store: what it changes, what it keeps, and what a fault in the middle leaves."""

import itertools
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from mosaic_broker.storage import database, migrations
from mosaic_broker.storage.store import Checkpoint
from mosaic_broker.storage.stores import open_stores
from mosaic_broker.storage.verify import verify
from tests.faults import trials

SAMPLE = Path(__file__).parent / "store-1"
CHECKPOINT = Checkpoint.all_in((SAMPLE / "checkpoint.txt").read_text())

UPGRADE = """
import apsw, sys
from pathlib import Path
from mosaic_broker.storage.stores import open_stores
from tests.faults.faulty_disk import FaultyDisk

class FullDisk(FaultyDisk):
    def count(self, operation, path):
        self.left -= 1
        if self.left <= 0 and operation == "write":
            raise apsw.FullError("no room")

root, mode, at = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
disk = (FullDisk if mode == "full" else FaultyDisk)(root.parent, mode, at, "bus.sqlite")
with open_stores(root, root):
    import os; os._exit(0 if disk.left > 0 else 9)
"""


@pytest.fixture
def root(tmp_path):
    return Path(shutil.copytree(SAMPLE, tmp_path / "data"))


def problems(root):
    return [p for found in verify(root, CHECKPOINT).values() for p in found.problems]


def rows(file, format):
    with closing(apsw.Connection(str(file))) as db:
        return {
            table: db.execute(
                f"SELECT {', '.join(map(quoted, columns))}, hash FROM {table}"
            ).fetchall()
            for table, columns in migrations.BUS.hashed_columns(format).items()
        }


def quoted(column):
    return f'"{column}"'


def test_an_upgrade_keeps_every_row_takes_a_backup_and_is_recorded(root):
    file = root / "bus/bus.sqlite"
    before, bytes_before = rows(file, 1), file.read_bytes()
    assert (problems(root), file.read_bytes()) == ([], bytes_before)
    with open_stores(root, root) as stores:
        ledger = stores.ledger
        assert ledger.recall("schema_version") == str(migrations.BUS.latest)
        # The step added a table and a column, and widened a vocabulary.
        ledger.append("effects", business="acme", lane="l", kind="k", details="{}")
        assert ledger.rows("SELECT DISTINCT effect FROM runs") == [(None,)]
        ledger.append("task_queue", business="acme", ref="t", op="return", role="bus")
        with pytest.raises(apsw.ConstraintError, match="append-only"):
            ledger.rows("DELETE FROM task_queue")
        assert ledger.rows("PRAGMA foreign_key_check") == []
    after = rows(file, 1)
    assert all(after[table][: len(kept)] == kept for table, kept in before.items())
    assert problems(root) == []
    (backup,) = (root / "backups").iterdir()
    assert (rows(backup / "bus/bus.sqlite", 1), problems(backup)) == (before, [])


def test_an_added_column_of_an_old_row_cannot_be_filled_in_unseen(root):
    with open_stores(root, root):
        pass
    with closing(apsw.Connection(str(root / "bus/bus.sqlite"))) as db:
        db.execute("DROP TRIGGER runs_no_update; UPDATE runs SET effect = 1")
        database.make_append_only(db, "runs")
    assert "in runs was edited" in problems(root)[0]


def test_comments_layout_and_views_are_no_part_of_the_schema(stopped):
    shutil.copytree(SAMPLE, stopped.places.data)
    stopped.sql(
        "PRAGMA writable_schema = ON; DROP VIEW timeline; CREATE VIEW timeline AS SELECT 1;"
        "UPDATE sqlite_master SET sql = replace(replace(sql, '-- NULL', '-- None'), '  ', ' ')"
    )
    stopped.start_daemon()
    assert stopped.events("message.sent")


@pytest.mark.parametrize("mode", ["kill", "cut", "full"])
def test_a_fault_at_any_point_of_an_upgrade_leaves_a_store_that_opens(tmp_path, mode):
    formats = set()
    for at in itertools.count(1, 1 if trials.SOAK else 23):
        root = Path(shutil.copytree(SAMPLE, tmp_path / str(at) / "data"))
        command = [sys.executable, "-c", UPGRADE, root, mode, str(at)]
        done = subprocess.run(
            command, capture_output=True, cwd=Path(__file__).parents[2], text=True
        )
        assert done.returncode != 1 or "StoreRefused" in done.stderr, done.stderr
        with closing(apsw.Connection(str(root / "bus/bus.sqlite"))) as db:
            formats.add(db.pragma("user_version"))
        assert problems(root) == [], at
        with open_stores(root, root):
            pass
        assert problems(root) == [], at
        assert [problems(backup) for backup in (root / "backups").glob("bus-*")] == [[]], at
        if done.returncode == 0:
            break
    assert formats == {1, migrations.BUS.latest}


def test_the_released_steps_have_not_changed():
    for format, file in (
        (migrations.BUS, "bus/bus.sqlite"),
        (migrations.REPORTS, ".regulator/events.db"),
    ):
        uri = f"{(SAMPLE / file).as_uri()}?immutable=1"
        with closing(apsw.Connection(uri, apsw.SQLITE_OPEN_URI | apsw.SQLITE_OPEN_READONLY)) as db:
            assert database.schema(db) == format.schema(1)
