"""A candidate is its task's own work. Field cases 79 to 81, and 90."""

import pytest

from mosaic_schema import errors
from tests.support.world import until

REBASE = "git fetch -q; git rebase -q {} ; git push -q --force-with-lease origin HEAD"


def refusal(landing, ref, name):
    with pytest.raises(errors.WrongCandidate) as refused:
        landing.coder.request_review(ref, name)
    return refused.value.message


def follow_the_way_out(landing, words):
    command = words.split("`")[1]
    landing.coder.must(f"{command}; git push -q --force-with-lease origin HEAD")


@pytest.mark.parametrize("fate", ["changes", "cancelled", "never offered"])
def test_work_that_has_not_landed_does_not_land_under_the_next_task(world, landing, fate):
    landing.grant()
    first = landing.started("a")
    landing.push("a")
    if fate != "never offered":
        landing.coder.request_review(first, "a")
    if fate == "changes":
        landing.verdict(first, "changes")
    else:
        world.desk.move_task(first, "cancelled")
    second = landing.started("b")
    landing.push("b", start="a")
    words = refusal(landing, second, "b")
    assert f"the work of task {first}" in words
    if fate == "changes":  # A rebase gives the rejected commit another hash.
        landing.person_pushes("notes")
        landing.coder.must(REBASE.format("origin/main"))
        words = refusal(landing, second, "b")
        assert "a copy" in words

    follow_the_way_out(landing, words)
    landing.coder.request_review(second, "b")
    world.wait_for("task.closed", subject=landing.verdict(second))
    assert {"a", "b"} & set(landing.files("main")) == {"b"}


def test_what_a_person_has_forced_off_stays_off(world, landing):
    clean = landing.tip("main")
    landing.person_pushes("secret")
    landing.question(asked := landing.approved("asked"))
    later = landing.started("later")
    landing.push("later")
    world.git("push", "--force", "origin", f"{clean}:main")
    landing.grant()
    assert "a person has taken off main" in landing.returned(asked)
    assert "a person has taken off main" in refusal(landing, later, "later")

    world.git("reset", "-q", "--hard", clean)
    landing.person_pushes("notes")
    landing.coder.must(REBASE.format("--no-fork-point origin/main"))
    follow_the_way_out(landing, refusal(landing, later, "later"))
    landing.coder.request_review(later, "later")
    world.wait_for("task.closed", subject=landing.verdict(later))
    assert landing.files("main") == ["README.md", "later", "notes"]

    squashed = landing.approved("squashed", "git checkout asked -- secret asked")
    assert "taken off the branch: secret" in landing.question(squashed).question


def test_it_stays_off_also_if_only_a_first_clone_had_it(world, landing):
    clean = landing.tip("main")
    secret, mirror = landing.person_pushes("secret"), world.places.data / "mirrors/acme/shop.git"
    ref = landing.started("a")
    until(lambda: secret in world.execute("git", "ls-remote", mirror).stdout)
    world.git("push", "--force", "origin", f"{clean}:main")
    landing.coder.must(
        "git switch -qc a; touch a; git add a; git commit -qm A; git push -q origin a"
    )
    assert "a person has taken off main" in refusal(landing, ref, "a")


def test_a_candidate_that_changes_nothing_is_refused(world, landing):
    landing.grant()
    done = landing.approved("a")
    world.wait_for("task.closed", subject=done)
    ref, coder = landing.started("b"), landing.coder
    coder.must("git switch -qc b; echo forgotten > b; git push -q origin b")
    assert f"only the work of task {done}" in refusal(landing, ref, "b")
    assert "on main already" in refusal(landing, ref, "main")
    coder.must("git commit -q --allow-empty -m Empty; git push -q origin b")
    assert "--nothing-to-merge" in refusal(landing, ref, "b")

    landing.offered("again", "rm b; echo 1 > a", ref, start="origin/main^")
    assert "on main already" in landing.returned(ref)
    assert [item.id for item in world.desk.brief().landed] == [done]


@pytest.mark.parametrize("method", ["squash", "merge"])
def test_work_lands_after_what_it_builds_on_or_returns_with_it(world, landing, method):
    world.set_variables({"landing.method": method})
    landing.grant()
    first = landing.offered("a", "seq 3 > shared")
    second = landing.approved("b", "seq 4 > shared", start="a")
    world.wait_for("landing.tested", subject=second)
    assert landing.landing(second).note == f"It lands after task {first}."
    diff = world.desk.diff(second).text
    assert ("+4" in diff, "+3" in diff) == (True, False)

    world.wait_for("task.closed", subject=landing.verdict(first))
    world.wait_for("task.closed", subject=second)
    landing.landed("c", "seq 5 > shared", start="b")  # From a branch that has landed and gone.
    subjects = landing.main("log", "--first-parent", "--format=%s", "origin/main").split("\n")
    assert (subjects[:3], landing.main("show", "origin/main:shared").split()[-1]) == (
        list("cba"),
        "5",
    )

    rejected = landing.offered("d")
    above = landing.approved("e", start="d")
    world.wait_for("landing.tested", subject=above)
    landing.verdict(rejected, "changes")
    assert f"the work of task {rejected}" in landing.returned(above)


def test_a_branch_that_goes_on_after_its_squash_and_merges_main_still_lands(world, landing):
    landing.grant()
    landing.landed("a", "echo one > shared")
    landing.person_pushes("shared", text="two\n")
    merge = "git merge -q origin/main || true; echo three > shared"
    landing.landed("b", merge, start="a")
    assert landing.main("show", "origin/main:shared") == "three"


def test_undone_work_does_not_come_back_under_a_task_that_built_on_it(world, landing):
    landing.grant()
    assert world.busctl("task", "undo", landing.landed("a")).returncode == 0
    landing.landed("b", "git merge -q --no-edit origin/main; echo 1 > b", start="a")
    assert landing.files("main") == ["README.md", "b"]


def test_two_tasks_cannot_wait_for_each_other(landing):
    first = landing.offered("a")
    landing.offered("b", start="a")
    landing.push("a", "echo 2 > a", start="b")
    assert "itself builds on this task" in refusal(landing, first, "a")


def test_nobody_approves_a_commit_that_they_have_pushed(world, landing):
    with world.editing("roles/reviewer.json") as definition:
        definition["authority"]["withinRole"].append("git.push.working")
    reviewer, ref = landing.launch("reviewer"), landing.started("a")
    landing.push("mine", run=reviewer)
    commit = landing.push("a", start="origin/mine")
    with pytest.raises(errors.NotPermitted, match="Name another reviewer"):
        landing.coder.request_review(ref, "a", reviewer="reviewer")
    landing.coder.request_review(ref, "a")
    with pytest.raises(errors.NotPermitted, match="You have pushed a commit"):
        reviewer.give_verdict(ref, "approve", commit)
    until(lambda: [each for each in world.desk.waiting_mail() if each.class_ == "REVIEW-REQUEST"])
    assert not reviewer.inbox().messages
