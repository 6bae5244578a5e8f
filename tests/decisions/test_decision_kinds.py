"""What follows from an answer is chosen by the decision's kind, and never by an agent's words."""

from typing import get_args

import msgspec
import pytest

from mosaic_broker.daemon import outcomes
from mosaic_broker.decisions import authority, queries, questions, routing
from mosaic_broker.integrations import channels
from mosaic_broker.integrations.discord import messages
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.network import hosts
from mosaic_broker.server.callers import Actor
from mosaic_broker.spending import budgets, caps
from mosaic_broker.storage.store import new_id
from mosaic_broker.tui import pages
from mosaic_broker.views import sentences
from mosaic_client import rendering
from mosaic_schema import errors
from mosaic_schema.decisions import Ask, DecisionKind, Option
from mosaic_schema.egress import Account, RefuseHost, Use
from mosaic_schema.limits import OPEN_DECISIONS_PER_ROLE
from mosaic_schema.standing import GrantStanding
from tests.support.bare_bus import pending

HOST = "127.0.0.1:9"
ALLOW = f"network.allow {HOST}"


def open_ones(bare, kind):
    return [each for each in queries.unclosed_for(bare.tx, None, 0) if each.kind == kind]


def allowed_hosts(bare):
    return hosts.allowed(bare.tx, "acme", bare.holder("coder").seat)


def refused_host(bare):
    hosts.refuse(bare.tx, bare.holder("coder"), RefuseHost(HOST))
    (asked,) = open_ones(bare, "host")
    return asked


def reached_cap(bare):
    bare.world.set_variables({"limits.tokensPerDay": 100})
    used = Account([Use("one", bare.time, "measured", 100)])
    budgets.account(bare.tx, bare.human.config, bare.holder("coder").run, used, [None])
    (asked,) = open_ones(bare, "cap")
    return asked


def limit(bare):
    return caps.of(bare.tx, "acme", bare.holder("coder").seat)[0].limit


def test_an_imitation_of_a_host_is_good_once_and_allows_no_host(world, coder):  # Field case 76.
    id = coder.mosaic("act", "policy.change", "--target", ALLOW, "--json").json["decision"]
    assert world.busctl("inbox", "--json").json["decisions"][0]["kind"] == "approval"
    for view in (["inbox"], ["open", id]):
        assert "Approving lets coder do exactly this, once." in world.busctl(*view).stdout
    world.desk.resolve(id, "approve")
    assert world.events("host.approved") == []
    assert coder.act("policy.change", ALLOW, id).decision == id
    with pytest.raises(errors.ApprovalSpent):
        coder.act("policy.change", ALLOW, id)


@pytest.mark.parametrize("answer", [None, "approve", "deny"])
def test_an_imitation_does_not_stand_in_for_the_proxys_decision(bare, answer):
    imitation = pending(bare.act, "coder", "policy.change", ALLOW)
    if answer:
        bare.resolve(imitation, answer)
    real = refused_host(bare)
    assert (real.id != imitation, allowed_hosts(bare)) == (True, [])
    assert "until you withdraw it" in rendering.consequence(real)
    bare.resolve(real.id, "approve")
    assert allowed_hosts(bare) == [HOST]


@pytest.mark.parametrize("raise_one", [refused_host, reached_cap])
def test_a_call_can_neither_use_nor_replace_what_the_bus_raised(bare, raise_one):
    real = raise_one(bare)
    assert pending(bare.act, "coder", real.action, real.target) != real.id
    with pytest.raises(errors.ApprovalMismatch, match=real.kind):
        bare.act("coder", real.action, real.target, real.id)
    question = Ask(real.question, real.options, "approve", supersedes=real.id)
    with pytest.raises(errors.NotPermitted, match="no question can replace it"):
        questions.ask(bare.tx, bare.holder("coder"), question)
    assert open_ones(bare, real.kind) == [real]


def test_no_number_of_imitations_keeps_the_real_ones_from_being_asked(bare):
    for number in range(OPEN_DECISIONS_PER_ROLE):
        pending(bare.act, "coder", "policy.change", f"network.allow h{number}.test")
    assert refused_host(bare).state == "open"
    first = reached_cap(bare)
    routing.close(bare.tx, bare.holder("coder"), first, "withdrawn")
    assert caps.review(bare.tx, bare.holder("coder"), bare.holder("coder").seat)
    assert len(open_ones(bare, "cap")) == 1


def test_an_imitation_of_a_cap_raises_none(bare):
    real = reached_cap(bare)
    bare.resolve(pending(bare.act, "coder", "spend", real.target), "approve")
    assert limit(bare) == 100
    bare.resolve(real.id, "approve")
    assert limit(bare) == 200


@pytest.mark.parametrize("raise_one", [refused_host, reached_cap])
def test_a_standing_approval_covers_a_roles_own_requests_only(bare, raise_one):
    real = raise_one(bare)
    own = pending(bare.act, "coder", real.action, real.target)
    request = GrantStanding(role="coder", action=real.action, target="*", uses=5, seconds=60)
    granted = outcomes.grant_standing(bare.tx, bare.human, request)
    assert queries.get(bare.tx, granted.id).kind == "standing"
    assert queries.get(bare.tx, own).state == "withdrawn"
    assert bare.act("coder", real.action, real.target).decision == granted.id
    assert (open_ones(bare, real.kind), allowed_hosts(bare)) == ([real], [])


