"""A run's state, its failed turns, and what it is told that it holds."""

import time

import pytest

from mosaic_broker.storage.store import epoch
from mosaic_schema.errors import Refusal


def state(world, role="coder"):
    return world.desk.role_status(role).state


def test_a_run_shows_what_it_is_doing(world, coder):
    assert (state(world), state(world, "pm")) == ("working", None)
    waiting = coder.start("mosaic", "inbox", "--wait", "60")
    world.await_state("coder", "idle")
    world.desk.send("coder", "Wake up.")
    waiting.finish()
    assert state(world) == "working"

    coder.signal("waiting", "at a \x1b[2Jprompt")
    shown = world.busctl("status").stdout
    assert "coder is waiting: at a " in shown
    assert "\x1b" not in shown
    assert world.busctl("status", "--json").json["roles"][2]["state"] == "waiting"

    world.desk.pause("coder", True)
    assert state(world) == "paused"


def test_waiting_for_a_decision_is_not_idle(world, coder):
    asking = coder.start("mosaic", "act", "deploy", "--target", "staging", "--wait", "60")
    assert "decision" in world.await_state("coder", "waiting").state_note
    world.desk.resolve(world.wait_for("decision.raised").subject, "approve")
    assert asking.finish().returncode == 0


def test_silence_at_work_is_a_stall_until_the_next_sign_of_life(world, coder):
    world.set_variables({"supervision.stallAfter": 1})
    stalled = world.await_state("coder", "stalled")
    coder.who_am_i()
    assert world.desk.role_status("coder").active_at > stalled.active_at


def test_activity_writes_nothing_to_the_record(world, coder):
    before = len(world.events())
    for moment in ("turn-start", "after-tool", "turn-end"):
        coder.nudge(moment)
    assert (state(world), len(world.events())) == ("idle", before)


def waits(world):
    failures = world.events("turn.failed")
    return [round(epoch(event.body["retryAt"]) - epoch(event.at)) for event in failures]


def test_failures_in_a_row_back_off_and_reach_the_human_once(world, coder):
    for number in range(12):
        coder.fail_turn(number, "500 overloaded")
    assert waits(world) == [2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900, 900]
    assert state(world) == "stalled"
    assert len(world.desk.waiting_mail()) == 1

    coder.nudge("after-tool")  # The model answers again.
    coder.fail_turn(12, "500 overloaded")
    assert (waits(world)[-1], state(world)) == (2, "limited")


def test_a_failure_that_is_reported_twice_counts_once(world, coder):
    coder.fail_turn(1, "429")
    coder.fail_turn(1, "429")
    assert waits(world) == [2]


def test_a_failed_turn_is_given_again_once_also_after_a_restart(world, coder):
    world.desk.send("coder", "Ship it.")
    coder.nudge("turn-start")
    coder.fail_turn(time.time(), "429")
    world.restart()
    again = coder.nudge("idle", 30).text
    assert "cut your last turn short" in again
    assert "Ship it." in again
    assert coder.nudge("idle").text is None


@pytest.mark.parametrize("reset_is_known", [False, True])
def test_only_the_human_hurries_a_retry_and_nobody_a_known_reset(world, pm, coder, reset_is_known):
    resets_at = time.time() + 3600 if reset_is_known else None
    coder.fail_turn(time.time(), "usage limit" if reset_is_known else "401", None, resets_at)
    pm.send("coder", "Are you there?")
    assert coder.nudge("idle").text is None
    world.desk.send("coder", "Try again.")
    assert (coder.nudge("idle").text is None) == reset_is_known


def test_a_run_is_told_what_its_role_holds(world, pm, coder, reviewer):
    assert not coder.holdings().unfinished
    task = pm.create_task("Add a cart", "REQ-1", assignee="coder").ref
    coder.move_task(task, "in-progress")
    assert coder.holdings().unfinished
    assert "Add a cart" in coder.holdings().text

    coder.request_review(task, "abc123")
    with pytest.raises(Refusal):
        coder.act("deploy", "staging")
    assert not coder.holdings().unfinished
    assert "wait for an answer" in coder.holdings().text
    assert reviewer.holdings().unfinished
    assert "abc123" in reviewer.holdings().text

    reviewer.give_verdict(task, "approve", "abc123")
    world.wait_for("task.closed")
    assert not any(run.holdings().unfinished for run in (pm, coder, reviewer))
