"""Hand-overs, notices that settle themselves, several businesses, the timeline and the brief."""

import json

import pytest

from mosaic_schema import errors
from mosaic_schema.decisions import Option
from tests.support.hooks import event
from tests.support.screens import Screen
from tests.support.servers import Server
from tests.support.teams import LANDING, Team
from tests.support.world import until


@pytest.fixture
def started(pm, coder):
    return coder.move_task(pm.create_task("Cart", "REQ-1", assignee="coder").ref, "in-progress").ref


def test_a_relaunched_role_is_told_what_it_holds(world, coder, started):
    coder.exit()
    again = world.launch("coder")
    assert again.inbox().messages == []
    assert (
        "Tasks to work on"
        in again.mosaic("hook", "claude", input=event("SessionStart", "/")).stdout
    )


def test_a_role_that_a_reservation_kept_out_hears_when_it_ends(world, coder, cto, started):
    coder.reserve(["src/**"])
    for _ in range(2):
        with pytest.raises(errors.PathReserved):
            cto.reserve(["src/cart.py"])
    world.desk.move_task(started, "cancelled")
    assert ["has ended" in m.body for m in cto.inbox(30).messages] == [True]
    cto.reserve(["src/cart.py"])
    with pytest.raises(errors.PathReserved):
        coder.check_tool(paths=["src/cart.py"])
    cto.exit()
    until(lambda: "src/cart.py" in coder.inbox().messages[-1].body)


def test_a_new_owner_is_told_of_the_work_so_far(world, coder, cto, started):
    coder.request_review(started, "aaa", branch="cart")
    world.desk.give_verdict(started, "changes", "aaa", "Use cents.")
    world.desk.update_task(started, assignee="cto")
    told = cto.inbox().messages[-1].body
    assert all(words in told for words in ("coder had started", '"cart"', "Use cents."))


def test_acting_on_a_notice_acknowledges_it(world, pm, coder, reviewer, started):
    coder.request_review(started, "aaa")
    reviewer.give_verdict(started, "changes", "aaa")
    assert [m.class_ for m in coder.inbox().messages] == ["REVIEW-RESULT"]
    coder.request_review(started, "bbb")
    with pytest.raises(errors.DecisionRequired) as held:
        coder.act("task.reassign", "7")
    world.desk.resolve(decision := held.value.details["decision"], "approve")
    coder.act("task.reassign", "7", decision)
    assert coder.inbox().messages == []
    reviewer.give_verdict(started, "approve", "bbb")
    world.wait_for("task.closed")
    assert ["is closed" in message.body for message in pm.inbox().messages] == [True]
    assert reviewer.inbox().messages == []


def test_only_an_agents_question_takes_the_humans_own_words(world, coder):
    asked = coder.ask("Which store?", [Option("a", "A"), Option("b", "B")], "a").id
    assert world.busctl("answer", asked[:8], "-", input="Neither.\r\n").returncode == 0
    assert "Neither." in coder.inbox().messages[-1].body
    with pytest.raises(errors.DecisionRequired) as held:
        coder.act("deploy", "staging")
    refused = world.busctl("answer", held.value.details["decision"], "Sure.")
    assert "needs approve or deny" in refused.stderr
    assert world.busctl("verify").returncode == 0


