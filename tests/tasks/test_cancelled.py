"""A cancelled task and each project's cap are shown as what they are. Field case 77."""

import json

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


@pytest.mark.parametrize(
    ("team", "shop", "blog", "shown"),
    [
        (900, 900, 900, [(None, 900)]),
        (900, 900, 300, [("shop", 900), ("blog", 300)]),
        (900, 300, 5000, [("shop", 300), ("blog", 900)]),
        (0, 0, 300, [("blog", 300)]),
    ],
)
def test_usage_shows_each_projects_cap_as_it_applies(stopped, team, shop, blog, shown):
    world = stopped
    for folder, cap in ((world.project, shop), (world.root / "blog", blog)):
        (folder / ".mosaic").mkdir(parents=True, exist_ok=True)
        variables = {"projectVersion": 1, "vars": {"limits.tokensPerDay": cap}}
        (folder / ".mosaic" / "project.json").write_text(json.dumps(variables))
    with world.editing() as business:
        business["projects"]["blog"] = {"root": str(world.root / "blog")}
        business["vars"] |= {"limits.tokensPerDay": team, "limits.businessTokensPerDay": 7000}
    world.start_daemon()
    caps = world.desk.usage().caps
    assert [(cap.project, cap.limit) for cap in caps if cap.role == "coder"] == shown
    assert [(cap.project, cap.limit) for cap in caps if cap.role == "all"] == [(None, 7000)]
    assert ("acme/coder in blog" in world.busctl("usage").stdout) == (shown[0][0] is not None)
