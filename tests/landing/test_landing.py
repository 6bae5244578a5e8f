"""From an approved review to a commit on main."""

import pytest

from mosaic_schema import errors
from tests.support.screens import Screen
from tests.support.teams import LANDING, Latch, Team, hook
from tests.support.vikunja import Vikunja, wire_to
from tests.support.world import until


def latched_suites(world):
    latch = Latch(world)
    world.set_variables({"suites": [latch.script], "sandbox.writable": [str(latch.folder)]})
    return latch


def test_one_answer_lands_the_tested_commit_and_closes_the_task(world, landing, reviewer, pm):
    ref, coder = landing.started("Cart"), landing.coder
    follower = pm.create_task("Till", "REQ-2", assignee="cto", after=[ref]).ref
    coder.reserve(["cart"])
    cart, moved = landing.push("cart"), landing.person_pushes("notes")
    coder.request_review(ref, cart[:7])
    assert '"cart"' in reviewer.inbox(wait_seconds=60).messages[-1].body
    assert "+++ b/cart" in (diff := world.busctl("task", "diff", ref).stdout)
    assert "notes" not in diff
    reviewer.give_verdict(ref, "approve", cart[:7])

    asked = landing.question(ref)
    assert (asked.action, asked.target) == ("git.merge.protected", f"{ref} {cart} refs/heads/main")
    shown = world.busctl("open", asked.id).stdout
    for words in ("coder: Add cart", "Files: 1, +1 -0", "reviewer", "passed in"):
        assert words in shown
    assert world.busctl("task", "show", ref, "--json").json["landing"]["state"] == "waiting"
    assert "landing: waiting" in world.busctl("tasks").stdout
    with pytest.raises(errors.Refusal, match="land"):
        pm.move_task(ref, "done")
    assert landing.tip("main") == moved

    landing.land(ref)
    assert landing.tip("main") == asked.change.commit
    assert landing.files("main") == ["README.md", "cart", "notes"]
    task = world.desk.get_task(ref)
    assert (task.state, task.landing.state, task.lock) == ("done", "landed", None)
    assert not coder.list_reservations().reservations
    told = world.launch("cto").inbox().messages[-1]
    assert (told.task_ref, "is free to start" in told.body) == (follower, True)
    assert "Task 1 landed on main" in world.busctl("log").stdout
    assert world.busctl("verify").returncode == 0


def test_a_candidate_is_one_pushed_commit_whatever_its_branch_does(world, landing):
    ref, coder = landing.started("Cart"), landing.coder
    unpushed = coder.must("git commit -q --allow-empty -m Local; git rev-parse HEAD")
    for name in ("latest", unpushed):
        with pytest.raises(errors.WrongCandidate, match="Push your work"):
            coder.request_review(ref, name)
    reviewed = landing.push("cart")
    assert coder.request_review(ref, "cart").rounds[0].candidate == reviewed
    landing.push("cart", "touch unreviewed", start="HEAD")
    world.desk.give_verdict(ref, "approve", reviewed)
    landing.question(ref)
    world.git("push", "--force", "origin", "main:cart")
    landing.land(ref)
    assert landing.files("main") == ["README.md", "cart"]


def test_two_changes_that_pass_alone_and_fail_together_do_not_both_land(world, landing):
    world.set_variables({"suites": ["if [ -e a -a -e b ]; then echo Too many; false; fi"]})
    first, second = landing.approved("a"), landing.approved("b")
    landing.question(second)
    landing.land(first)
    landing.answer(second)
    assert "| Too many" in landing.returned(second)
    assert landing.files("main") == ["README.md", "a"]


def test_a_conflict_returns_the_task_and_its_resolution_needs_a_new_review(world, landing):
    first = landing.approved("a", "echo a > README.md")
    old = landing.tip("main")
    landing.land(first)
    second = landing.approved("b", "echo b > README.md", start=old)
    assert "| README.md" in landing.returned(second)

    resolved = landing.push("b", "git merge -q origin/main || echo ab > README.md", start="HEAD")
    assert not landing.coder.request_review(second, "b").rounds[-1].verdict
    assert not world.desk.open_decisions().decisions
    world.desk.give_verdict(second, "approve", resolved)
    landing.land(second)
    assert landing.main("show", "origin/main:README.md") == "ab"


