"""A cancelled task is shown as what it is. Field case 77."""

import pytest

from mosaic_schema import errors
from tests.support.vikunja import Vikunja, wire_to


@pytest.fixture
def vikunja(world):
    with Vikunja() as server:
        wire_to(world, server)
        yield server


def titles(result):
    return [task["title"] for task in result.json["tasks"]]


@pytest.mark.parametrize("tracker", ["local", "vikunja"])
def test_a_cancelled_task_is_done_in_no_view(world, request, tracker):
    if tracker == "vikunja":
        request.getfixturevalue("vikunja")
    pm = world.launch("pm")
    finished, dropped = (pm.create_task(title, "REQ-1") for title in ("Finished", "Dropped"))
    assert pm.move_task(finished.ref, "done").state == "done"
    assert pm.move_task(dropped.ref, "cancelled").state == "cancelled"
    world.restart()

    for state, title in (("done", "Finished"), ("cancelled", "Dropped")):
        assert titles(world.busctl("tasks", "--state", state, "--json")) == [title]
        assert titles(pm.mosaic("task", "list", "--state", state, "--json")) == [title]
    assert "done" not in world.busctl("tasks").stdout.splitlines()[-1]
    assert ", cancelled, " in pm.mosaic("task", "show", dropped.ref).stdout
    assert [(each.done, each.tasks) for each in world.desk.brief().requirements] == [(1, 1)]
    with pytest.raises(errors.WrongTaskState, match="is cancelled"):
        pm.update_task(dropped.ref, title="Again")
    with pytest.raises(errors.StaleTask, match="now cancelled") as stale:
        pm.move_task(dropped.ref, "todo", expect_updated=dropped.updated)
    assert stale.value.details["task"]["state"] == "cancelled"

    pm.move_task(dropped.ref, "todo")
    assert pm.move_task(dropped.ref, "done").state == "done"
    moves = [each.body for each in world.events("task.state", subject=dropped.ref)]
    assert [(each["previous"], each["state"]) for each in moves] == [
        ("todo", "cancelled"),
        ("cancelled", "todo"),
        ("todo", "done"),
    ]


def test_a_cancelled_task_that_a_person_reopens_in_the_tracker_can_be_done(world, vikunja, pm):
    ref = pm.create_task("Cart", "REQ-1").ref
    follower = pm.create_task("Checkout", "REQ-1", after=[ref]).ref
    pm.move_task(ref, "cancelled")
    vikunja.person_moves(int(ref.rpartition("/")[2]), "todo")
    assert pm.get_task(ref).state == "todo"
    assert pm.move_task(ref, "done").state == "done"
    assert pm.get_task(follower).waiting_for is None