def test_a_gated_command_that_is_called_a_revoke_is_not_carried_out(bare):
    wish = authority.ActionRequest("role.revoke", f"pm@{bare.holder('pm').run_id}", layer="hook")
    id = pending(authority.authorise, bare.tx, bare.holder("coder"), wish, None)
    assert bare.resolve(id, "approve").state == "approved"
    assert bare.resolve(pending(bare.act, "coder", "role.revoke", "pm"), "approve").state == "spent"


@pytest.mark.parametrize("keys", ["tracker queue", "continue block", "restart leave", "approve no"])
def test_a_question_with_the_buss_own_options_is_only_answered(world, coder, keys):
    ref = world.desk.create_task("Cart", "REQ-1", assignee="coder").ref
    coder.move_task(ref, "in-progress")
    options = [Option(key, key, approves=True) for key in keys.split()]
    for option in options:
        asked = coder.ask("Which?", options, option.key, task_ref=ref)
        assert coder.move_task(ref, "in-progress").lock == "coder"
        answered = world.desk.resolve(asked.id, option.key)
        assert (answered.kind, answered.state) == ("question", "answered")
    task = world.desk.get_task(ref)
    assert (task.state, task.lock, world.events("restart")) == ("in-progress", "coder", [])


def test_an_imitation_of_a_landing_does_not_read_as_one(world, coder):
    target = f"local:shop/1 {'a' * 40} refs/heads/main"
    answered = world.desk.resolve(pending(coder.act, "git.merge.protected", target), "approve")
    said = [rendering.matter(answered), *map(sentences.sentence, world.events("decision"))]
    assert [f"git.merge.protected on {target}" in each for each in said] == [True] * 3


def test_each_view_says_what_approving_does(bare):
    real = refused_host(bare)
    (notice,) = mail_queries.unread(bare.tx, "acme", "human", 0, 10)
    views = [
        rendering.decision(real),
        "".join(line.plain for line in pages.decision(real, (), 200)),
        messages.decision(real, None, None)["content"],
        channels.notification(notice, "notice", real, 1, None)[1],
    ]
    assert all("Approving lets coder reach this host from now on" in view for view in views)
    kinds = [*get_args(DecisionKind), "unheard-of"]
    said = {rendering.consequence(msgspec.structs.replace(real, kind=kind)) for kind in kinds}
    assert len(said) == len(kinds)


def stored_without_kind(bare, raiser, question, action=None, target=None, first="approve"):
    """A row as the formats before 8 wrote it."""
    options = [Option(first, "Yes", approves=bool(action) or None), Option("deny", "No")]
    columns = {"business": "acme", "project": "shop", "class": "gated", "route_to": "human"}
    bare.tx.append(
        "decisions",
        id=(id := new_id()),
        raised_by_role=raiser,
        question=question,
        action=action,
        target=target,
        options=msgspec.json.encode(options).decode(),
        **columns,
    )
    return queries.get(bare.tx, id)


def test_a_decision_of_an_earlier_format_has_the_kind_that_raised_it(bare):
    host, cap = (
        f"May coder reach {HOST}, until you withdraw it?",
        "Today's cap for coder is reached",
    )
    rows = [
        ("host", "coder", host, "policy.change", ALLOW),
        (
            "approval",
            "coder",
            f"May coder do policy.change on {ALLOW}?\n\n{host}",
            "policy.change",
            ALLOW,
        ),
        ("question", "coder", host),
        ("cap", "coder", cap, "spend", "more"),
        ("approval", "coder", f"May coder do spend on more?\n\n{cap}", "spend", "more"),
        ("landing", "bus", "May task 1 land?", "git.merge.protected", "1"),
        ("approval", "coder", "May coder do it?", "git.merge.protected", "1"),
        ("landing-host", "bus", host, "policy.change", ALLOW),
        ("launch", "pm", "May pm do it?", "role.launch", "coder"),
        ("revoke", "pm", "May pm do it?", "role.revoke", "coder@1"),
        ("conflict", "bus", "Which?", None, None, "tracker"),
        ("rounds", "bus", "Go on?", None, None, "continue"),
        ("stall", "bus", "What now?", None, None, "restart"),
        ("question", "coder", "Which?", None, None, "tracker"),
    ]
    found = [stored_without_kind(bare, *row[1:]) for row in rows]
    assert [each.kind for each in found] == [row[0] for row in rows]

    real, imitation = found[:2]
    assert refused_host(bare).id == real.id
    bare.resolve(imitation.id, "approve")
    assert allowed_hosts(bare) == []
    bare.resolve(real.id, "approve")
    assert allowed_hosts(bare) == [HOST]
    assert [
        each.kind
        for each in hosts.open_questions(bare.tx, Actor(bare.holder("pm").business, "bus"))
    ] == ["landing-host"]