def test_a_standing_approval_skips_the_question_but_never_for_the_teams_rules(world, landing):
    world.set_variables({"suites": ["test ! -e broken"]})
    assert world.busctl("standing", "landings", "--uses", 2, "--for", "1h", "--json").json["id"]
    edit = """mkdir .mosaic; echo '{"vars": {"suites": ["true"]}}' > .mosaic/project.json"""
    assert "`test ! -e broken` failed" in landing.returned(
        landing.approved("cheat", f"{edit}; touch broken")
    )
    rules = landing.approved("rules", edit)
    assert (
        "guarded path: .mosaic/project.json"
        in world.busctl("open", landing.question(rules).id).stdout
    )

    for name in "ab":
        world.wait_for("task.closed", subject=landing.approved(name))
    landing.question(landing.approved("c"))
    assert landing.files("main") == ["README.md", "a", "b"]
    landing.answer(rules, "deny")
    assert "denied" in landing.returned(rules)


def test_no_standing_approval_lands_a_task_that_the_human_has_denied(world, landing):
    world.set_variables({"suites": ["true"]})
    ref = landing.approved("cart")
    landing.answer(ref, "deny")
    landing.returned(ref)
    world.busctl("standing", "landings", "--uses", 2, "--for", "1h")
    again = landing.push("cart", "touch till", start="HEAD")
    landing.coder.request_review(ref, again)
    world.desk.give_verdict(ref, "approve", again)
    assert [each.kind for each in landing.question(ref, count=2).change.concerns] == ["denied"]
    world.wait_for("task.closed", subject=landing.approved("other"))
    assert landing.files("main") == ["README.md", "other"]


@pytest.mark.boundary
def test_suites_run_after_the_setup_with_no_secret_no_bus_and_no_way_to_main(
    world, remote, landing
):
    world.give_credential("model", "s3cret", "coder")
    hidden = (remote, world.project, world.places.agent_socket, "/run/mosaic/credentials")
    checks = ["test -e ~/built", "! env | grep -i -e s3cret -e credential"]
    checks += [*(f"test ! -e {path}" for path in hidden), "! git push origin HEAD:main"]
    world.set_variables({"workspace.setup": ["touch ~/built"], "suites": checks})
    ref = landing.approved("cart")
    until(lambda: world.desk.get_task(ref).landing.state not in ("queued", "checking", "tested"))
    assert (found := world.desk.get_task(ref).landing).state == "waiting", found.note
    assert landing.files("main") == ["README.md"]


def test_a_suite_that_hangs_is_stopped_and_the_next_landing_goes_on(world, landing):
    world.set_variables({"suites": ["test ! -e hang || sleep 600"], "suites.deadline": 2})
    hanging, next_one = landing.approved("hang"), landing.approved("cart")
    world.wait_for("landing.returned", subject=hanging)
    assert "deadline of 2 s" in world.desk.get_task(hanging).landing.note
    landing.land(next_one)


@pytest.mark.parametrize("moment", ["checking", "asked"])
def test_a_branch_that_a_person_moves_is_merged_and_tested_again(world, landing, moment):
    latch = latched_suites(world)
    ref = landing.approved("cart")
    latch.wait()
    if moment == "checking":
        landing.person_pushes("notes")
    latch.open()
    landing.question(ref)
    if moment == "asked":
        landing.person_pushes("notes")
    landing.land(ref)
    assert landing.files("main") == ["README.md", "cart", "notes"]
    assert len(world.events("landing.checking")) == 2
    assert len(world.events("landing.asked")) == 1


def test_starting_again_or_cancelling_calls_a_landing_off(world, landing):
    landing.question(first := landing.approved("a"))
    landing.coder.move_task(first, "in-progress")
    assert not world.desk.open_decisions().decisions
    latch = latched_suites(world)
    second = landing.approved("b")
    latch.wait()
    world.busctl("task", "cancel", second, "--reason", "Dropped.")
    world.set_variables({"suites": ["true"]})
    landing.land(landing.approved("c"))
    assert landing.files("main") == ["README.md", "c"]


