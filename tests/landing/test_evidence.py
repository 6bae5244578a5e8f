"""What the bus finds before a review, and what a standing approval covers. Field cases 86 to 88."""

import json

import pytest

from mosaic_schema import errors
from tests.support.teams import Latch, hook
from tests.support.world import until


@pytest.fixture
def runs(world, landing):
    """The suite runs each file in tests/, and this gives how often it has."""
    (folder := world.root / "runs").mkdir()
    suite = f"echo >> {folder}/count; for test in tests/*.sh; do sh $test || exit 1; done"
    world.set_variables({"suites": [suite], "sandbox.writable": [str(folder)]})
    landing.person_pushes("tests/fee.sh", text="echo No fee; test ! -e fee\n")
    return lambda: len((folder / "count").read_text())


def test_the_reviewer_is_woken_only_for_what_has_passed_and_gets_the_evidence(
    world, landing, runs, reviewer
):
    ref = landing.offered("fee")
    assert "| No fee" in landing.returned(ref)
    assert (runs(), reviewer.inbox().messages) == (3, [])  # Twice, and then the branch alone.

    landing.grant()
    landing.offered("cart", "echo 1 > cart; echo 'test -e cart' > tests/cart.sh", ref)
    (asked,) = reviewer.inbox(wait_seconds=60).messages
    shown = [world.busctl("task", verb, ref).stdout for verb in ("show", "diff")]
    for text in (asked.body, reviewer.mosaic("task", "show", ref).stdout, *shown):
        assert "Suites: passed in" in text
        assert "tests/cart.sh" in text
    assert (asked.from_role, "REQ-1" in asked.body) == ("coder", True)
    world.wait_for("task.closed", subject=landing.verdict(ref))
    assert runs() == 4


def test_a_weakened_test_is_put_to_the_human_despite_a_grant(world, landing, runs, reviewer):
    landing.grant()
    landing.landed(
        "stricter", "echo 'test -e README.md' >> tests/fee.sh; sed -i '1s/$/ || exit/' tests/fee.sh"
    )
    ref = landing.offered("fee", "touch fee; echo > tests/fee.sh")
    world.wait_for("landing.tested", subject=ref)
    asked = landing.question(landing.verdict(ref))
    views = [("open", asked.id), ("task", "show", ref), ("task", "diff", ref)]
    mail = world.desk.show(ref).mail
    request = next(each.body for each in mail if each.class_ == "REVIEW-REQUEST")
    for text in (request, *(world.busctl(*view).stdout for view in views)):
        assert "It fails the branch's own tests, and changes tests/fee.sh." in text
        assert "| No fee" in text

    granted = world.busctl(
        "standing", "landings", "--uses", 1, "--for", "1h", "--also", "changed-tests"
    )
    assert "changed-tests" in granted.stdout
    world.wait_for("task.closed", subject=ref)
    assert world.busctl("verify").returncode == 0


def test_a_grant_covers_only_the_ordinary_change(world, landing):
    world.set_variables({"landing.guarded": ["deploy/"]})
    landing.person_pushes("tests/test_a.py")
    landing.grant(also=["untested"])
    for name, script, words in [
        ("large", "head -c 5000001 /dev/zero > data", "over 5 MB: data"),
        ("own", "mkdir deploy; touch deploy/keys", "guarded path: deploy/keys"),
        ("gone", "git rm -q tests/test_a.py", "removes a test file: tests/test_a.py"),
    ]:
        assert words in landing.question(landing.approved(name, script)).question
    assert landing.files("main") == ["README.md", "tests/test_a.py"]


def test_a_second_projects_suites_outlast_a_stash_and_untested_work_asks(world, team):
    team.grant()
    ref = team.approved("a")
    assert "no suite to pass" in team.question(ref).question
    team.grant(also=["untested"])
    world.wait_for("task.closed", subject=ref)

    world.git("clone", "-q", team.world.root / "remote.git", other := world.root / "other")
    added = world.busctl("project", "add", other, "--yes", "--suite", "test ! -e broken")
    assert added.returncode == 0, added.stdout + added.stderr
    assert world.git("-C", other, "status", "--porcelain") == ""
    kept = json.loads(world.business_file.read_text())["projects"]["other"]["vars"]
    assert kept["suites"] == ["test ! -e broken"]


def test_a_withdrawn_grant_lands_no_more_and_a_cancel_can_be_too_late(world, remote, landing):
    refs = [landing.approved(name) for name in "abc"]
    landing.question(refs[-1])
    latch = Latch(world)
    hook(remote, "pre-receive", latch.script)
    grant = landing.grant()
    latch.wait()
    assert world.desk.withdraw_standing(grant).used == 1
    with pytest.raises(errors.WrongTaskState, match="too late"):
        world.desk.move_task(refs[0], "cancelled")
    latch.open()
    until(lambda: [landing.landing(ref).state for ref in refs] == ["landed", "waiting", "waiting"])
    assert landing.files("main") == ["README.md", "a"]


def test_no_grant_covers_work_that_was_reviewed_before_an_amendment(world, landing):
    world.desk.add_requirement("A cart.", "REQ-1")
    before = landing.approved("before")
    landing.question(before)
    after = landing.offered("after")
    world.desk.amend_requirement("REQ-1", "A cart with wheels.")
    landing.grant()
    assert "REQ-1 was amended after its review" in landing.question(before, 2).question
    world.wait_for("task.closed", subject=landing.verdict(after))
    landing.land(before, 2)
