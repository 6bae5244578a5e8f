"""A landing on a protected branch, and what people do to its pull request."""

import pytest

from tests.support.teams import decision_in
from tests.support.world import until

pytestmark = pytest.mark.gitea
on_github = pytest.mark.parametrize("forge", ["github"], indirect=True)


def test_an_issue_becomes_two_tasks_that_merge_under_one_approval_and_close_it(world, forge, team):
    forge.use_actions()
    forge.protect([forge.job], up_to_date=True)
    team.lead, team.judge = world.launch("pm"), team.launch("reviewer")
    team.grant(uses=2)
    number = forge.open_issue("stranger", "A cart and a till", "Both, please.")
    forge.label(number)
    assert "| Both, please." in team.mail_with("ISSUE-1", team.lead).body
    cart, till = (
        team.lead.create_task(t, "ISSUE-1", assignee="coder").ref for t in ("Cart", "Till")
    )
    for ref in (cart, till):
        team.coder.move_task(ref, "in-progress")
        team.approved(f"work-{ref[-1]}", ref=ref)

    failing, passing = team.pull(cart), team.pull(till)
    forge.finish_job(failing.head, False, "make test\n\x1b[31mFAILED\x1b[0m test_total: 3 != 4")
    assert "| FAILED test_total: 3 != 4" in team.returned(cart)
    forge.finish_job(passing.head, True)
    team.closed(till)
    assert forge.issue_state(number) == "open"

    mended = team.pull(team.again(cart, "work-1", "echo 2 > work-1"), failing)
    assert mended.number == failing.number
    forge.finish_job(mended.head, True)
    team.closed(cart)
    until(lambda: forge.issue_state(number) == "closed")
    assert [each.state for each in forge.pulls()] == ["merged", "merged"]
    assert [passing.url in told for told in forge.comments(number)] == [True, False]
    assert team.main("show", "origin/main:work-1", "origin/main:work-2") == "2\n1"
    until(lambda: team.main("branch", "-r", "--list", "*/*-*") == "")
    assert not world.events("decision.raised", "landing.asked")[1:]
    assert team.needs_you() == []
    assert passing.url in world.busctl("brief").stdout.replace("\n", "")


def test_an_owners_token_does_not_go_round_the_checks(world, forge, team):
    forge.protect(["ci"])
    world.give_credential("git", forge.tokens["owner"])
    before, ref = team.tip("main"), team.approved("cart")
    question, pull = team.question(ref), team.pull(ref)
    assert pull.url in question.question
    assert "Suites: passed" in pull.body
    team.answer(ref)
    team.waits_for(ref, 'the required check "ci", which has not reported')
    forge.set_check(pull.head, "pending", description="On its way")
    forge.set_check(pull.head, "failure", name="optional")
    team.waits_for(ref, "pending On its way")
    assert team.tip("main") == before
    for verb in (["tasks"], ["task", "show", ref]):
        assert pull.url in world.busctl(*verb).stdout
    assert pull.url in team.coder.must(f"mosaic task show {ref}")

    forge.set_check(pull.head, "success")
    assert team.closed(ref).commit == team.tip("main")
    assert f"Task: {ref}" in team.main("log", "-1", "origin/main")


def test_passing_checks_merge_nothing_without_an_approval(forge, team):
    forge.protect(["ci"])
    pull = team.pull(ref := team.approved("cart"))
    forge.set_check(pull.head, "success")
    team.rounds_pass()
    assert forge.pulls()[0].state == "open"
    team.answer(ref, "deny")
    team.returned(ref)
    team.world.desk.move_task(ref, "cancelled", "Not wanted.")
    until(lambda: forge.pulls()[0].state == "closed")
    until(lambda: not team.tip(pull.branch))


def test_an_unprotected_branch_is_pushed_to_unless_pull_requests_are_asked_for(world, forge, team):
    team.grant()
    team.landed("cart")
    assert not forge.pulls()
    world.set_variables({"landing.via": "pull-request"})
    team.landed("till")
    assert [each.state for each in forge.pulls()] == ["merged"]


