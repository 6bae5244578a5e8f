"""Work that nobody moves, loops, and reviews that go round."""

import time

import pytest

from mosaic_schema import errors
from tests.support.hooks import event
from tests.support.world import until

QUICK = {"supervision.stallAfter": 1}


def notices(world, count=1):
    return until(
        lambda: len(found := world.desk.waiting_mail()) >= count and [m.body for m in found]
    )


def test_a_stalled_role_gets_a_reminder_a_restart_and_then_one_decision(world, up):
    # A restart that outlasts the patience is itself reported, as a role with no run.
    first = up("echo Thinking hard; exec sleep 600", {"supervision.stallAfter": 4})
    ref = world.desk.create_task("Cart", "REQ-1", assignee="coder").ref
    world.wait_for("stall.escalated")
    assert [e.kind for e in world.events("stall")] == [
        "stall.reminded",
        "stall.restarted",
        "stall.escalated",
    ]
    assert f"work on task {ref}" in world.desk.waiting_mail("coder")[-1].body
    assert world.holder("coder") not in (None, first.run)
    (asked,) = world.desk.open_decisions().decisions
    assert "| Thinking hard" in asked.question
    brief = world.desk.brief()
    assert ([i.id for i in brief.needs_you], [i.id for i in brief.stuck]) == ([asked.id], ["coder"])

    world.desk.resolve(asked.id, "restart")
    world.wait_for("session.launched", count=3)
    world.desk.move_task(ref, "cancelled")
    until(lambda: not world.desk.brief().stuck)
    assert (len(world.events("stall")), world.desk.waiting_mail()) == (3, [])


def test_the_question_is_withdrawn_when_the_work_moves_on(world, up):
    up("while :; do mosaic inbox --wait 1 > /dev/null; sleep 0.2; done", QUICK)
    ref = world.desk.create_task("Cart", "REQ-1", assignee="coder").ref
    world.wait_for("stall.escalated")
    world.desk.move_task(ref, "cancelled")
    assert world.wait_for("decision.withdrawn").actor_role == "bus"


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ("unassigned", "pm has no run. It is to assign task"),
        ("assigned", "coder is idle. It is to work on task"),
        ("blocked", "pm has no run. It is to unblock task"),
        ("in review", "reviewer has no run. It is to review task"),
    ],
)
def test_each_stage_of_a_task_has_a_next_mover_and_the_human_hears_once(world, coder, stage, words):
    ref = world.desk.create_task(
        "Cart", "REQ-1", assignee=None if stage == "unassigned" else "coder"
    ).ref
    coder.ack([m.id for m in coder.inbox().messages]) if stage != "unassigned" else None
    if stage not in ("unassigned", "assigned"):
        coder.move_task(ref, "blocked" if stage == "blocked" else "in-progress")
    if stage == "in review":
        coder.request_review(ref, "aaa")
    coder.nudge("idle")
    coder.nudge("idle")
    world.set_variables(QUICK)
    assert words in notices(world)[0]
    if stage == "assigned":
        assert "work on task" in world.await_state("coder", "stalled").state_note
    world.restart()
    world.desk.send("cto", "Are you there?")
    assert "cto has no run. It is to read the human's mail" in notices(world, 2)[1]


def test_a_decision_holds_up_the_task_in_hand_and_not_the_roles_others(world, coder):
    cart = world.desk.create_task("Cart", "REQ-1", assignee="coder").ref
    till = world.desk.create_task("Till", "REQ-1", assignee="coder").ref
    coder.move_task(cart, "in-progress")
    with pytest.raises(errors.DecisionRequired) as refusal:
        coder.act("deploy", "staging")
    coder.nudge("idle")
    coder.nudge("idle")
    (part,) = world.desk.brief().requirements
    assert {item.id: item.text for item in part.waiting} == {
        cart: f'"Cart" waits for you to answer {refusal.value.details["decision"][:8]}',
        till: '"Till" waits for coder to work on it',
    }
    world.set_variables(QUICK)
    world.wait_for("stall.reminded")
    reminder = world.desk.waiting_mail("coder")[-1].body
    assert (till in reminder, cart in reminder) == (True, False)


