"""What every harness does, headless and in a terminal, with no key pressed."""

import json
import time

import pytest

from tests.harnesses.model import KEY
from tests.support.reports import UNCERTAINTY

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(300)]


@pytest.fixture(params=["headless", "interactive"])
def mode(request):
    return request.param


@pytest.fixture
def working(seat):
    """A run in its first turn, which has the human's mail."""
    seat.world.desk.send("coder", "Ship the cart.")
    seat.up()
    assert "Ship the cart." in seat.model.hears()
    return seat


def test_a_task_goes_from_assignment_to_a_pushed_branch_and_a_review_request(world, seat, model):
    task = world.launch("pm").create_task("Add a cart", "REQ-1", assignee="coder").ref
    seat.up()
    assert "Add a cart" in model.hears()
    assert model.dialect.offers_bus_tools(model.request)
    assert "# Coder" in json.dumps(model.request)
    assert seat.becomes("working").confinement == "confined"

    assert "in-progress" in model.uses("move_task", ref=task, state="in-progress")
    model.writes(seat.workspace() / "cart.py", "items = []\n")
    model.writes(seat.workspace() / ".npmrc", "fund=false\n")
    cleaning = "mkdir -p build/x && cd build && rm -rf ./* && cd .. && rmdir build && echo $((6*7))"
    assert "42" in model.runs(cleaning)
    assert "2 files changed" in model.runs("git switch -c cart && git add . && git commit -m Cart")
    assert "cart -> cart" in model.runs("git push -u origin cart")
    assert "acme" in model.runs("mosaic whoami")
    assert "persisted" in model.uses("vsm_report_uncertainty", **UNCERTAINTY)
    assert "in-review" in model.uses("request_review", ref=task, candidate=seat.remote_head("cart"))
    seat.rests()

    if prefix := {"claude": "toolu_", "codex": "exec"}.get(seat.harness):  # Pi gives none.
        assert world.desk.reports().reports[0].event["tool"]["callId"].startswith(prefix)
    assert world.git("-C", seat.remote, "show", "cart:cart.py") == "items = []"
    world.wait_for("landing.tested")
    assert [m.class_ for m in world.desk.waiting_mail("reviewer")] == ["REVIEW-REQUEST"]
    assert world.execute("grep", "-rlsF", KEY, world.places.data).stdout == ""


def test_a_gated_push_is_blocked_approved_and_passes_once(world, working, model):
    model.runs("git commit --allow-empty -m Basket")
    assert "is gated for coder" in model.runs("git push origin main")
    assert working.remote_head("main") == working.start
    model.says()
    assert "decision" in working.becomes("waiting").state_note

    (decision,) = world.busctl("inbox", "--json").json["decisions"]
    assert world.busctl("resolve", decision["id"], "approve").returncode == 0
    assert "approved by human" in model.hears()
    assert "main -> main" in model.runs("git push origin main")
    assert decision["target"].endswith(working.remote_head("main"))
    assert "DecisionRequired" in model.runs("git push ../elsewhere.git main")  # By the hook.


def test_mail_comes_after_the_running_tool_and_wakes_an_idle_run(world, working, model):
    for command in ("echo $((6*7))th", "echo $((6*7))th; exit 3"):
        world.desk.send("coder", note := f"Call it basket, {len(command)}.")
        heard = model.runs(command)
        assert note in heard
        assert "42th" in heard
    working.rests()
    world.restart()
    assert "from human to coder" in working.told("Now the till.")


@pytest.mark.parametrize("status", [429, 500])
def test_a_turn_that_an_api_error_ended_is_given_again(world, working, model, status):
    model.fails(status)
    failure = world.wait_for("turn.failed").body
    assert failure["kind"] == {429: "rate-limit", 500: "server"}[status]
    working.becomes("limited")
    model.recovers()
    assert "cut your last turn short" in model.hears()
    working.rests()
    assert "Now the till." in working.told("Now the till.")


def test_a_usage_limit_is_waited_out(world, working, model):
    resets_at = int(time.time()) + 12
    model.reaches_its_limit(resets_at)
    failure = world.wait_for("turn.failed").body
    assert "limited" in world.busctl("status").stdout
    model.recovers()
    assert "cut your last turn short" in model.hears()
    if working.harness == "codex":  # With an API key, only Codex passes the time of the reset on.
        assert failure["atReset"]
        assert time.time() > resets_at
    if working.harness != "claude":
        assert failure["kind"] == "usage-limit"
        assert "usage limit" in world.desk.waiting_mail()[0].body


def test_a_refused_key_goes_to_the_human(world, working, model):
    model.fails(401, f"The key {KEY} is not valid.")
    assert world.wait_for("turn.failed").body["kind"] == "login"
    assert "login" in working.becomes("waiting").state_note
    (notice,) = world.desk.waiting_mail()
    assert "busctl login coder" in notice.body
    assert KEY not in world.busctl("log", "--json").stdout + notice.body
    model.recovers()
    assert "Try again." in working.told("Try again.")