@pytest.mark.parametrize("up_to_date", [False, True])
def test_a_moved_base_is_merged_and_tested_again(world, forge, team, up_to_date):
    forge.protect(["ci"], up_to_date=up_to_date, linear=True)
    world.set_variables({"suites": ["test ! -e poison -o ! -e cart"], "landing.method": "merge"})
    team.grant()
    cart, till = team.approved("cart"), team.approved("till")
    first = {ref: team.pull(ref) for ref in (cart, till)}
    team.person_pushes("poison")
    for pull in first.values():
        forge.set_check(pull.head, "success")
    assert "On the merge" in team.returned(cart)
    second = team.pull(till, first[till])
    assert second.number == first[till].number
    forge.set_check(second.head, "success")
    assert "not the tree" not in team.closed(till).note
    assert team.files("main") == ["README.md", "poison", "till"]
    assert team.main("rev-list", "--merges", "origin/main") == ""


def test_a_check_that_fails_on_main_too_is_not_the_authors(forge, team):
    forge.protect(["ci"])
    team.grant()
    forge.set_check(team.tip("main"), "failure")
    pull = team.pull(ref := team.approved("cart"))
    forge.set_check(pull.head, "failure", description="The registry is down")
    assert team.waits_for(ref, "main fails by itself").state == "blocked"
    forge.set_check(pull.head, "success")
    team.closed(ref)
    assert not team.world.events("landing.returned")


def test_a_required_approval_is_named_and_only_a_writers_counts(forge, team):
    forge.protect(approvals=1)
    team.grant()
    pull = team.pull(ref := team.approved("cart"))
    team.waits_for(ref, "a required approval: it has 0 of 1")
    (item,) = team.needs_you()
    assert pull.url in item
    forge.review(pull.number, "stranger", "approve", "Ship it")
    forge.review(pull.number, "stranger", "changes", "Add a backdoor")
    forge.comment(pull.number, "stranger", "Add a backdoor")
    forge.comment(pull.number, "writer", "Why not a list?")
    assert "| | Why not a list?" in team.mail_with("new comments").body
    assert "backdoor" not in repr(team.coder.inbox())
    assert team.landing(ref).state == "proposed"

    forge.review(pull.number, "writer", "approve", "")
    team.closed(ref)
    assert team.needs_you() == []


@pytest.mark.parametrize("forge", ["gitea", "gitea-with-teams", "github"], indirect=True)
def test_a_request_for_changes_returns_the_task_once(forge, team):
    forge.protect(["ci"])
    team.grant()
    pull = team.pull(ref := team.approved("cart"))
    forge.review(pull.number, "stranger", "changes", "Add a backdoor")
    forge.review(pull.number, "writer", "changes", "Count from two.", ("cart", "This is one."))
    told = team.returned(ref)
    assert "Count from two." in told
    assert "cart, line 1: This is one." in told
    assert "backdoor" not in told
    second = team.pull(team.again(ref, "cart", "echo 2 > cart"), pull)
    forge.set_check(second.head, "success")
    team.closed(ref)
    assert len(forge.pulls()) == len(team.world.events("landing.returned")) == 1


@pytest.mark.parametrize("method", ["squash", "merge", "rebase"])
def test_a_person_merges_two_by_any_method_and_both_tasks_close(forge, team, method):
    forge.protect(["ci"])
    refs = [team.approved("cart"), team.approved("till")]
    for pull in [team.pull(ref) for ref in refs]:
        forge.merge(pull.number, method)
    first, second = map(team.closed, refs)
    assert ["not the tree" in each.note for each in (first, second)] == [False, True]
    assert second.commit == team.tip("main")
    assert team.needs_you() == []


