"""Tasks that wait for others, and tasks that are cancelled or reopened."""

import pytest

from mosaic_schema import errors


@pytest.fixture
def pair(world, pm):
    create = ("task", "create", "--requirement", "REQ-1", "--assignee", "coder", "--json")
    return pm.mosaic(*create, "Cart").json["ref"], pm.mosaic(*create, "Till", "--after", 1).json[
        "ref"
    ]


def test_a_task_starts_only_after_the_one_it_waits_for(world, pm, coder, pair):
    first, second = pair
    with pytest.raises(errors.WrongTaskState, match=f"waits for {first}"):
        coder.move_task(second, "in-progress")
    assert "after 1" in world.busctl("tasks").stdout
    with pytest.raises(errors.InvalidParameter, match="wait for itself"):
        world.desk.update_task(first, after=[second])
    with pytest.raises(errors.NotFound):
        pm.create_task("Shelf", "REQ-1", after=["99"])

    world.desk.move_task(first, "done", reason="It was there already.")
    told = coder.inbox().messages[-1]
    assert (told.task_ref, "is free to start" in told.body) == (second, True)
    assert coder.move_task(second, "in-progress").lock == "coder"


def test_a_cancelled_task_is_done_to_old_clients_and_frees_no_follower(world, pm, coder, pair):
    first, second = pair
    cancelled = pm.mosaic("task", "cancel", first, "--reason", "Dropped.", "--json").json
    assert cancelled["state"] == "cancelled"
    assert coder.get_task(second).waiting_for == [first]
    assert "was given up" in world.busctl("log", "--json").stdout
    assert world.busctl("task", "edit", second, "--after", "").returncode == 0
    assert coder.move_task(second, "in-progress").lock == "coder"


def test_a_reopened_task_needs_a_new_review(world, pm, coder, reviewer, pair):
    ref, _ = pair
    coder.move_task(ref, "in-progress")
    coder.request_review(ref, "aaa")
    reviewer.give_verdict(ref, "approve", "aaa")
    world.wait_for("task.closed", subject=ref)
    assert pm.mosaic("task", "reopen", ref, "--reason", "Still wrong.").returncode == 0
    assert "Still wrong." in coder.inbox().messages[-1].body
    assert coder.move_task(ref, "in-progress").state == "in-progress"
    with pytest.raises(errors.Refusal, match="needs an approval"):
        pm.move_task(ref, "done")


def test_an_agent_cannot_cancel_started_work_by_itself(pm, coder, pair):
    coder.move_task(pair[0], "in-progress")
    with pytest.raises(errors.DecisionRequired):
        coder.move_task(pair[0], "cancelled", reason="Too hard.")


def test_the_arbiter_unblocks_a_task_and_hears_of_a_renamed_roles(world, pm, coder):  # Case 99.
    ref = pm.create_task("Cart", "REQ-1", assignee="coder").ref
    coder.move_task(ref, "in-progress")
    coder.move_task(ref, "blocked", "Which account?")
    assert pm.mosaic("task", "unblock", ref, "--reason", "The test one.").returncode == 0
    (told,) = coder.inbox().messages
    assert (told.class_, "The test one." in told.body, pm.inbox().messages) == (
        "ASSIGNMENT",
        True,
        [],
    )
    assert coder.move_task(ref, "in-progress").lock == "coder"

    coder.exit()
    with world.editing(reload=False) as business:
        business["roles"]["builder"] = business["roles"].pop("coder")
    for _ in range(2):
        assert ref in world.desk.reload().warnings[-1]
    (told,) = pm.inbox().messages
    assert f"Reassign or cancel its tasks: {ref}" in told.body
    assert world.desk.update_task(ref, assignee="builder").lock is None
