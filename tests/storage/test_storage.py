import os
import shutil
import uuid
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import apsw
import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from mosaic_broker.host.places import bus_file, reports_file
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch, new_id, timestamp
from mosaic_broker.storage.stores import open_stores
from mosaic_broker.storage.writer import Writer
from mosaic_schema import errors

both_stores = pytest.mark.parametrize("place", [bus_file, reports_file])
FILLER = {"INTEGER": 1, "REAL": 1.0, "TEXT": "x", "BLOB": b"x", "ANY": 1}
OPTIONS = '[{"key": "approve", "text": "Yes", "approves": true}, {"key": "deny", "text": "No"}]'


def reopen(root):
    with open_stores(root, root):
        pass


@pytest.fixture
def root(tmp_path):
    reopen(tmp_path / "data")
    return tmp_path / "data"


def outsider(path):
    """A connection with none of the daemon's settings."""
    return closing(apsw.Connection(str(path)))


def named(db, kind):
    query = "SELECT name, sql FROM sqlite_master WHERE type = ? AND name NOT GLOB 'sqlite_*'"
    return dict(db.execute(query, (kind,)))


def insert(db, table, verb="INSERT", then="", **fields):
    """Adds a row, with filler in each required or unique column that is not given."""
    query = """
        SELECT name, type FROM pragma_table_info(?1) WHERE "notnull" OR name IN (
            SELECT c.name FROM pragma_index_list(?1) i, pragma_index_info(i.name) c
            WHERE i."unique")"""
    row = {name: FILLER[kind] for name, kind in db.execute(query, (table,))} | fields
    names = ", ".join(f'"{name}"' for name in row)
    marks = ", ".join("?" * len(row))
    db.execute(f"{verb} INTO {table} ({names}) VALUES ({marks}) {then}", list(row.values()))


@both_stores
def test_no_statement_changes_a_row_of_any_table(root, place):
    with outsider(place(root)) as db:
        # Only the append-only guards stay, so that no other rule can be what refuses.
        for name in named(db, "trigger"):
            if not name.endswith(("_no_update", "_no_delete", "_no_replace")):
                db.execute(f"DROP TRIGGER {name}")
        db.pragma("ignore_check_constraints", True)
        assert len(named(db, "table")) >= 2

        for table in named(db, "table"):
            insert(db, table)
            before = db.execute(f"SELECT * FROM {table}").fetchall()
            key = db.execute("SELECT name FROM pragma_table_info(?) WHERE pk", (table,)).get
            attempts = [
                partial(db.execute, f"UPDATE {table} SET {key} = {key} + 100"),
                partial(db.execute, f"DELETE FROM {table}"),
            ]
            upsert = f"ON CONFLICT DO UPDATE SET {key} = 100"
            # The first collides on the row's number, and the second on its unique columns alone.
            unique = db.execute('SELECT 1 FROM pragma_index_list(?) WHERE "unique"', (table,)).get
            for number in (1, 99) if unique else (1,):
                attempts += [
                    partial(insert, db, table, "REPLACE", **{key: number}),
                    partial(insert, db, table, then=upsert, **{key: number}),
                ]
            for attempt in attempts:
                with pytest.raises(apsw.ConstraintError, match=f"{table} is append-only"):
                    attempt()
            assert db.execute(f"SELECT * FROM {table}").fetchall() == before


@pytest.fixture
def db(root):
    with outsider(bus_file(root)) as db:
        yield db


def refused(said):
    return pytest.raises(apsw.ConstraintError, match=said)


def raise_decision(db, id, **fields):
    insert(
        db,
        "decisions",
        id=id,
        **{"class": "gated", "route_to": "human", "options": OPTIONS} | fields,
    )


def close_decision(db, id, **fields):
    answer = {"op": "resolved", "by": "human", "choice": "approve", "approves": 1}
    insert(db, "decision_events", decision=id, **answer | fields)


