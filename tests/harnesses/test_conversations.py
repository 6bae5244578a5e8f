"""A conversation for each task, and a prepared turn, with each real harness."""

import json

import pytest

from tests.support.world import until

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(300)]

TOO_LONG = {
    "type": "invalid_request_error",
    "code": "context_length_exceeded",
    "message": "prompt is too long: 250000 tokens > 200000 maximum",
}


@pytest.fixture
def mode():
    return "headless"


def assign(world, title, **options):
    return world.desk.create_task(title, "REQ-1", assignee="coder", **options).ref


def fill(model):
    """Pi keeps the last 20,000 tokens of a conversation, so it must have more than that."""
    for number in range(1, 6):
        model.runs(f"seq -f 'A line of some length, %g' {number}000 {number}999")


def test_each_task_has_its_own_conversation_branch_and_uncommitted_work(world, seat, model):
    world.set_variables({"workspace.setup": ["touch '.made [1]'"]})
    cart, till = assign(world, "Add a cart"), assign(world, "Add a till")
    seat.up()
    heard = model.hears()
    assert "has started it" in heard
    assert "new branch" in heard
    assert "Add a till" not in heard
    assert "Acknowledge" not in heard
    assert world.desk.get_task(cart).state == "in-progress"
    work = "echo 1 > cart && git add . && git commit -qm Cart && git push && echo 2 > draft"
    assert "task-1 -> task-1" in model.runs(work)
    model.uses("request_review", ref=cart, candidate="task-1")
    seat.commits({"news": "The default branch has moved."})
    model.says("The word is marzipan.")

    assert "Add a till" in model.hears()
    assert "marzipan" not in json.dumps(model.request)
    assert "task-2 README.md news." in model.runs("echo $(git branch --show-current; ls).")
    assert "kept." in model.runs("test -e .made?*] && echo kept$(git status --short).")
    world.desk.give_verdict(cart, "changes", seat.remote_head("task-1"), "Use cents.")
    assert "Use cents" not in model.runs("echo 3 > till")
    model.says()

    heard = model.hears()
    assert "Use cents" in heard
    assert "back in place" in heard
    assert "marzipan" in json.dumps(model.request)
    assert "task-1 README.md cart draft." in model.runs("echo $(git branch --show-current; ls).")
    seat.rests()
    assert [event.body["task"] for event in world.events("turn.began")] == [cart, till, cart]
    assert world.desk.waiting_mail("coder") == []
    assert len(world.events("session.launched")) == 1


def test_a_question_in_plain_text_reaches_the_human(world, seat, model):  # Case 93.
    seat.up()
    seat.told("Sell gift cards.")
    model.says("When do they expire?")
    world.wait_for("turn.ended")
    (item,) = world.busctl("brief", "--json").json["needsYou"]
    assert "When do they expire?" in item["text"]
    assert "When do they expire?" not in seat.told("Never.")  # It is the same conversation.
    assert "When do they expire?" in json.dumps(model.request)


def test_a_conversation_that_the_api_refuses_is_replaced(world, seat, model):  # Case 95.
    assign(world, "Add a cart", description="Count in cents.")
    seat.up()
    model.hears()
    model.runs("echo marzipan | tee draft")
    model.refuses(model.refusal(400, TOO_LONG))
    assert world.wait_for("turn.failed").body["kind"] == "conversation"
    model.recovers()
    assert "Count in cents." in model.hears()
    assert "marzipan" not in json.dumps(model.request)
    assert "marzipan" in model.runs("cat draft")


def test_after_a_compaction_it_is_told_again_what_it_holds(world, seat, model):
    assign(world, "Add a cart")
    seat.up()
    model.hears()
    fill(model)
    model.answers(*model.refusal(400, TOO_LONG))
    for _ in range(6):
        model.hears()
        if "Tasks to work on" in json.dumps(model.request):
            break
        if seat.harness == "codex" and world.events("turn.failed"):
            break  # It compacts only by its own count, and the bus has replaced the conversation.
        model.says("<summary>It was at work.</summary>")
    assert "Add a cart" in json.dumps(model.request)
    assert "Tasks to work on" in json.dumps(model.request) or seat.harness == "codex"


@pytest.mark.parametrize("harness", ["claude"])
def test_a_compaction_that_fails_is_not_tried_for_ever(world, seat, model):  # Case 95.
    assign(world, "Add a cart")
    seat.up()
    model.hears()
    fill(model)
    model.answers(*model.refusal(400, TOO_LONG))
    for number in range(12):
        model.hears()
        if "A line of some length" not in json.dumps(model.request):
            break
        model.calls(model.dialect.shell(f"echo No summary, {number}."))
    assert "Add a cart" in json.dumps(model.request)
    assert "A line of some length" not in json.dumps(model.request)
    assert [event.body["kind"] for event in world.events("turn.failed")] == ["conversation"]


def test_a_role_moves_to_the_project_of_its_next_task(world, seat, model):  # Case 99.
    world.git("clone", "-q", seat.remote, depot := world.root / "depot")
    with world.editing() as business:
        business["projects"]["depot"] = {"root": str(depot)}
        business["vars"]["supervision.restart"] = False
    seat.up("--project", "shop")
    seat.becomes("idle")
    assign(world, "Count the stock", project="depot")
    assert "Count the stock" in model.hears()
    assert "coder/depot task-1" in model.runs("echo $PWD $(git branch --show-current)")
    until(lambda: world.desk.role_status("coder").project == "depot")
