"""The released commit itself, installed from this repository's history, meets today's daemon."""

import json
import sys

import pytest

from mosaic_broker.storage import migrations
from mosaic_schema import errors
from tests.broker.test_tracker_sync import wire_to
from tests.client.test_mcp import UNCERTAINTY
from tests.support.released import install
from tests.support.vikunja.server import Vikunja

PROGRAM = """
import mosaic_client
from mosaic_schema import errors
with mosaic_client.Client() as bus:
    assert bus.who_am_i().role == "coder"
    assert bus.get_task("1").rounds[0].verdict == "approve"
    bus.ack([message.id for message in bus.inbox().messages])
    try:
        bus.act("deploy", "qa")
    except errors.DecisionRequired as pending:
        print(bus.outcome(pending.details["decision"]).options[0].key)
"""
DESK = """
from mosaic_broker.desk import Desk
from mosaic_broker.places import Places
with Desk(Places.from_environment(), patience=1) as desk:
    print(desk.role_status("coder").run, len(desk.waiting_mail()), desk.places.data)
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return install(tmp_path_factory.mktemp("released"))


def write_every_kind_of_row(world, pm, coder, reviewer):
    task = pm.create_task("Add a cart", "REQ-1", assignee="coder").ref
    coder.move_task(task, "in-progress")
    coder.comment_on_task(task, "Use cents.")
    coder.request_review(task, "aaa")
    reviewer.give_verdict(task, "approve", "aaa")
    coder.reserve(["cart/**"])
    world.desk.grant_standing("coder", "deploy", "staging", 2, 3600)
    coder.act("deploy", "staging")
    assert coder.mosaic("act", "deploy", "--target", "production").returncode == 3
    assert coder.mosaic("report", "uncertainty", input=json.dumps(UNCERTAINTY)).returncode == 0


def test_the_released_version_hands_over_and_goes_on_working(stopped, released):
    world, today = stopped, stopped.env["PATH"]
    world.env["PATH"] = f"{released}:{today}"
    world.start_daemon(program=(str(released / "mosaic-busd"),))
    pm, coder, reviewer = map(world.launch, ("pm", "coder", "reviewer"))
    write_every_kind_of_row(world, pm, coder, reviewer)
    assert world.sql("PRAGMA user_version") == [(1,)]
    assert all(world.sql(f"SELECT 1 FROM {table}") for table in migrations.BUS.hashed_columns(1))
    checkpoint, before = world.busctl("checkpoint").stdout, world.events(whole=True)

    world.restart()
    assert world.sql("PRAGMA user_version") == [(migrations.BUS.latest,)]
    assert world.events(whole=True)[: len(before)] == before
    assert [held.glob for held in coder.list_reservations().reservations] == ["cart/**"]
    coder.act("deploy", "staging")

    assert coder.execute(released / "python", "-c", PROGRAM).stdout == "approve\n"
    for python in (released / "python", sys.executable):
        assert world.execute(python, "-c", DESK).stdout.startswith(coder.id)
    decision = world.desk.open_decisions().decisions[0].id
    for verb in (
        *("status", "inbox", "tasks", "task show 1", "log", "reports", "measures", "export"),
        *("search cents", "standing list", "send pm Hello", "reload", f"resolve {decision} deny"),
        *(f"show {coder.id}", "task close 1", "pause pm", "resume pm", "stop reviewer"),
        "launch cto --unconfined -- mosaic whoami",
    ):
        assert (done := world.busctl(*verb.split())).returncode == 0, (verb, done.stderr)
    assert pm.mosaic("inbox").returncode == 0

    world.env["PATH"] = today
    assert world.busctl("verify", "--against", checkpoint).returncode == 0


def test_the_way_back_to_the_released_version_is_the_upgrades_backup(stopped, released):
    world, old = stopped, (str(released / "mosaic-busd"),)
    world.start_daemon(program=old)
    world.desk.send("pm", "Before.")
    checkpoint = world.execute(released / "busctl", "checkpoint").stdout
    world.restart()
    world.desk.send("pm", "After.")
    world.stop_daemon()

    upgraded = world.bus_file.read_bytes()
    for command in (old, (released / "busctl", "verify")):
        refused = world.execute(*command)
        assert refused.returncode != 0
        assert "Upgrade Mosaic Bus" in refused.stdout + refused.stderr
    assert world.bus_file.read_bytes() == upgraded

    (backup,) = (world.places.data / "backups").iterdir()
    world.restore(backup)
    world.start_daemon(program=old)
    assert [message.body for message in world.desk.inbox("pm").messages] == ["Before."]
    assert world.execute(released / "busctl", "verify", "--against", checkpoint).returncode == 0

    world.restart()  # And forward once more.
    assert world.busctl("verify", "--against", checkpoint).returncode == 0


def test_a_task_change_that_the_released_version_left_under_way_is_finished(stopped, released):
    world = stopped
    with Vikunja() as vikunja:
        wire_to(world, vikunja)
        world.start_daemon(program=(str(released / "mosaic-busd"),))
        pm = world.launch("pm")
        vikunja.before = lambda method, _: method == "POST" and 503
        with pytest.raises(errors.TrackerPending):
            pm.create_task("Add a cart", "REQ-1")
        world.stop_daemon()
        vikunja.before = None
        world.start_daemon()
        assert world.wait_for("task.created").body["title"] == "Add a cart"