def test_the_store_itself_keeps_one_holder_a_role(db):
    change = partial(insert, db, "role_claims", role="coder")
    change(op="claim", holder_run="a")
    change(op="claim", holder_run="c", business="other")
    with refused("role already held"):
        change(op="claim", holder_run="b")
    with refused("does not hold"):
        change(op="release", holder_run="b", by="b")
    with refused("only the holder releases"):
        change(op="release", holder_run="a", by="b")

    for run in "ab":
        raise_decision(db, run, action="role.revoke")
        close_decision(db, run)
        insert(db, "approval_uses", decision=run, target=f"coder@{run}")
    for decision in (None, "b"):
        with refused("that very run"):
            change(op="revoke", holder_run="a", decision=decision)
    change(op="revoke", holder_run="a", decision="a")
    with refused("revoked run"):
        change(op="claim", holder_run="a")
    change(op="claim", holder_run="b")


def test_the_store_itself_closes_a_decision_once_and_spends_an_approval_once(db):
    for flaw in ({"route_to": "pm"}, {"options": '[{"key": "only"}]'}):
        with refused("CHECK"):
            raise_decision(db, "d", **flaw)
    raise_decision(db, "d")
    for flaw in ({"choice": "maybe"}, {"choice": "deny"}):
        with refused("not one of the options"):
            close_decision(db, "d", **flaw)
    with refused("routed to someone else"):
        close_decision(db, "d", by="coder")
    with refused("not approved"):
        insert(db, "approval_uses", decision="d")

    close_decision(db, "d")
    for op in ("resolved", "withdrawn", "expired"):
        with refused("already closed"):
            close_decision(db, "d", op=op)
    insert(db, "approval_uses", decision="d")
    with refused("already spent"):
        insert(db, "approval_uses", decision="d")


def test_the_store_itself_refuses_to_record_a_thing_twice(db):
    ended = {"kind": "session.ended", "subject": "a", "body": "{}"}
    delivered = {"op": "delivered", "holder_run": "a", "transport": "socket"}
    for table, fields, again, said in (
        ("messages", {"key": "k"}, {"id": "y"}, "key already used"),
        ("deliveries", delivered, {}, "already recorded"),
        ("deliveries", {"op": "read"}, {"holder_run": "b"}, "already recorded"),
        ("events", ended, {"id": "y"}, "already ended"),
    ):
        insert(db, table, **fields)
        with refused(said):
            insert(db, table, **fields | again)


@both_stores
def test_any_dropped_changed_or_added_trigger_is_refused_on_open(root, place):
    def run(sql):
        with outsider(place(root)) as db:
            db.execute(sql)

    with outsider(place(root)) as db:
        triggers, table = named(db, "trigger"), next(iter(named(db, "table")))
    for name, sql in triggers.items():
        run(f"DROP TRIGGER {name}")
        with pytest.raises(errors.StoreRefused, match=f"trigger {name} is missing"):
            reopen(root)
        run(sql.replace("ABORT", "FAIL"))
        with pytest.raises(errors.StoreRefused, match=f"trigger {name} was changed"):
            reopen(root)
        run(f"DROP TRIGGER {name}; {sql}")
    reopen(root)

    run(f"CREATE TRIGGER swallow BEFORE INSERT ON {table} BEGIN SELECT RAISE(IGNORE); END")
    with pytest.raises(errors.StoreRefused, match="swallow does not belong"):
        reopen(root)


def test_the_daemon_does_not_start_on_a_store_with_a_dropped_trigger(stopped):
    reopen(stopped.places.data)
    stopped.sql("DROP TRIGGER decisions_no_delete")
    result = stopped.execute("mosaic-busd")
    assert result.returncode == 1
    assert f"{stopped.bus_file}, the trigger decisions_no_delete is missing" in result.stderr


