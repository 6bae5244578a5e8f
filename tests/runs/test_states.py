"""A role shows its true state, with the cause. Field case 108."""

import time

import pytest

from mosaic_broker.runs import last_seen
from mosaic_broker.server.activity import Activity
from mosaic_schema import errors
from tests.support.world import until


def test_a_start_that_fails_says_why_until_one_succeeds(world, up):
    world.set_variables({"command": ["no-such-agent"], "workspace": "shared"}, "coder")
    world.desk.create_task("Cart", "REQ-1", assignee="coder")
    with pytest.raises(errors.LaunchRefused, match="no-such-agent") as refusal:
        world.desk.start("coder")
    assert "busctl:" not in refusal.value.message
    world.restart()
    role = world.desk.role_status("coder")
    assert (role.state, "no-such-agent" in role.state_note) == ("failed", True)
    assert "no-such-agent" in world.desk.stuck().items[0].text

    world.set_variables({"command": ["sleep", "600"]}, "coder")
    world.desk.start("coder")
    assert world.holder("coder")
    with pytest.raises(errors.RoleHeld):
        world.desk.start("coder")
    world.busctl("stop", "coder")
    until(lambda: world.desk.role_status("coder").state is None)


def test_a_role_between_restarts_says_so_and_can_be_stopped(world, up):
    up("exit 3")
    world.wait_for("session.ended", count=2)
    role = world.await_state("coder", "restarting")
    assert (role.can_be_stopped, "exited with status 3" in role.state_note) == (True, True)
    world.desk.stop("coder")
    until(lambda: world.desk.role_status("coder").state is None)


def test_a_crash_with_no_restart_reads_as_failed(world, up):
    up("exit 3", {"supervision.restart": False})
    role = world.await_state("coder", "failed")
    assert (role.can_be_stopped, "exited with status 3" in role.state_note) == (False, True)


@pytest.mark.parametrize("trouble", ["silent", "idle with work", "limited"])
def test_a_restart_of_the_daemon_keeps_a_role_in_its_trouble(world, coder, trouble):
    world.set_variables({"supervision.stallAfter": 3, "supervision.restart": False})
    if trouble == "limited":
        coder.signal("limited", "Out of quota")
    else:
        coder.who_am_i()
    if trouble == "idle with work":
        world.desk.create_task("Cart", "REQ-1", assignee="coder")
        coder.signal("idle")
    before = world.await_state("coder", "limited" if trouble == "limited" else "stalled")
    saved, seen_at = world.places.operator_socket.with_name("last-seen.json"), time.time()
    until(lambda: saved.exists() and saved.stat().st_mtime > seen_at)
    world.restart()
    after = world.desk.role_status("coder")
    assert (after.state, after.state_note) == (before.state, before.state_note)
    coder.who_am_i()
    assert world.desk.role_status("coder").state == "working"


def test_a_long_rest_is_not_taken_for_a_hang_after_a_restart(stopped):
    long_ago, began = time.time() - 9999, time.time()
    before = {
        "idle": Activity("idle", at=long_ago),
        "blocked": Activity("working", at=long_ago, waits=["idle"]),
        "working": Activity("working", at=long_ago),
    }
    last_seen.save(stopped.places, before, good_for=-9999)  # The daemon was away all that time.
    after = {run: Activity("working") for run in before}
    last_seen.restore(stopped.places, after)
    assert all(each.at >= began - 1 for each in after.values())
    last_seen.save(stopped.places, before, good_for=30)
    last_seen.restore(stopped.places, after)
    assert [run for run, each in after.items() if each.at == long_ago] == ["working"]
