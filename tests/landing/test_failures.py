"""A failure goes to whoever can mend it. Field cases 83 to 85."""

import pytest

from mosaic_schema import errors
from tests.support.teams import git_that_first, hook
from tests.support.world import until


def mail_to(world, role, words):
    return [each for each in world.desk.inbox(role=role).messages if words in each.body]


@pytest.mark.parametrize("mender", ["task", "person"])
def test_a_failing_branch_holds_the_work_and_its_mending_frees_it(world, landing, mender):
    world.set_variables({"suites": ["! cat broken"]})
    landing.grant()
    landing.person_pushes("broken")
    approved, unreviewed = landing.approved("a"), landing.offered("b")
    world.wait_for("landing.blocked", count=2)
    for role in ("human", "pm"):
        assert len(mail_to(world, role, "main fails by itself")) == 1
    assert mail_to(world, "reviewer", f"Review task {unreviewed}")
    assert [each.id for each in world.desk.brief().stuck if each.kind == "task"] == [
        approved,
        unreviewed,
    ]
    assert "main fails by itself" in world.busctl("tasks", env={"COLUMNS": "400"}).stdout
    landing.verdict(unreviewed)
    world.desk.retry_task(approved)
    world.wait_for("landing.blocked", count=3)

    if mender == "task":
        landing.landed("mend", "git rm -q broken")
    else:
        world.git("revert", "--no-edit", "HEAD")
        world.git("push", "-q", "origin", "main")
    for ref in (approved, unreviewed):
        world.wait_for("task.closed", subject=ref)
    assert not world.events("landing.returned")
    assert (world.desk.brief().needs_you, world.desk.brief().stuck) == ([], [])


def test_a_test_that_passes_on_its_second_try_is_named_in_the_brief(world, landing):
    (folder := world.root / "state").mkdir()
    suite = f"test -e {folder}/tried || ! touch {folder}/tried"
    world.set_variables({"suites": [suite], "sandbox.writable": [str(folder)]})
    landing.grant()
    landing.landed("a")
    brief = world.desk.brief()
    assert "Flaky" in brief.landed[0].text
    assert (suite in brief.landed[0].text, brief.seen) == (True, {"flaky test runs": 1})


def test_trouble_of_the_remote_or_a_credential_costs_no_approval(world, remote, landing):
    refs = [landing.approved(name) for name in "abc"]
    landing.question(refs[-1])

    def is_retried(ref, reason):
        landing.answer(ref)
        world.wait_for("landing.retrying", subject=ref)
        assert reason in world.events("landing.retrying", subject=ref)[0].body["excerpt"]

    (lock := remote / "refs/heads/main.lock").touch()
    is_retried(refs[0], "The remote refused")
    lock.unlink()
    world.wait_for("task.closed", subject=refs[0])

    away = remote.rename(remote.with_name("away"))
    is_retried(refs[1], "cannot be read")
    away.rename(remote)
    world.wait_for("task.closed", subject=refs[1])

    token = world.give_credential("git", "a-token-of-the-bus")
    token.chmod(0o644)
    is_retried(refs[2], "chmod 600")
    assert mail_to(world, "human", "chmod 600")
    token.chmod(0o600)
    world.wait_for("task.closed", subject=refs[2])
    assert not mail_to(world, "coder", "chmod") + mail_to(world, "human", "chmod")
    assert (len(world.events("landing.asked")), world.events("landing.returned")) == (3, [])


@pytest.mark.parametrize(
    ("command", "trouble"),
    [
        ("merge --quiet", "echo 'fatal: write error. Out of diskspace' >&2; exit 128"),
        ("merge --quiet", "kill -9 $$"),
        ("--numstat", "kill -9 $$"),
        ("push --porcelain", '"$git" "$@" >/dev/null; kill -9 $$'),
    ],
)
def test_git_that_fails_for_the_machines_sake_costs_no_approval(world, landing, command, trouble):
    landing.grant()
    landing.push("a")
    (due := world.root / "due").touch()
    once = f"if rm {due} 2>/dev/null; then {trouble}; fi"
    world.env["PATH"] = git_that_first(world, command, once)
    world.restart()
    landing.verdict(ref := landing.coder.request_review(landing.started("a"), "a").ref)
    world.wait_for("task.closed", subject=ref)
    assert (len(world.events("landing.retrying")), world.events("landing.returned")) == (1, [])


def test_a_candidate_that_no_machine_could_check_out_goes_to_its_author(landing):
    landing.coder.must(
        "git switch -qc a; blob=$(git hash-object -w --stdin </dev/null)\n"
        f"git update-index --add --cacheinfo 100644,$blob,{'a' * 300}\n"
        "git commit -qm Long; git push -q origin a"
    )
    ref = landing.coder.request_review(landing.started("a"), "a").ref
    assert "File name too long" in landing.returned(ref)


def test_suites_that_lacked_room_are_the_authors_only_if_they_lack_it_again(world, landing):
    (folder := world.root / "state").mkdir()
    fill = "head -c1 /dev/zero >/dev/full"
    for_a_while = f"echo >>{folder}/tries; test $(wc -l <{folder}/tries) -gt 2 || {fill}"
    suites = [f"test ! -e a || {{ {for_a_while}; }}", f"test ! -e b || {fill}"]
    world.set_variables({"suites": suites, "sandbox.writable": [str(folder)]})
    landing.grant()
    landing.landed("a")
    assert "disk was full" in world.events("landing.retrying")[0].body["excerpt"]
    assert "No space left" in landing.returned(landing.approved("b"))


def test_retry_tries_a_returned_or_a_refused_candidate_with_no_new_review(world, remote, landing):
    world.set_variables({"suites": ["test ! -e a"]})
    landing.grant()
    landing.returned(ref := landing.approved("a"))
    world.set_variables({"suites": ["true"]})
    refusing = hook(remote, "pre-receive", "echo Not today; exit 1")
    assert "in-review" in world.busctl("task", "retry", ref).stdout
    if not world.desk.get_task(ref).rounds[0].verdict:  # It was returned before the verdict came.
        landing.verdict(ref)
    world.wait_for("landing.refused")
    assert "Not today" in landing.coder.mosaic("task", "list").stdout
    refusing.unlink()
    world.desk.retry_task(ref)
    world.wait_for("task.closed", subject=ref)
    assert [len(world.events(kind)) for kind in ("review.requested", "review.verdict")] == [1, 1]
    with pytest.raises(errors.WrongTaskState, match="nothing to try again"):
        world.desk.retry_task(ref)

    rejected = landing.verdict(landing.offered("b"), "changes")
    with pytest.raises(errors.WrongTaskState, match="nothing to try again"):
        world.desk.retry_task(rejected)


def test_the_notice_of_a_failing_branch_goes_once_that_is_mended(world, landing):
    world.set_variables({"suites": ["! grep broken state"], "tracker.pollInterval": 0.1})
    landing.person_pushes("state", text="broken")
    world.wait_for("landing.blocked", subject=(ref := landing.approved("cart")))
    landing.person_pushes("state", text="mended")
    asked = landing.question(ref)
    until(lambda: [item.id for item in world.desk.brief().needs_you] == [asked.id])
