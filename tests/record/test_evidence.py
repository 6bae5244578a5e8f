"""Verify, checkpoints, and backups."""

import shutil
import signal
import threading
from contextlib import closing

import apsw
import pytest

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import bus_file, reports_file
from mosaic_broker.storage.store import Checkpoint, link
from mosaic_broker.storage.verify import verify
from mosaic_schema.errors import ApprovalLapsed, DaemonUnreachable, DecisionRequired
from tests.support.teams import LANDING, Team
from tests.support.world import World


def fill(world, run):
    for n in range(3):
        run.send("pm", f"Note {n}")
        run.propose_policy_change(f"Rule {n}", "It is slow.", "Ease it.", "info", [])


@pytest.fixture(scope="module")
def original():
    with World(forked=True) as world:
        world.start_daemon()
        coder = world.launch("coder")
        fill(world, coder)
        assert world.busctl("backup", world.root / "backup").returncode == 0
        yield world.root / "backup", Checkpoint.all_in(world.desk.checkpoint().checkpoint)


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "copy")


def tamper(file, sql):
    """Drops the triggers, makes the change, and puts the triggers back."""
    with closing(apsw.Connection(str(file))) as db:
        triggers = db.execute(
            "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"
        ).fetchall()
        db.execute(";".join(f"DROP TRIGGER {name}" for name, _ in triggers))
        sql(db) if callable(sql) else db.execute(sql)
        db.execute(";".join(text for _, text in triggers))


# Three meta rows, the configuration, four of the launch, then messages at 9, 11 and 13.
@pytest.mark.parametrize(
    ("sql", "seq", "table"),
    [
        ("UPDATE messages SET from_role = 'human' WHERE seq >= 11", 11, "messages"),
        ("UPDATE messages SET body = CAST(x'ff' AS TEXT) WHERE seq = 11", 11, "messages"),
        ("UPDATE runs SET confinement = 'advisory'", 5, "runs"),
        ("UPDATE deliveries SET hash = x'00' WHERE seq = 10", 10, "deliveries"),
        ("DELETE FROM deliveries WHERE seq = 10", 10, None),
        ("INSERT INTO meta VALUES (15, '', 'k', 'v', x'00')", 15, "meta"),
        ("INSERT INTO meta VALUES (10, '', 'k', 'v', x'00')", 10, "meta"),
        ("INSERT INTO meta VALUES (-1, '', 'k', 'v', x'00')", -1, "meta"),
        (
            "UPDATE messages SET seq = -seq WHERE seq < 12;"
            "UPDATE messages SET seq = 20 + seq WHERE seq < 0",
            9,
            "messages",
        ),
    ],
)
def test_the_first_bad_row_of_the_bus_is_named(copy, sql, seq, table):
    tamper(bus_file(copy), sql)
    found = verify(copy)
    assert (found["bus"].first_bad_row.seq, found["bus"].first_bad_row.table) == (seq, table)
    assert found["reports"].problems == []


@pytest.mark.parametrize(
    ("sql", "seq"),
    [
        ("UPDATE regulatory_events SET event_json = replace(event_json, 'Rule 1', 'Rule X')", 2),
        ("UPDATE regulatory_events SET source = 'S5' WHERE sequence = 3", 3),
        ("DELETE FROM regulatory_events WHERE sequence = 3", 3),
        (
            "DELETE FROM regulatory_events WHERE sequence = 2;"
            "DELETE FROM regulatory_chain WHERE sequence = 2",
            2,
        ),
        ("DELETE FROM regulatory_events; DELETE FROM regulatory_chain", 1),
        ("INSERT INTO regulatory_events VALUES (NULL, 'e', '', '', '', '', '', '', '{}')", 4),
    ],
)
def test_the_first_bad_report_is_named(copy, sql, seq):
    tamper(reports_file(copy), sql)
    assert verify(copy)["reports"].first_bad_row.seq == seq


def rewrite_history(db):
    db.execute("UPDATE messages SET body = 'Forged' WHERE seq = 13")
    previous = db.execute("SELECT hash FROM deliveries WHERE seq = 12").get
    for table, seq in (("messages", 13), ("deliveries", 14)):
        row = db.execute(f"SELECT * FROM {table} WHERE seq = {seq}").get
        previous = link(previous, table, [each for each in row if not isinstance(each, bytes)])
        db.execute(f"UPDATE {table} SET hash = ? WHERE seq = {seq}", (previous,))


@pytest.mark.parametrize("change", [rewrite_history, "DELETE FROM deliveries WHERE seq = 14"])
def test_only_a_checkpoint_shows_a_rewrite_or_a_truncation(original, copy, change):
    assert verify(copy, original[1])["bus"].problems == []
    tamper(bus_file(copy), change)
    assert verify(copy)["bus"].problems == []
    assert verify(copy, original[1])["bus"].first_bad_row.seq == 14


