"""The caps on tokens and on dollars, and the reservations that hold them. Field cases 77, 97."""

import json

import pytest

from mosaic_broker.spending import budgets, caps
from mosaic_broker.storage.store import new_id
from mosaic_schema.egress import Account, Amount, Use


def spend(bare, role, cost=None, **figures):
    use = Use(new_id(), bare.time, "measured", **figures)
    run = bare.holder(role).run
    return budgets.account(bare.tx, bare.human.config, run, Account([use]), [cost])[0]


def ask(bare, role, wanted, *others):
    request = Account(asking=True, wanted=wanted)
    return budgets.account(bare.tx, bare.human.config, bare.holder(role).run, request, [], others)


def cap_of(bare, role, unit):
    return next(cap for cap in caps.of(bare.tx, "acme", bare.holder(role).seat) if cap.unit == unit)


def open_decisions(bare):
    query = "SELECT body ->> 'decision' FROM events WHERE kind = 'cap.reached' ORDER BY seq"
    return [id for (id,) in bare.tx.rows(query, ())]


def set_in_project(world, file):
    (world.project / ".mosaic").mkdir(exist_ok=True)
    (world.project / ".mosaic/project.json").write_text(json.dumps({"projectVersion": 1} | file))


def test_the_teams_dollars_are_warned_of_stopped_and_raised_for_the_day(bare):
    bare.world.set_variables({"limits.dollarsPerDay": 1})
    assert not any(spend(bare, role, 0.1).refusal for role in ("coder", "pm") * 4 + ("cto",))
    (warning,) = bare.tx.rows("SELECT body FROM messages", ())
    assert "$0.80 of $1.00 for all of acme" in warning[0]
    assert "cap of $1.00 for all of acme" in spend(bare, "cto", 0.1).refusal
    budget, _ = ask(bare, "reviewer", Amount())
    (decision,) = open_decisions(bare)
    assert (budget.admitted, decision[:8] in budget.refusal) == (False, True)

    assert "$1.00 more for all of acme" in bare.resolve(decision, "approve").target
    assert ask(bare, "reviewer", Amount())[0].admitted
    assert (cap_of(bare, "pm", "dollars").limit, cap_of(bare, "pm", "tokens").limit) == (2, 5e7)
    bare.wait(25 * 3600)
    tomorrow = cap_of(bare, "pm", "dollars")
    assert (tomorrow.used, tomorrow.limit) == (0, 1)


@pytest.mark.parametrize(
    ("team", "project", "holds"),
    [(None, 900, 50), (None, 0, 50), (7.5, 900, 7.5), (900, 7.5, 7.5), (0, 3, 3), (0, 0, None)],
)
def test_a_project_can_only_lower_the_dollars(bare, team, project, holds):
    if team is not None:
        bare.world.set_variables({"limits.dollarsPerDay": team})
    set_in_project(bare.world, {"vars": {"limits.dollarsPerDay": project}})
    assert ask(bare, "coder", Amount())[0].dollars_left == holds


def test_roles_that_are_held_to_different_dollars_do_not_withdraw_each_others_decision(bare):
    set_in_project(bare.world, {"roles": {"coder": {"vars": {"limits.dollarsPerDay": 5}}}})
    assert all(spend(bare, role, 60).refusal for role in ("coder", "pm") * 3)
    assert len(open_decisions(bare)) == 2


def test_a_cached_token_counts_a_tenth_and_use_with_no_price_meets_the_cap_on_tokens(bare):
    bare.world.set_variables({"limits.tokensPerDay": 1000})
    assert spend(bare, "coder", input_tokens=90, cached_tokens=8000, output_tokens=10).left == 100
    assert "cap of 1,000 tokens" in spend(bare, "coder", cached_tokens=991).refusal


def test_the_counts_and_raises_of_an_earlier_format_still_hold(bare):
    day, run = str(caps.day_of(bare.time)), bare.holder("coder").run.id
    old = {"business": "acme", "role": "coder", "run": run, "day": day, "source": "measured"}
    old |= {"input": 100, "cached": 0, "output": 0, "cost_usd": 20.0}
    for total in (100, 200):
        bare.tx.append("usage", id=new_id(), role_total=total, business_total=total, **old)
    raised = {"kind": "cap.raised", "subject": f"acme/coder/{day}", "body": '{"more": 7}'}
    bare.tx.append("events", id=new_id(), **raised)
    assert "$50.00" in spend(bare, "coder", 10, input_tokens=1).refusal
    tokens = cap_of(bare, "coder", "tokens")
    assert (tokens.used, tokens.limit) == (201, 50_000_007)


@pytest.mark.parametrize(
    ("cap", "wanted", "is_shared"),
    [
        ({"limits.businessTokensPerDay": 1000}, Amount(tokens=600), True),
        ({"limits.dollarsPerDay": 1}, Amount(dollars=0.6), True),
        ({"limits.tokensPerDay": 1000}, Amount(tokens=600), False),
    ],
)
def test_what_other_roles_have_reserved_holds_a_request_back_until_it_lapses(
    bare, cap, wanted, is_shared
):
    bare.world.set_variables(cap)
    _, first = ask(bare, "coder", wanted)
    budget, second = ask(bare, "pm", wanted, first)
    assert (budget.admitted, second.amount) == (True, wanted)
    budget, third = ask(bare, "cto", wanted, first, second)
    assert (budget.admitted, budget.refusal, open_decisions(bare)) == (not is_shared, None, [])
    assert third.amount == (Amount() if is_shared else wanted)
    assert ask(bare, "cto", wanted, first, second._replace(business="other"))[0].admitted
    bare.wait(31)
    assert ask(bare, "cto", wanted, first, second)[0].admitted


def test_the_runs_share_what_is_left_in_case_the_daemon_goes_away(bare):
    spend(bare, "coder", 20)
    others = [ask(bare, role, Amount())[1] for role in ("coder", "pm")]
    budget, _ = ask(bare, "cto", Amount(), *others)
    assert (budget.dollars_left, budget.left) == (10, 50_000_000)


@pytest.mark.parametrize(
    ("team", "shop", "blog", "shown"),
    [
        (900, 900, 900, [(None, 900)]),
        (900, 900, 300, [("shop", 900), ("blog", 300)]),
        (900, 300, 5000, [("shop", 300), ("blog", 900)]),
        (0, 0, 300, [("blog", 300)]),
    ],
)
def test_usage_shows_each_projects_cap_as_it_applies(stopped, team, shop, blog, shown):
    world = stopped
    for folder, cap in ((world.project, shop), (world.root / "blog", blog)):
        (folder / ".mosaic").mkdir(parents=True, exist_ok=True)
        variables = {"projectVersion": 1, "vars": {"limits.tokensPerDay": cap}}
        (folder / ".mosaic" / "project.json").write_text(json.dumps(variables))
    with world.editing() as business:
        business["projects"]["blog"] = {"root": str(world.root / "blog")}
        business["vars"] |= {"limits.tokensPerDay": team, "limits.businessTokensPerDay": 7000}
    world.start_daemon()
    caps = world.desk.usage().caps
    assert [cap.role for cap in caps[:2]] == ["all", "all"]
    assert [(cap.project, cap.limit) for cap in caps if cap.role == "coder"] == shown
    assert [(cap.project, cap.limit) for cap in caps if cap.role == "all"] == [
        (None, 7000),
        (None, 50),
    ]
    assert ("acme/coder in blog" in world.busctl("usage").stdout) == (shown[0][0] is not None)