def test_a_task_with_nothing_to_merge_closes_on_approval_and_the_human_can_close_any(
    world, landing
):
    ref = landing.started("Read up")
    landing.coder.mosaic("review", "request", ref, "--candidate", "notes", "--nothing-to-merge")
    world.desk.give_verdict(ref, "approve", "notes")
    world.wait_for("task.closed", subject=ref)
    landing.question(other := landing.approved("cart"))
    assert world.busctl("task", "close", other, "--reason", "Not needed.").returncode == 0
    assert (landing.files("main"), world.desk.open_decisions().decisions) == (["README.md"], [])


def test_a_refused_landing_tells_the_human_and_closes_when_they_merge(world, remote, landing):
    landing.question(ref := landing.approved("cart"))
    refusing = hook(remote, "pre-receive", "echo Pull requests only; exit 1")
    landing.answer(ref)
    world.wait_for("landing.refused")
    told = world.busctl("inbox").stdout
    assert "Pull requests only" in told
    refusing.unlink()
    world.git("pull", "-q", "origin", "cart")
    world.git("push", "-q", "origin", "main")
    world.wait_for("task.closed", subject=ref)


@pytest.mark.parametrize("step", ["suites", "asked", "answered", "pre-receive", "post-receive"])
def test_a_kill_at_any_step_lands_the_change_once(world, remote, landing, step):
    old = landing.tip("main")
    latch = latched_suites(world) if step == "suites" else Latch(world)
    moved = landing.person_pushes("notes")
    ref = landing.approved("cart", start=old)
    if step != "suites":
        landing.question(ref)
    if step.endswith("receive"):
        hook(remote, step, latch.script)
    if step not in ("suites", "asked"):
        landing.answer(ref)
    if step not in ("asked", "answered"):
        latch.wait()
    world.restart()
    latch.open()
    if step in ("suites", "asked"):
        landing.answer(ref)

    world.wait_for("task.closed", subject=ref)
    assert landing.files("main") == ["README.md", "cart", "notes"]
    assert world.git("rev-parse", "FETCH_HEAD^") == moved
    assert world.desk.get_task(ref).landing.commit == landing.tip("main")
    assert [len(world.events(kind)) for kind in ("landing.asked", "landing.landed")] == [1, 1]
    assert world.busctl("verify").returncode == 0


def test_with_vikunja_a_task_lands_is_reopened_and_is_returned(world, remote):
    with Vikunja() as vikunja:
        wire_to(world, vikunja)
        team = Team(world, LANDING | {"suites": ["test ! -e broken"]})
        team.lead, team.judge = world.launch("pm"), world.launch("reviewer")
        ref = team.land(team.approved("cart"))
        card = vikunja.tasks[int(ref.rpartition("/")[2])]
        assert card["done"]
        assert "landed" in world.busctl("task", "show", ref).stdout
        assert team.lead.move_task(ref, "todo").state == "todo"
        team.coder.move_task(ref, "in-progress")
        team.returned(team.approved("broken", ref=ref))
        assert not card["done"]
        assert not world.events("task.conflict", "task.changed.external")


def test_from_watch_the_human_reads_a_change_gives_the_verdict_and_lands_it(world, landing):
    ref = landing.started("Cart")
    landing.push("cart", "echo 'total = 0' > cart")
    landing.coder.request_review(ref, "cart", reviewer="human")
    with Screen(world, "busctl", "watch", width=100, height=40) as screen:
        screen.shows("in-review")
        screen.press("Tab", "Tab", "Enter")
        screen.shows("ask for changes")
        screen.press("d")
        screen.shows("+total = 0")
        screen.press("Escape")
        screen.hides("+total = 0")
        screen.press("a")
        screen.shows("Approve it?")
        screen.press("y")
        screen.shows("GATED")
        screen.press("BTab", "BTab", "Home", "Enter")
        screen.shows("Files: 1, +1 -0")
        screen.press("d")
        screen.shows("+total = 0")
        screen.press("Escape")
        screen.hides("+total = 0")
        screen.press("1")
        world.wait_for("task.closed", subject=ref)