@both_stores
def test_a_newer_or_damaged_store_is_refused_and_left_untouched(root, place):
    with outsider(place(root)) as db:
        db.pragma("user_version", 99)
    for content, said in ((place(root).read_bytes(), "format 99"), (b"junk" * 2000, "damaged")):
        place(root).write_bytes(content)
        with pytest.raises(errors.StoreRefused, match=said):
            reopen(root)
        assert place(root).read_bytes() == content


@both_stores
def test_an_alias_of_the_folder_the_file_or_a_sidecar_is_refused(root, place):
    file, other = place(root), root / "other"
    sidecars = (Path(f"{file}{suffix}") for suffix in ("-wal", "-shm", "-journal"))
    for path in (file.parent, file, *sidecars):
        if not path.exists():
            path.touch()
        path.rename(other)
        for link in (os.symlink,) if other.is_dir() else (os.symlink, os.link):
            link(other, path)
            with pytest.raises(errors.StoreRefused, match=f"{path} is a symbolic link"):
                reopen(root)
            path.unlink()
        path.symlink_to(root / "nowhere")
        with pytest.raises(errors.StoreRefused, match=f"{path} is a symbolic link"):
            reopen(root)
        assert not (root / "nowhere").exists()
        path.unlink()
        other.rename(path)
        reopen(root)


def test_both_stores_are_opened_durable_and_defensive(root):
    with open_stores(root, root) as stores:
        for db in (stores.ledger.db, stores.reports.db):
            names = ("journal_mode", "synchronous", "foreign_keys", "busy_timeout")
            assert [db.pragma(name) for name in names] == ["wal", 2, 1, 5000]
            assert db.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, -1) == 1


async def test_a_failing_job_does_not_fail_its_neighbours_in_one_transaction(root, db):
    faults, outcomes, visible = [], {}, []
    committed = "SELECT seq, value FROM meta WHERE key = 'job'"

    def job(name, tx):
        visible.extend(db.execute(committed))
        seq = tx.append("meta", key="job", value=name)
        if name == "refused":
            raise errors.NotPermitted("No.")
        if name == "defective":
            tx.rows("DELETE FROM meta")
        return seq

    async def submit(name):
        try:
            seq = await writer.submit(partial(job, name))
        except errors.Refusal as refusal:
            outcomes[name] = refusal.name
        else:
            outcomes[name] = (seq, name) in db.execute(committed).fetchall()

    with closing(Ledger.open(bus_file(root))) as ledger:
        writer, start = Writer(ledger, faults.append), ledger.head.seq
        async with trio.open_nursery() as daemon:
            async with trio.open_nursery() as callers:
                for name in ("first", "refused", "defective", "last"):
                    callers.start_soon(submit, name)
                    await trio.testing.wait_all_tasks_blocked()
                daemon.start_soon(writer.run)
            daemon.cancel_scope.cancel()

    assert outcomes == {
        "first": True,
        "refused": "NotPermitted",
        "defective": "InternalError",
        "last": True,
    }
    assert (faults, visible) == ([], [])
    assert db.execute(committed).fetchall() == [(start + 1, "first"), (start + 2, "last")]


@given(st.datetimes(datetime(1970, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)))
def test_a_timestamp_is_the_moment_cut_to_milliseconds(moment):
    stamp = timestamp(moment.timestamp())
    assert stamp == moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    assert timestamp(epoch(stamp)) == stamp


def test_a_stop_beside_a_reader_leaves_every_row_in_the_file_itself(root, tmp_path):
    with ExitStack() as reading:
        with open_stores(root, root) as stores:
            stores.ledger.append("meta", key="last", value="words")
            reading.enter_context(stores.snapshot())
        alone = shutil.copy(bus_file(root), tmp_path)
    with closing(apsw.Connection(alone)) as db:
        assert Ledger(db).recall("last") == "words"


def test_ids_are_random_uuids_whose_short_forms_differ():
    ids = [new_id() for _ in range(1000)]
    assert ids == [str(uuid.UUID(id, version=4)) for id in ids]
    assert len(set(ids)) == 1000
    assert len({id[:8] for id in ids}) > 990
