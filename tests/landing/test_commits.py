"""One commit for each task, its undo, and clearing up. Field cases 82, 89 and 91."""

import pytest

from mosaic_schema import errors
from tests.support.packages import need
from tests.support.teams import Latch, hook
from tests.support.world import until

TWO_COMMITS = "echo bug > cart; git add -A; git commit -qm 'Add the cart'; echo mended > cart"
LINEAR = """read old new ref
test $ref != refs/heads/main || test -z "$(git rev-list --merges $old..$new)\""""


def test_a_task_is_one_commit_of_the_operators_and_one_command_undoes_it(world, remote, landing):
    (world.home / ".gitconfig").write_text("[user]\nname = Op Erator\nemail = op@example.invalid\n")
    hook(remote, "pre-receive", LINEAR)
    landing.grant()
    old = landing.tip("main")
    moved = landing.person_pushes("notes")
    ref = landing.started("Cart\n\nReviewed-by: cto")
    landing.landed("cart", TWO_COMMITS, ref=ref, start=old)
    shown = landing.main("log", "-1", "--format=%P%n%an %ce%n%(trailers)", "origin/main")
    assert shown.split("\n") == [
        *(moved, "Op Erator op@example.invalid"),
        *(f"Task: {ref}", "Requirement: REQ-1", "Role: coder", "Reviewed-by: human"),
    ]
    (landed,) = world.desk.brief().landed
    assert landing.tip("main")[:8] in landed.text

    landing.landed("till")
    undone = world.busctl("task", "undo", ref, "--note", "It rounds wrongly.")
    assert "was undone on main" in undone.stdout
    assert landing.files("main") == ["README.md", "notes", "till"]
    brief = world.desk.brief()
    assert ref not in [each.id for each in brief.landed]
    (part,) = brief.requirements
    assert ["was undone" in i.text for i in (*part.ended, *part.waiting) if i.id == ref] == [True]
    world.wait_for("task.reopened", subject=ref)
    assert "It rounds wrongly." in landing.coder.inbox().messages[-1].body
    assert "cannot be undone" in world.busctl("task", "undo", ref).stderr

    landing.coder.move_task(ref, "in-progress")
    landing.approved("cart", "echo rounded >> cart", ref, start="cart")
    world.wait_for("task.closed", subject=ref, count=2)
    assert landing.main("show", "origin/main:cart") == "mended\nrounded"
    assert not world.events("landing.asked")
    assert world.busctl("verify").returncode == 0


@pytest.mark.parametrize("later", ["echo 2 > cart", "touch needs-cart"])
def test_an_undo_that_conflicts_or_fails_becomes_a_task(world, landing, later):
    world.set_variables({"suites": ["test -e cart -o ! -e needs-cart"], "landing.method": "merge"})
    landing.grant()
    ref = landing.landed("cart", TWO_COMMITS)
    assert len(landing.main("rev-list", "origin/main").split()) == 4  # Both, under one merge.
    landing.landed("later", later)
    tip = landing.tip("main")
    assert "a task of its own" in world.busctl("task", "undo", ref).stdout
    task = world.desk.get_task(world.wait_for("task.created", count=3).subject)
    assert (task.title, task.assignee, task.requirement_ref) == ("Undo cart", "coder", "REQ-1")
    assert landing.landing(ref).commit in task.description
    assert (landing.tip("main"), len(world.desk.brief().landed)) == (tip, 2)


@pytest.mark.parametrize("moment", ["pre-receive", "post-receive"])
def test_a_kill_during_an_undo_reverts_once(world, remote, landing, moment):
    landing.grant()
    ref = landing.landed("cart")
    world.wait_for("git.tidied")
    hook(remote, moment, (latch := Latch(world)).script)
    world.desk.undo_task(ref)
    latch.wait()
    world.restart()
    latch.open()
    world.wait_for("landing.undone", subject=ref)
    subjects = landing.main("log", "--format=%s", "origin/main").split("\n")
    assert subjects == ['Revert "cart"', "cart", "Open the shop"]


def test_an_undo_of_what_needs_a_passkey_is_asked_like_any_landing(world, landing):
    ref = landing.land(landing.approved("cart"))
    world.set_variables({"decisions.requireSignature": ["git.merge.protected"]})
    assert "undoing: waiting" in world.busctl("task", "undo", ref).stdout
    with pytest.raises(errors.SignatureRequired):
        landing.answer(ref, count=2)
    landing.answer(ref, "deny", count=2)
    assert (landing.landing(ref).state, len(world.desk.list_tasks().tasks)) == ("landed", 1)


