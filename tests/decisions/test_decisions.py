import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mosaic_broker.config import loading
from mosaic_broker.decisions import queries, questions, standing
from mosaic_broker.server.callers import Human
from mosaic_broker.storage.stores import open_stores
from mosaic_schema import errors
from mosaic_schema.decisions import Ask, Option
from mosaic_schema.standing import GrantStanding
from tests.support.bare_bus import pending

STORES = [Option("pg", "Postgres"), Option("lite", "SQLite")]
HOUR = 3600


def notices(run):
    return [(m.from_role, m.class_, m.decision) for m in run.inbox().messages]


BOTH = {"delivery": "pm", "technical": "cto"}


@pytest.mark.parametrize(
    ("arbiters", "role", "action", "route"),
    [
        (BOTH, "coder", "task.reassign", "pm"),
        (BOTH, "coder", "review.verdict", "cto"),
        (BOTH, "cto", "task.scope.change", "pm"),
        (BOTH, "pm", "task.priority.change", "cto"),
        (BOTH, "cto", "review.verdict", "pm"),
        ({"delivery": "pm", "technical": "pm"}, "pm", "task.priority.change", "human"),
        ({"delivery": "pm"}, "pm", "task.priority.change", "human"),
        ({"delivery": "pm"}, "coder", "review.verdict", "human"),
        ({"delivery": "pm", "technical": "reviewer"}, "coder", "review.verdict", "human"),
    ],
)
def test_a_cross_role_action_goes_to_a_qualified_arbiter_who_did_not_ask(
    bare, arbiters, role, action, route
):
    for name in ("coder", "cto"):
        with bare.world.editing(f"roles/{name}.json") as definition:
            definition["authority"]["crossRole"].append("review.verdict")
    with bare.world.editing() as business:
        business["arbiters"] = arbiters

    decision = queries.get(bare.tx, pending(bare.act, role, action, "T-1"))
    assert (decision.class_, decision.route_to) == ("cross-role", route)
    with pytest.raises(errors.NotPermitted, match="their own request"):
        bare.resolve(decision.id, "approve", role)
    assert bare.resolve(decision.id, "approve", route != "human" and route).closed_by == route


@pytest.mark.parametrize(
    "edit",
    [
        lambda business: business["arbiters"].pop("technical"),
        lambda business: business["roles"]["cto"]["vars"].update(authority=[]),
    ],
    ids=["office", "action"],
)
def test_an_arbiter_who_lost_the_right_leaves_the_decision_to_the_human(bare, edit):
    id = pending(bare.act, "pm", "task.priority.change", "T-1")
    with bare.world.editing() as business:
        edit(business)
    with pytest.raises(errors.NotPermitted, match="the human must answer"):
        bare.resolve(id, "approve", "cto")
    assert bare.resolve(id, "approve").state == "approved"


def test_an_approval_lapses_a_day_after_it_is_given_and_an_open_decision_never_does(bare):
    used, unused = (pending(bare.act, "coder", "deploy", target) for target in "AB")
    bare.wait(1000 * HOUR)
    assert questions.expire(bare.tx, bare.human.config) is None
    for id in (used, unused):
        bare.resolve(id, "approve")

    bare.wait(24 * HOUR - 1)
    assert bare.act("coder", "deploy", "A", used).decision == used
    bare.wait(2)
    with pytest.raises(errors.ApprovalLapsed):
        bare.act("coder", "deploy", "B", unused)
    assert pending(bare.act, "coder", "deploy", "B") != unused


def test_the_lifetime_of_an_approval_is_the_raisers_setting(bare):
    bare.world.set_variables({"decisions.approvalTtl": "5m"}, "coder")
    ids = [pending(bare.act, role, "deploy", "A") for role in ("coder", "pm")]
    lapses = [bare.resolve(id, "approve").lapses_at for id in ids]
    assert lapses == [bare.tx.later(300), bare.tx.later(24 * HOUR)]


def test_a_denial_is_repeated_for_an_hour_and_disturbs_nobody(bare):
    id = pending(bare.act, "coder", "deploy", "A")
    bare.resolve(id, "deny")
    head = bare.tx.head
    bare.wait(HOUR - 1)
    with pytest.raises(errors.DecisionDenied, match=id):
        bare.act("coder", "deploy", "A")
    assert bare.tx.head == head

    bare.wait(2)
    assert pending(bare.act, "coder", "deploy", "A") != id
    with pytest.raises(errors.DecisionDenied):
        bare.act("coder", "deploy", "A", id)


def test_a_decision_past_its_time_cannot_be_answered_even_before_it_is_closed(bare):
    id = pending(bare.act, "coder", "deploy", "A", expires_in_seconds=60)
    assert questions.expire(bare.tx, bare.human.config) == pytest.approx(60, abs=0.01)
    bare.wait(61)
    with pytest.raises(errors.DecisionClosed, match="expired"):
        bare.resolve(id, "approve")


