import pytest

from mosaic_schema import errors

GRANT = ("standing", "grant", "coder", "deploy", "--target", "staging@*")


def test_twenty_similar_actions_need_one_answer(world, pm, coder):  # Field case 14.
    with pytest.raises(errors.DecisionRequired) as pending:
        coder.act("deploy", "staging@0")
    id = world.busctl(*GRANT, "--uses", "20", "--for", "8h", "--json").json["id"]
    assert world.desk.open_decisions().decisions == []
    assert id in coder.inbox().messages[0].body
    for run, action, target in (
        (pm, "deploy", "staging@1"),
        (coder, "spend", "staging@1"),
        (coder, "deploy", "prod staging@1"),
    ):
        with pytest.raises(errors.DecisionRequired):
            run.act(action, target)
        with pytest.raises(errors.ApprovalMismatch):
            run.act(action, target, id)

    assert coder.act("deploy", "staging@0", pending.value.details["decision"]).decision == id
    world.restart()
    assert "1/20" in world.busctl("standing", "list").stdout
    assert {coder.act("deploy", f"staging@{n}").decision for n in range(1, 20)} == {id}
    with pytest.raises(errors.DecisionRequired):
        coder.act("deploy", "staging@20")
    uses = world.events("approval.used", subject=id)
    assert [use.body["target"] for use in uses] == [f"staging@{n}" for n in range(20)]
    assert world.desk.list_standing().approvals == []
    assert world.desk.measure().human_input.answer == 1


def test_it_is_always_bounded_and_can_be_withdrawn(world, coder):
    for unbounded in (("--uses", "5"), ("--for", "1h"), ("--uses", "0", "--for", "1h")):
        assert world.busctl(*GRANT, *unbounded).returncode == 2
    brief = world.desk.grant_standing("coder", "deploy", "*", 5, 0.0001)
    with pytest.raises(errors.ApprovalLapsed):
        coder.act("deploy", "a", world.desk.reload() and brief.id)

    granted = world.desk.grant_standing("coder", "deploy", "docker push *", 5, 3600)
    coder.check_tool(command="docker push shop:1")
    assert "after 1 of 5" in world.busctl("standing", "withdraw", granted.id[:8]).stdout
    with pytest.raises(errors.DecisionRequired):
        coder.check_tool(command="docker push shop:1")
    with pytest.raises(errors.DecisionWithdrawn):
        coder.act("deploy", "docker push shop:2", granted.id)
