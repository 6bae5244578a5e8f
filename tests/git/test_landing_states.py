"""A landing is shown as waiting only while a decision waits for the human. Field case 77."""

from tests.git.test_trials import INSTALL, downloads, host_question, sealed  # noqa: F401
from tests.support.teams import Latch, hook

# ruff: noqa: F811


def state(world, ref):
    return world.busctl("task", "show", ref, "--json").json["landing"]["state"]


def test_each_stage_of_a_landing_has_its_own_name(world, remote, landing):
    first, second = landing.approved("a"), landing.approved("b")
    asked = landing.question(first)
    assert (asked.kind, state(world, first)) == ("landing", "waiting")
    landing.question(second)

    latch = Latch(world)
    refusing = hook(remote, "pre-receive", f"{latch.script}; exit 1")
    landing.answer(first)
    latch.wait()
    landing.answer(second)
    assert (state(world, first), state(world, second)) == ("pushing", "approved")

    latch.open()
    world.wait_for("landing.refused", count=2)
    assert (state(world, first), world.desk.open_decisions().decisions) == ("refused", [])
    assert "landing: refused" in world.busctl("tasks").stdout

    cancelled = world.desk.move_task(second, "cancelled")
    assert (cancelled.state, cancelled.landing.state) == ("cancelled", "returned")
    refusing.unlink()
    world.desk.reload()
    world.wait_for("task.closed", subject=first)
    assert state(world, first) == "landed"


def test_a_held_landing_waits_no_longer_once_its_host_is_answered(sealed):
    world = sealed.world
    world.set_variables({"suites": [INSTALL, "sleep 600"]})
    first, second = sealed.approved("a"), sealed.approved("b")
    world.wait_for("landing.held", subject=first)
    asked = host_question(world, second)
    assert (asked.kind, state(world, second)) == ("landing-host", "waiting")
    world.desk.resolve(asked.id, "approve")
    assert state(world, second) == "queued"
    for ref in (second, first):
        world.desk.move_task(ref, "cancelled")