def test_a_missing_trigger_table_or_file_is_not_intact(copy):
    with closing(apsw.Connection(str(bus_file(copy)))) as db:
        db.execute("DROP TRIGGER messages_no_update; DROP TABLE runs")
    reports_file(copy).write_bytes(b"x" * 5000)
    found = verify(copy)
    assert (found["bus"].first_bad_row.seq, len(found["bus"].problems)) == (5, 2)
    assert "damaged" in found["reports"].problems[0]
    reports_file(copy).unlink()
    assert "cannot be opened" in verify(copy)["reports"].problems[0]


def test_verify_works_with_the_daemon_serving_or_dead(stopped):
    world = stopped
    world.start_daemon("--runtime-root", str(world.home))
    coder = world.launch("coder")
    kept = world.home / "checkpoints.txt"
    kept.write_text("\ufeff" + world.busctl("checkpoint").stdout, newline="\r\n")
    fill(world, coder)
    token = world.busctl("checkpoint", "--json").json["checkpoint"]
    for _ in range(2):
        for against in (kept, token):
            assert (
                world.busctl("verify", "--against", against, "--json").json["reports"]["rows"] == 3
            )
        world.stop_daemon(signal.SIGKILL)
    assert world.busctl("verify", "--against", token[:-1]).returncode == 2

    tamper(world.bus_file, "UPDATE messages SET body = 'Forged' WHERE seq = 11")
    failed = world.busctl("verify")
    assert (failed.returncode, "Row 11 in messages was edited" in failed.stdout) == (1, True)


def test_a_backup_taken_under_load_restores(world, coder):
    fill(world, coder)
    done = threading.Event()

    def load(client):
        while not done.is_set():
            client.send("cto", "Busy.")

    writer = threading.Thread(target=load, args=(LocalBus(world.places),))
    writer.start()
    backup = world.home / "backups" / "monday"
    taken = world.busctl("backup", backup, "--json")
    done.set()
    writer.join()
    assert taken.json["intact"]
    assert "new or empty" in world.busctl("backup", backup).stderr
    world.desk.send("pm", "After the backup.")
    coder.exit()
    world.stop_daemon()

    world.restore(backup)
    world.start_daemon()
    assert world.holder("coder") is None
    bodies = [message.body for message in world.desk.inbox("pm").messages]
    assert bodies == ["Note 0", "Note 1", "Note 2"]
    fill(world, world.launch("coder"))
    assert world.busctl("verify", "--json").json["reports"]["rows"] == 6


def test_a_restore_brings_back_no_approval_that_was_spent_or_withdrawn_since(world, coder):
    def approved(run):
        with pytest.raises(DecisionRequired) as held:
            run.act("deploy", "prod")
        return world.desk.resolve(held.value.details["decision"], "approve").id

    once, grant = approved(coder), world.desk.grant_standing("coder", "spend", "*", 5, 3600).id
    assert world.busctl("backup", world.root / "backup").returncode == 0
    coder.act("deploy", "prod", once)
    world.desk.withdraw_standing(grant)
    world.stop_daemon()
    world.restore(world.root / "backup")
    world.start_daemon()

    for action, id in (("deploy", once), ("spend", grant)):
        with pytest.raises(ApprovalLapsed):
            coder.act(action, "prod", id)
    assert world.desk.list_standing().approvals == []
    later = approved(coder)
    world.restart()
    assert coder.act("deploy", "prod", later).decision == later
    assert world.busctl("verify").returncode == 0


@pytest.mark.parametrize("fate", ["lost", "damaged", "made anew", "moved on"])
def test_a_restore_has_the_landed_work_of_a_project_with_no_remote(world, fate):
    world.commit_project()
    team, remote = Team(world, LANDING), world.places.data / "remotes" / "acme" / "shop.git"
    team.land(team.approved("cart"))
    assert world.busctl("backup", world.root / "backup").returncode == 0
    if fate == "moved on":
        team.land(team.approved("till"))
    world.stop_daemon()
    if fate != "moved on":
        shutil.rmtree(remote / "objects" if fate == "damaged" else remote)
    if fate == "made anew":
        world.git("clone", "--bare", ".", remote)
    world.restore(world.root / "backup")
    world.start_daemon()

    assert world.busctl("sync").returncode == 0
    landed = [name for name in ("cart", "till") if (world.project / name).exists()]
    assert landed == (["cart", "till"] if fate == "moved on" else ["cart"])
    assert len(list(remote.parent.glob("*.replaced-*"))) == (fate in ("damaged", "made anew"))


@pytest.mark.parametrize("file", [bus_file, reports_file])
def test_a_store_from_a_newer_version_is_refused_untouched(stopped, original, file):
    data = shutil.copytree(original[0], stopped.places.data)
    with closing(apsw.Connection(str(file(data)))) as db:
        db.pragma("user_version", 99)
    before = file(data).read_bytes()
    with pytest.raises(DaemonUnreachable, match="Upgrade Mosaic Bus"):
        stopped.start_daemon()
    assert "Upgrade Mosaic Bus" in stopped.busctl("verify").stdout
    assert file(data).read_bytes() == before