def test_several_businesses_and_projects_just_work(world, pm, coder):
    till, other = world.root / "till", world.root / "other"
    for folder in (till / "src", other):
        folder.mkdir(parents=True)
    assert world.busctl("project", "add", till).returncode == 0
    world.busctl("init", "--business", "beta", "--project", other)
    world.desk.reload()
    create = ("task", "create", "--requirement", "R", "--assignee", "coder", "--json")
    refs = [
        world.busctl(*create, f"In {f.name}", cwd=f).json["ref"]
        for f in (world.project, till / "src", other)
    ]
    assert refs == ["local:shop/1", "local:till/1", "local:other/1"]
    assert "--business" in world.busctl(*create, "Nowhere", cwd=world.root).json["message"]

    assert coder.get_task(refs[1]).title == "In src"
    assert coder.move_task(refs[1], "blocked").state == "blocked"
    assert "blocked" in world.busctl("task", "show", "till/1").stdout
    assert all(
        name in world.busctl("tasks").stdout
        for name in ("acme shop/1", "acme till/1", "beta other/1")
    )
    with Screen(world, "busctl", "watch") as screen:
        screen.shows("acme shop/1", "acme till/1", "beta other/1")

    with pytest.raises(errors.DecisionRequired):
        coder.act("deploy", "staging")
    coder.send("human", "Hello.")
    assert [world.desk.status(business=name).open_decisions for name in ("acme", "beta")] == [1, 0]
    assert all(words in world.busctl("inbox").stdout for words in ("acme/coder", "in acme"))
    assert world.busctl("stop", "pm", cwd=world.project).returncode == 0


@pytest.fixture
def night(world):
    world.commit_project()
    world.add_remote()
    team = Team(world, LANDING)
    team.land(team.approved("cart"))
    team.question(team.approved("till"))
    team.coder.move_task(team.started("Tax"), "blocked", reason="No table.")
    team.coder.send("human", "All three are done\x1b[2J.")
    return team


def test_the_brief_keeps_claims_apart_from_what_the_bus_saw_and_fits_a_screen(world, night):
    brief = world.busctl("brief", "--json").json
    assert [
        [item["kind"] for item in brief[part]] for part in ("needsYou", "landed", "stuck", "claims")
    ] == [["decision", "task"], ["task"], ["task"], ["mail"]]
    assert night.tip("main")[:8] in brief["landed"][0]["text"]
    assert [(each["done"], each["tasks"]) for each in brief["requirements"]] == [(1, 3)]
    assert [brief["landed"][0][key] for key in ("files", "added", "removed")] == [1, 1, 0]
    assert [item["text"] for item in brief["requirements"][0]["waiting"]] == [
        '"till" waits for you to approve its landing',
        '"Tax" is blocked: "No table."',
    ]
    assert world.busctl("brief", "--since", "2099-01-01", "--json").json["landed"] == []
    for n in range(40):
        night.coder.send("human", f"Note {n}", class_="BLOCKED" if n % 2 else "INFO")
    shown = world.busctl("brief").stdout
    assert len(shown.splitlines()) <= 23
    assert "\x1b" not in shown
    assert ['"Note 39"' in shown, '"Note 1"' in shown] == [True, False]
    assert '"Note 1"' in world.busctl("brief", "--all").stdout
    assert all(
        words in shown
        for words in ("land on main?", "Agents say, unchecked: 21", "REQ-1: 1 of 3 done")
    )


def test_the_timeline_reads_as_sentences_and_folds_the_routine(world, night):
    shown, raw = (world.busctl("log", "--all", *flags).stdout for flags in ((), ("--raw",)))
    for sentence in ("coder pushed cart", "You reviewed task 1: approve", "Task 1 landed on main"):
        assert sentence in shown
    assert "=" not in shown
    assert 3 * len(shown.splitlines()) < len(raw.splitlines()) == len(world.events())
    assert len(world.busctl("log", "-n", 4).stdout.splitlines()) == 4


def test_the_brief_goes_out_once_a_day_as_a_notification(world):
    with Server() as phone:
        (url := world.home / "url").write_text(f"json://{phone.address}/")
        url.chmod(0o600)
        with world.editing() as business:
            business["notifications"] = {"phone": {"file": str(url)}}
            business["vars"]["brief.at"] = "0:00"
        world.wait_for("message.delivered")
        world.restart()
        world.desk.send("human", "Later.")
        world.wait_for("message.delivered", count=2)
    first, second = (json.loads(request.body)["message"] for request in phone.requests)
    assert ("Landed: nothing" in first, "Later." in second) == (True, True)