def test_a_free_question_authorises_nothing_whatever_its_options_claim(bare):
    options = [Option("approve", "Deploy A", approves=True), Option("deny", "Do not")]
    question = questions.ask(bare.tx, bare.holder("coder"), Ask("Deploy A?", options, "approve"))
    answered = bare.resolve(question.id, "approve")
    assert (answered.route_to, answered.state, answered.lapses_at) == ("human", "answered", None)
    with pytest.raises(errors.ApprovalMismatch, match="a question"):
        bare.act("coder", "deploy", "A", question.id)


def test_each_class_of_action_is_settled_by_its_own_party(world, coder, pm, cto):
    allowed = coder.act("git.push.working", "cart")
    assert (allowed.class_, allowed.decision) == ("within-role", None)
    cross = pending(coder.act, "task.reassign", "T-1")
    gated = pending(coder.act, "task.close", "T-1")
    listed = world.busctl("inbox", "--json").json["decisions"]
    assert [(d["id"], d["class"], d["action"], d["target"], d["raisedByRole"]) for d in listed] == [
        (gated, "gated", "task.close", "T-1", "coder"),
        (cross, "cross-role", "task.reassign", "T-1", "coder"),
    ]
    assert notices(pm) == [("bus", "DECISION", cross)]
    assert [[d.id for d in run.open_decisions().decisions] for run in (coder, pm, cto)] == [
        [cross, gated],
        [cross],
        [],
    ]

    for run, id in ((coder, cross), (cto, cross), (coder, gated), (pm, gated)):
        with pytest.raises(errors.NotPermitted):
            run.resolve(id, "approve")
    with pytest.raises(errors.NotPermitted):
        cto.outcome(cross)
    with pytest.raises(errors.InvalidParameter, match="approve, deny"):
        pm.resolve(cross, "maybe")

    assert pm.mosaic("resolve", cross[:8], "approve").returncode == 0
    assert world.busctl("resolve", gated[:8], "deny").returncode == 0
    assert notices(pm) == []
    assert notices(coder) == [("bus", "DECISION", cross), ("bus", "DECISION", gated)]
    assert coder.act("task.reassign", "T-1", cross).class_ == "cross-role"
    with pytest.raises(errors.DecisionClosed, match="denied"):
        world.desk.resolve(gated, "approve")


def test_an_approval_is_bound_to_role_action_and_target(world, coder, pm):  # Field case 11.
    id = pending(coder.act, "deploy", "A*")
    world.desk.resolve(id, "approve")
    for run, action, target in (
        (coder, "deploy", "B"),
        (coder, "deploy", "AB"),
        (coder, "deploy", "a*"),
        (coder, "spend", "A*"),
        (pm, "deploy", "A*"),
    ):
        with pytest.raises(errors.ApprovalMismatch):
            run.act(action, target, id)
    assert pending(coder.act, "deploy", "A*") == id

    coder.exit()
    assert world.launch("coder").act("deploy", "A*", id).decision == id


def test_repeated_asks_make_one_decision_and_racing_uses_spend_it_once(world, coder):
    (id,) = {pending(coder.act, "deploy", "A") for _ in range(20)}  # Field case 12.
    assert [decision.id for decision in world.desk.open_decisions().decisions] == [id]
    assert world.sql("SELECT to_role, decision FROM messages") == [("human", id)]

    world.desk.resolve(id, "approve")
    together = threading.Barrier(8)

    def spend():
        with coder.client() as client:
            client.who_am_i()
            together.wait()
            return client.act("deploy", "A", id)

    with ThreadPoolExecutor(8) as pool:
        racers = [pool.submit(spend) for _ in range(8)]
    outcomes = sorted(type(racer.exception() or racer.result()).__name__ for racer in racers)
    assert outcomes == ["Allowed"] + ["ApprovalSpent"] * 7
    assert len(world.events("action.allowed")) == 1
    assert pending(coder.act, "deploy", "A") != id


def test_an_answer_after_a_restart_counts_and_ends_the_raisers_wait(world, coder):  # Field case 13.
    id = pending(coder.act, "deploy", "A")
    assert coder.outcome(id, 0.01).state == "open"
    world.restart()
    with ThreadPoolExecutor() as pool, coder.client() as waiter:
        waiting = pool.submit(waiter.outcome, id, 60)
        coder.who_am_i()
        world.desk.resolve(id, "approve", "Mind the cache.")
        assert (waiting.result().state, waiting.result().closed_by) == ("approved", "human")
    (told,) = coder.inbox().messages
    assert f"{id} is approved by human" in told.body
    assert "Mind the cache." in told.body

    coder.act("deploy", "A", id)
    world.restart()
    with pytest.raises(errors.ApprovalSpent):
        coder.act("deploy", "A", id)