def test_work_that_waits_for_the_human_and_a_busy_tool_are_no_stall(world, coder, cto, reviewer):
    for role in ("coder", "cto", "reviewer"):
        world.desk.create_task("Work", "REQ-1", assignee=role)
    with pytest.raises(errors.DecisionRequired):
        cto.act("deploy", "staging")
    cto.nudge("idle")
    cto.nudge("idle")
    world.desk.pause("reviewer", True)
    coder.check_tool(command="make test")
    spin = "n=0; while [ $n -lt 15000 ]; do n=$((n + 1)); done"
    busy = coder.start("sh", "-c", f"while [ ! -e enough ]; do {spin}; sleep 0.1; done")
    world.set_variables(QUICK | {"supervision.stallAfter": 2, "supervision.restart": True})
    for count in (1, 2):  # Each takes as long as a stall does.
        sent = world.desk.send("pm", "Are you there?").id
        notices(world, count)
        with world.launch("pm") as pm:
            pm.ack([sent])
            pm.exit()
    assert {event.body["role"] for event in world.events("stall")} == {"pm"}
    assert world.desk.role_status("coder").state == "working"
    world.set_variables({"suites.deadline": 1})  # No honest call lasts longer.
    assert world.wait_for("stall.reminded").body["role"] == "coder"
    (world.project / "enough").touch()
    busy.finish()
    world.desk.pause("reviewer", False)


def test_a_decision_that_a_held_arbiter_leaves_goes_to_the_human(world, pm, coder):
    world.set_variables(QUICK)
    with pytest.raises(errors.DecisionRequired) as held:
        coder.act("task.reassign", "7")
    assert "waits for pm, which has not answered" in notices(world)[0]
    assert [item.id for item in world.desk.brief().needs_you] == [held.value.details["decision"]]


def after_tool(run, command, result="same"):
    said = event(
        "PostToolUse", "/", tool_name="Bash", tool_input={"command": command}, tool_response=result
    )
    return run.mosaic("hook", "claude", input=said).stdout


def test_a_loop_earns_a_warning_and_then_a_pause_but_waits_and_progress_do_not(world, coder):
    world.set_variables({"supervision.restart": True})
    for _ in range(4):
        after_tool(coder, "sleep 5 && gh run view")
    for n in range(4):
        after_tool(coder, "make test", f"{n} failed")
    assert world.events("loop") == []
    heard = [after_tool(coder, "make test") for _ in range(4)]
    assert ["the same call 4 times" in text for text in heard] == [False, False, False, True]
    for call in "ab" * 8:
        coder.nudge("after-tool", call=call)
    assert world.desk.role_status("coder").state == "paused"
    assert ["busctl resume coder" in body for body in notices(world)] == [True]
    world.desk.pause("coder", False)


def test_a_fourth_review_round_goes_to_the_delivery_arbiter(world, pm, coder, reviewer):
    ref = coder.move_task(pm.create_task("Cart", "REQ-1", assignee="coder").ref, "in-progress").ref
    for n in range(3):
        coder.request_review(ref, f"c{n}")
        reviewer.give_verdict(ref, "changes", f"c{n}", "Still floats.")
    assert pm.open_decisions().decisions == []
    coder.request_review(ref, "c3")
    (asked,) = pm.open_decisions().decisions
    assert all(words in asked.question for words in ("round 4", "Still floats."))
    coder.comment_on_task(ref, "The task can still change.")
    pm.resolve(asked.id, "block", "Split it.")
    assert "Split it." in coder.inbox().messages[-1].body
    until(lambda: pm.get_task(ref).state == "blocked")
    assert coder.move_task(ref, "in-progress").lock == "coder"


def test_roles_that_meet_one_usage_limit_make_one_notice_and_all_resume(world, pm, coder, cto):
    for run in (pm, coder, cto):
        run.fail_turn(time.time(), "You hit your limit.", "usage-limit", time.time() + 0.5)
    assert len(world.desk.waiting_mail()) == 1
    assert all("Carry on" in run.nudge("idle", 30).text for run in (pm, coder, cto))
