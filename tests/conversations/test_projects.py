"""With a real daemon: work in a second project, and the notices of a task that goes well."""

import pytest

from mosaic_schema.errors import WrongTaskState


@pytest.fixture
def depot(world):
    (root := world.root / "depot").mkdir()
    with world.editing() as business:
        business["projects"]["depot"] = {"root": str(root)}


def test_a_task_cannot_be_started_in_another_projects_workspace(world, depot):  # Case 99.
    coder = world.launch("coder", "--project", "shop")
    ref = world.desk.create_task("Count", "REQ-1", assignee="coder", project="depot").ref
    with pytest.raises(WrongTaskState, match="--project depot"):
        coder.move_task(ref, "in-progress")
    assert ref in coder.holdings().text


def test_an_idle_run_moves_to_its_work_without_a_stall(world, depot):
    world.desk.create_task("Count", "REQ-1", assignee="coder", project="depot")
    idle = ["sh", "-c", "while mosaic inbox --wait 600; do :; done"]
    world.set_variables({"command": idle, "workspace": "shared", "supervision.restart": False})
    world.busctl("up", "coder", "--project", "shop").check_returncode()
    world.await_state("coder", "idle")
    world.desk.reload()  # The bus looks now, and not within half a minute.
    assert world.wait_for("session.launched", count=2).body["project"] == "depot"
    assert world.events("stall") == []


def test_neither_an_approval_nor_a_close_wakes_anybody(world, pm, coder):
    ref = pm.create_task("Add a cart", "REQ-1", assignee="coder").ref
    coder.move_task(ref, "in-progress")
    coder.request_review(ref, "abc123")
    world.desk.give_verdict(ref, "approve", "abc123")
    world.wait_for("task.closed")
    assert [run.nudge("idle").text for run in (pm, coder)] == [None, None]
    assert [message.class_ for message in coder.inbox().messages] == ["REVIEW-RESULT", "INFO"]