def test_a_question_is_seen_superseded_and_answered(world, coder, cto):
    first = coder.ask("Which store?", STORES, "lite", domain="technical")
    assert (first.class_, first.route_to) == ("cross-role", "cto")
    assert not coder.outcome(first.id).seen
    for _ in range(2):
        assert cto.outcome(first.id).seen
        world.desk.open(first.id)
    assert [event.actor_role for event in world.events("decision.seen")] == ["cto", "human"]

    for options, recommendation in ((STORES, "csv"), (STORES[:1], "pg"), (STORES * 2, "pg")):
        with pytest.raises(errors.InvalidParameter):
            coder.ask("Which?", options, recommendation, supersedes=first.id)
    with pytest.raises(errors.NotPermitted):
        cto.ask("Which?", STORES, "pg", supersedes=first.id)

    second = coder.ask("Which, for carts?", STORES, "pg", "technical", supersedes=first.id[:8])
    assert (second.supersedes, coder.outcome(first.id).state) == (first.id, "withdrawn")
    assert [decision.id for decision in cto.open_decisions().decisions] == [second.id]
    with pytest.raises(errors.DecisionClosed):
        cto.resolve(first.id, "pg")
    assert world.desk.resolve(second.id, "lite").state == "answered"
    assert "The choice is lite." in coder.inbox().messages[-1].body


def test_a_within_role_decision_is_closed_at_once_and_mails_nobody(world, coder):
    made = coder.decide("Which store?", STORES, "lite", "One file is enough.")
    assert (made.class_, made.state, made.closed_by) == ("within-role", "answered", "coder")
    with pytest.raises(errors.InvalidParameter):
        coder.decide("Which store?", STORES, "csv")
    assert [e.kind for e in world.events("decision", "message")] == [
        "decision.raised",
        "decision.resolved",
    ]


def test_a_reload_changes_authority_on_an_open_connection(world, coder, pm):
    coder.act("git.push.working", "cart")
    by_arbiter = pending(coder.act, "task.reassign", "T-1")
    pm.resolve(by_arbiter, "approve")

    world.set_variables({"authority": ["message.send"]}, "coder")
    assert coder.outcome(pending(coder.act, "git.push.working", "cart")).route_to == "human"
    with pytest.raises(errors.ApprovalMismatch, match="human's to approve"):
        coder.act("task.reassign", "T-1", by_arbiter)
    assert coder.outcome(pending(coder.act, "task.reassign", "T-1")).class_ == "gated"

    world.set_variables({"authority": ["git.push.working"]}, "coder")
    assert coder.act("git.push.working", "cart").class_ == "within-role"


def test_act_exits_as_the_contract_says_and_names_each_outcome(world, coder):
    def act(target, *flags, action="deploy"):
        result = coder.mosaic("act", action, "--target", target, *flags, "--json")
        return result.returncode, result.json.get("error")

    assert act("cart", action="git.push.working") == (0, None)
    assert act("A", action="deplyo") == (1, "UnknownName")
    asked = coder.mosaic("act", "deploy", "--target", "A", "--json")
    id = asked.json["decision"]
    assert (asked.returncode, asked.json["error"]) == (3, "DecisionRequired")
    assert act("A", "--decision", id) == (3, "DecisionRequired")
    world.desk.resolve(id, "approve")
    assert act("B", "--decision", id) == (1, "ApprovalMismatch")
    assert act("A", "--decision", id[:8]) == (0, None)
    assert act("A", "--decision", id) == (1, "ApprovalSpent")

    world.set_variables({"decisions.approvalTtl": 0.001})
    lapsed, denied, withdrawn = (pending(coder.act, "deploy", target) for target in "LDW")
    world.desk.resolve(lapsed, "approve")
    world.desk.resolve(denied, "deny")
    coder.withdraw(withdrawn)
    expired = pending(coder.act, "deploy", "E", expires_in_seconds=0.05)
    assert world.wait_for("decision.expired").subject == expired
    assert f"{expired} is expired" in coder.inbox().messages[-1].body
    assert act("L", "--decision", lapsed) == (1, "ApprovalLapsed")
    assert act("D", "--decision", denied) == (1, "DecisionDenied")
    assert act("W", "--decision", withdrawn) == (1, "DecisionWithdrawn")
    assert act("E", "--decision", expired) == (1, "DecisionExpired")
    assert world.desk.inbox().messages == world.desk.open_decisions().decisions == []


def test_an_approval_is_for_one_project(world, coder):
    with pytest.raises(errors.DecisionRequired) as asked:
        coder.act("deploy", "staging")
    world.desk.resolve(decision := asked.value.details["decision"], "approve")
    coder.exit()
    with world.editing() as business:
        business["projects"]["blog"] = business["projects"]["shop"]
    with pytest.raises(errors.ApprovalMismatch, match="project shop"):
        world.launch("coder", "--project", "blog").act("deploy", "staging", decision)


def test_a_clock_that_jumps_ahead_and_back_revives_no_approval(stopped):
    def state_at(offset):
        ledger.clock = lambda: time.time() + offset
        ledger.begin_turn()
        return queries.get(ledger, decision).state

    config = loading.load(stopped.places)
    human, request = Human(config, {}), GrantStanding("coder", "deploy", "*", 1, 3600)
    with open_stores(config.data_root, config.data_root) as stores:
        ledger = stores.ledger
        decision = standing.grant(ledger, human, request).id
        assert [state_at(offset) for offset in (0, 7200, 0)] == ["approved", "lapsed", "lapsed"]
        later = standing.grant(ledger, human, request).id
    with open_stores(config.data_root, config.data_root) as stores:
        ledger = stores.ledger
        assert (state_at(0), queries.get(ledger, later).state) == ("lapsed", "approved")