def sign_with_ssh(world, passphrase):
    need("ssh-keygen", "openssh-client")
    key = world.home / f"key{passphrase}"
    world.execute("ssh-keygen", "-qt", "ed25519", "-N", passphrase, "-f", key).check_returncode()
    return {"gpg.format": "ssh", "user.signingKey": key}


def sign_with_gpg(world, passphrase):
    need("gpg", "gnupg")
    name = f"op{passphrase}@example.invalid"
    make = ("--batch", "--pinentry-mode=loopback", "--passphrase", passphrase, "--quick-gen-key")
    world.execute("gpg", "--s2k-count", "65536", *make, name, "ed25519").check_returncode()
    return {"user.signingKey": name}


@pytest.mark.parametrize("sign_with", [sign_with_ssh, sign_with_gpg])
def test_it_is_signed_as_the_operator_signs_and_never_lands_unsigned(world, landing, sign_with):
    def use(passphrase):
        for key, value in (sign_with(world, passphrase) | {"commit.gpgSign": "true"}).items():
            world.git("config", key, value)

    (world.home / ".gnupg").mkdir(0o700)
    (world.home / ".gnupg" / "gpg-agent.conf").write_text("s2k-count 65536\n")
    try:
        use("locked")
        rehearsed = world.busctl("rehearse")
        assert (rehearsed.returncode, "cannot sign unattended" in rehearsed.stdout) == (1, True)
        landing.grant()
        world.wait_for("landing.retrying", subject=(ref := landing.approved("cart")))
        assert "cannot sign unattended" in world.desk.waiting_mail()[-1].body

        use("")
        world.wait_for("task.closed", subject=ref)
        assert "gpgsig" in landing.main("cat-file", "commit", "origin/main")
        assert (world.busctl("rehearse").returncode, world.desk.brief().needs_you) == (0, [])
    finally:
        if sign_with is sign_with_gpg:
            world.execute("gpgconf", "--kill", "all")


def test_landed_branches_go_and_work_that_a_task_can_return_to_stays(world, landing):
    def kept():
        mirror = world.places.data / "mirrors/acme/shop.git"
        return world.git(
            "--git-dir", mirror, "for-each-ref", "--format=%(objectname)", "refs/mosaic"
        ).split()

    landing.grant()
    world.desk.move_task(cancelled := landing.offered("cancelled"), "cancelled")
    ahead = landing.offered("ahead")
    landing.push("ahead", "touch more", start="ahead")
    world.wait_for("task.closed", subject=landing.verdict(ahead))
    world.git("push", "-q", "origin", "main:develop")
    landing.landed("develop", start="origin/develop")
    landing.landed("gone")

    assert world.wait_for("git.tidied").body["ref"] == "refs/heads/gone"
    branches = landing.main("branch", "-r", "--format=%(refname:lstrip=3)").split()
    assert sorted(set(branches) - {"HEAD"}) == ["ahead", "cancelled", "develop", "main"]
    until(lambda: kept() == [world.desk.get_task(cancelled).rounds[0].candidate])
    assert "+++ b/gone" in world.desk.diff("4").text


def test_what_a_person_takes_off_the_branch_is_no_longer_told_as_landed(world, landing):
    world.set_variables({"tracker.pollInterval": 0.1})
    landing.grant()
    forced, rewritten, reverted = (landing.landed(name) for name in ("cart", "till", "shelf"))
    landing.main("reset", "-q", "--hard", "origin/main")
    world.git("rebase", "-q", "--onto", "HEAD~3", "HEAD~2")
    world.git("push", "-q", "--force", "origin", "HEAD:main")
    world.wait_for("landing.rewritten", count=2)
    world.git("revert", "--no-edit", "HEAD")
    world.git("push", "-q", "origin", "HEAD:main")
    world.wait_for("landing.undone", count=2)

    brief = world.desk.brief()
    assert [(e.id, e.commit) for e in brief.landed] == [
        (rewritten, world.git("rev-parse", "HEAD~2"))
    ]
    ended = {item.id: item.text for item in brief.requirements[0].ended}
    assert "A person has taken its commit off main" in ended[forced]
    assert "A person has reverted it" in ended[reverted]
