"""A landing's decision says how it really ended, and a note arrives whole. Field case 107."""

import pytest

from mosaic_schema import errors
from mosaic_schema.decisions import Option
from tests.support.teams import hook

NOTE = 'Good.\n\nNext time, say "why" in C:\\notes.'
ARRIVES_AS = '| Good.\n| \n| Next time, say "why" in C:\\notes.'


def outcome(world, decision):
    return world.desk.show(decision.id).decision.outcome


def test_an_approved_landing_reads_as_landed_and_its_note_reaches_the_author(world, landing):
    asked = landing.question(ref := landing.approved("cart"))
    assert asked.outcome is None
    assert world.desk.resolve(asked.id, "approve", NOTE).outcome == "approved, not landed yet"
    world.wait_for("task.closed", subject=ref)
    assert outcome(world, asked) == "landed"
    assert [ARRIVES_AS in m.body for m in world.desk.waiting_mail("coder")].count(True) == 1

    world.desk.undo_task(ref)
    undone = world.wait_for("landing.undone")
    assert outcome(world, asked) == "landed, and undone since"
    assert world.desk.show(undone.body["decision"]).decision.outcome == "undone"


def test_one_that_a_grant_takes_over_has_landed_under_it(world, landing):
    asked = landing.question(ref := landing.approved("cart"))
    landing.grant()
    world.wait_for("task.closed", subject=ref)
    assert "gated, landed under a grant" in world.busctl("show", asked.id).stdout


def test_one_that_fails_after_its_approval_says_why(world, remote, landing):
    first, second = (landing.question(landing.approved(name)) for name in ("cart", "till"))
    landing.person_pushes("cart")
    world.desk.resolve(first.id, "approve")
    world.wait_for("landing.returned")
    failed = world.desk.show(first.id).decision
    assert (failed.outcome, "cart" in failed.outcome_note) == ("approved, but did not land", True)

    hook(remote, "pre-receive", "echo Closed for the night; exit 1")
    world.desk.resolve(second.id, "approve")
    world.wait_for("landing.refused")
    assert outcome(world, second) == "approved, not landed yet"


def test_one_that_is_denied_replaced_or_merged_by_hand_says_so(world, landing):
    denied, replaced, merged = (landing.question(landing.approved(name)) for name in "abc")
    world.desk.resolve(denied.id, "deny", NOTE)
    assert [ARRIVES_AS in m.body for m in world.desk.waiting_mail("coder")].count(True) == 1
    landing.offered("b2", ref=replaced.task_ref)
    landing.main("push", "-q", "origin", "origin/c:refs/heads/main")
    landing.coder.must("git fetch -q")
    world.wait_for("landing.landed")
    assert [outcome(world, each) for each in (denied, replaced, merged)] == [
        "denied",
        "called off",
        "merged by hand",
    ]


def test_a_text_of_several_lines_arrives_as_several_wherever_the_bus_passes_it_on(world, coder):
    options = [Option("a", "One"), Option("b", "Two")]
    long = NOTE + "\n" + "More. " * 5000 + "The end."
    world.desk.resolve(coder.ask("Which?", options, "a").id, "a", long)
    world.desk.answer(coder.ask("Which?", options, "a").id, NOTE)
    with pytest.raises(errors.DecisionRequired) as held:
        coder.act("deploy", "staging")
    world.desk.resolve(held.value.details["decision"], "approve", NOTE)
    bodies = [message.body for message in world.desk.waiting_mail("coder")]
    assert ([ARRIVES_AS in body for body in bodies], "The end." in bodies[0]) == ([True] * 3, True)

    coder.ask(NOTE, options, "a", "delivery")
    world.desk.drop_requirement(world.desk.add_requirement("Cart").ref, NOTE)
    assert [ARRIVES_AS in m.body for m in world.desk.waiting_mail("pm")].count(True) == 2