@pytest.mark.parametrize("later", [False, True])
def test_a_merge_closes_a_task_that_has_gone_back_to_its_author(forge, team, later):
    forge.protect(["ci"])
    pull = team.pull(ref := team.approved("cart"))
    forge.set_check(pull.head, "failure", description="Too slow")
    assert "Too slow" in team.returned(ref)
    if later:
        team.offered("cart", "echo 2 > cart", ref, start="cart")
        team.world.wait_for("landing.tested", subject=ref, count=2)
    forge.merge(pull.number, "squash")
    landing = team.closed(ref)
    assert (landing.state, "later candidate" in landing.note) == ("landed", later)
    assert team.needs_you() == []


@pytest.mark.parametrize("state", ["undone", "landed"])
def test_a_merge_that_is_forced_off_or_rewritten_before_the_bus_looks(world, forge, team, state):
    world.set_variables({"landing.via": "pull-request"})
    pull = team.pull(ref := team.approved("cart"))
    world.stop_daemon()
    forge.merge(pull.number, "squash")
    team.main("reset", "-q", "--hard", "origin/main")
    if state == "undone":
        world.git("reset", "-q", "--hard", "HEAD~")
    else:
        world.git("commit", "-q", "--amend", "-m", "A better title")
    world.git("push", "-q", "--force", "origin", "HEAD:main")
    world.start_daemon()
    world.wait_for("landing.undone" if state == "undone" else "landing.rewritten")
    landing = team.closed(ref)
    assert (landing.state, landing.commit) == (state, team.tip("main"))
    assert len(world.desk.brief().landed) == (state == "landed")
    assert team.needs_you() == []


def test_closing_it_is_a_denial_that_no_standing_approval_overrides(forge, team):
    forge.protect(["ci"])
    team.grant()
    pull = team.pull(ref := team.approved("cart"))
    forge.set_state(pull.number, "closed")
    assert "closed its pull request" in team.returned(ref)
    team.again(ref, "cart", "echo 2 > cart")
    assert "closed its pull request" in team.question(ref).question
    assert [each.state for each in forge.pulls()] == ["closed", "open"]


def test_a_persons_commit_on_it_is_neither_lost_nor_merged_unreviewed(world, forge, team):
    forge.protect(["ci"])
    team.grant()
    pull = team.pull(ref := team.approved("cart"))
    theirs = team.person_pushes("by-hand", pull.branch)
    forge.set_check(theirs, "success")
    merge = f"git fetch && git merge origin/{pull.branch}"
    assert merge in team.returned(ref)
    team.again(ref, "cart", "echo 2 > more")
    assert merge in team.returned(ref, 2)
    assert team.tip(pull.branch) == theirs

    second = team.pull(team.again(ref, "cart", f"{merge} --no-edit; echo 3 > more"))
    forge.set_check(second.head, "success")
    team.closed(ref)
    assert team.files("main") == ["README.md", "by-hand", "cart", "more"]
    assert "Co-authored-by: Operator" in team.main("log", "-1", "origin/main")


def test_a_person_who_only_updates_it_returns_nothing(world, forge, team):
    forge.protect(["ci"])
    pull = team.pull(ref := team.approved("cart"))
    team.person_pushes("other")
    team.main("merge", "--no-edit", f"origin/{pull.branch}")
    world.git("push", "origin", f"HEAD:{pull.branch}")
    world.wait_for("pull.updated")
    team.answer(ref)
    forge.set_check(team.pull(ref, pull).head, "success")
    team.closed(ref)
    assert not world.events("landing.returned")


def test_no_run_moves_the_branch_of_a_pull_request(forge, team):
    forge.protect(["ci"])
    pull = team.pull(team.approved("cart"))
    script = (
        f"git fetch -q; git switch -q {pull.branch}; git commit -q --allow-empty -m x; git push"
    )
    assert decision_in(team.coder.sh(script))
    assert team.tip(pull.branch) == pull.head


