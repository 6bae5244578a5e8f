"""Each harness with no route to the network, and no key in its sandbox."""

import pytest

from tests.harnesses.dialects import INPUT_TOKENS, OUTPUT_TOKENS
from tests.harnesses.model import KEY
from tests.support.teams import LANDING
from tests.support.world import until

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(300)]


@pytest.mark.parametrize("mode", ["headless", "interactive"])
def test_a_task_lands_and_only_the_agents_own_refused_host_reaches_the_human(world, seat, model):
    world.set_variables(LANDING)
    task = world.desk.create_task("Add a cart", "REQ-1", assignee="coder").ref
    seat.up()
    assert "Add a cart" in model.hears()
    model.uses("move_task", ref=task, state="in-progress")
    seen = model.runs(
        "cat /proc/*/environ /proc/*/cmdline | tr '\\0' '\\n' | grep -e dummy -e PROXY= | sort -u"
    )
    assert ("HTTPS_PROXY" in seen, KEY in seen) == (True, False)
    assert "is not an allowed host" in model.runs("curl -sS http://files.test")
    model.runs(
        "git switch -c cart; touch cart; git add .; git commit -m Cart; git push origin cart"
    )
    model.uses("request_review", ref=task, candidate="cart")
    model.says()
    world.desk.give_verdict(task, "approve", seat.remote_head("cart"))
    world.desk.resolve(world.wait_for("landing.asked").body["decision"], "approve")
    world.wait_for("task.closed")

    assert seat.remote_head("main") == world.desk.get_task(task).landing.commit
    assert [event.subject for event in world.events("host.refused")] == ["files.test"]
    total = world.desk.usage().total
    assert (total.estimated_tokens, total.reported_tokens) == (0, 0)
    assert total.tokens >= 6 * (INPUT_TOKENS + OUTPUT_TOKENS)


@pytest.mark.parametrize("mode", ["headless"])
@pytest.mark.parametrize(
    ("harness", "routed"),
    [("claude", True), ("codex", True), ("pi", True), ("claude", False), ("codex", False)],
)
def test_at_its_cap_a_role_rests_with_one_decision_and_then_goes_on(world, seat, model, routed):
    if not routed:
        seat.has_own_login()
    world.set_variables({"limits.tokensPerDay": 100})
    seat.up()
    seat.told("Ship the cart.")
    if routed:  # The route stops it within the turn.
        model.calls(model.dialect.shell("true"))
        world.wait_for("turn.failed")
    else:
        model.says()
    assert "cap of 100 tokens" in until(lambda: world.desk.role_status("coder").state_note)
    world.desk.send("coder", "And the till.")
    (asked,) = world.desk.open_decisions().decisions
    notices = [each for each in world.desk.waiting_mail() if each.from_role == "bus"]
    assert (asked.action, notices) == ("spend", [])
    assert bool(world.desk.usage().total.reported_tokens) is not routed
    assert model.requests.empty()
    world.desk.resolve(asked.id, "approve")
    assert "And the till." in model.hears()