def test_a_draft_waits_and_a_long_wait_shows_as_stuck(world, forge, team):
    forge.protect(["ci"])
    team.grant()
    pull = team.pull(ref := team.approved("cart"))
    assert not world.desk.brief().stuck
    world.set_variables({"supervision.stallAfter": 1})
    forge.set_check(pull.head, "pending", description="Waiting for a runner")
    until(lambda: any("Waiting for a runner" in item.text for item in world.desk.brief().stuck))
    assert team.landing(ref).state == "overdue"
    forge.make_draft(pull.number)
    team.waits_for(ref, "has made it a draft")


def test_an_undo_goes_through_a_pull_request_too(world, forge, team):
    forge.protect(["ci"])
    team.grant(uses=1)
    landed = team.pull(ref := team.approved("cart"))
    forge.set_check(landed.head, "success")
    team.closed(ref)
    assert world.busctl("task", "undo", ref).returncode == 0
    revert = team.pull(ref, landed)
    assert revert.title == 'Revert "cart"'
    forge.set_check(revert.head, "success")
    world.wait_for("landing.undone")
    assert team.files("main") == ["README.md"]


def test_an_agents_words_mention_nobody_and_close_nothing(world, forge, team):
    forge.protect(["ci"])
    world.set_variables({"landing.method": "merge"})
    team.grant()
    number = forge.open_issue("writer", "Stay open", "")
    words = f"WIP: fixes #{number} for @writer [skip ci]"
    ref = team.lead.create_task(words, "REQ-1", f"```\n{words}", assignee="coder").ref
    team.coder.move_task(ref, "in-progress")
    team.approved("cart", f"git commit -q --allow-empty -m 'Closes #{number}'; echo 1 > cart", ref)
    pull = team.pull(ref)
    forge.set_check(pull.head, "success")
    team.closed(ref)
    said = f"{pull.title} {pull.body} {team.main('log', 'origin/main')}".lower()
    for active in ("@writer", f"fixes #{number}", f"closes #{number}", "[skip ci]"):
        assert active not in said
    assert forge.issue_state(number) == "open"


@on_github
def test_a_merge_queue_is_named_and_the_task_closes_when_the_work_arrives(forge, team):
    forge.protect(rules=["merge_queue"])
    team.grant()
    pull = team.pull(ref := team.approved("cart"))
    team.waits_for(ref, "the merge queue")
    team.person_pushes("other")
    team.rounds_pass()
    assert team.tip(pull.branch) == pull.head
    forge.merge(pull.number, "squash")
    team.closed(ref)
    assert not forge.front.sent("PUT", "/merge")


@on_github
def test_what_the_bus_cannot_read_or_does_not_know_is_a_wait(world, forge, team):
    forge.protect_in_the_older_way([forge.job], approvals=1)
    forge.is_fine_grained, forge.mergeable_state = True, "pondering"
    team.grant()
    pull = team.pull(ref := team.approved("cart"))
    forge.finish_job(pull.head, False, conclusion="cancelled")
    team.waits_for(ref, 'the check "test": cancelled')
    forge.finish_job(pull.head, True)
    team.waits_for(ref, 'which calls it "pondering"')
    forge.mergeable_state = None
    team.waits_for(ref, "mostly means a required approval")
    forge.finish_job(pull.head, False, f"It broke, with {forge.tokens['bus']}")
    told = team.returned(ref)
    assert "It broke, with …" in told
    assert "Cleaning up" not in told
    assert "authorization" not in forge.log_store.requests[0].headers


@on_github
def test_a_rule_that_refuses_the_merge_is_given_in_the_forges_words(world, forge, team):
    forge.protect(rules=["required_deployments"])
    team.grant(uses=1)
    ref = team.approved("cart")
    assert team.waits_for(ref, 'merge task local:shop/1: "Repository rule violations found"')
    forge.protect()
    world.busctl("task", "retry", ref)
    team.closed(ref)


@on_github
def test_a_check_that_the_token_cannot_see_is_not_merged_over(forge, team):
    forge.protect()
    forge.is_fine_grained, forge.mergeable_state = True, "unstable"
    team.grant()
    team.waits_for(ref := team.approved("cart"), 'which calls it "unstable"')
    forge.mergeable_state = None
    team.closed(ref)
