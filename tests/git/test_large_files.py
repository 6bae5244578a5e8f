"""Git LFS through the gate, in both directions."""

import hashlib
import os
import shutil
import socket

import pytest

from tests.support.packages import need
from tests.support.teams import LANDING, Team, decision_in, git_that_first

TRACK = "git lfs track '*.bin' >/dev/null"


@pytest.fixture(autouse=True)
def git_lfs():
    need("git-lfs")


def stored(repository):
    return sorted(path.read_text() for path in repository.glob("lfs/objects/*/*/*"))


def place(text):
    oid = hashlib.sha256(text.encode()).hexdigest()
    return f"lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"


def person_adds(world, name, text, *, push=True):
    """A pushed file's content is then on the remote alone."""
    world.git("lfs", "install", "--local")
    world.git("lfs", "track", "*.bin")
    (world.project / name).write_text(text)
    world.git("add", ".gitattributes", name)
    world.git("commit", "-m", f"Add {name}")
    if push:
        world.git("push", "origin", "main")
        shutil.rmtree(world.project / ".git" / "lfs")


def attempt(run, script, branch="art"):
    """What a push that must fail says."""
    run.must(f"git switch -qC {branch} origin/HEAD; {TRACK}; {script}")
    run.must("git add -A; git commit -qm Add")
    pushed = run.sh(f"git push origin {branch}")
    assert pushed.returncode
    return pushed.stderr


@pytest.mark.parametrize("shared", [False, True])
def test_content_travels_both_ways_in_a_repository_that_starts_using_lfs(world, remote, shared):
    team = Team(world)
    coder = world.launch("coder", confined=True) if shared else team.coder
    reviewer = team.launch("reviewer")
    hook = remote / "hooks" / "pre-receive"
    hook.write_text(f"#!/bin/sh\ntest -e {place('one')}\n")  # Before the ref moves.
    hook.chmod(0o755)
    team.push("art", f"{TRACK}; printf one > 'a b.bin'", run=coder, start="HEAD")
    coder.must("printf two > 'a b.bin'; git commit -qam Two; git push -q --no-verify origin art")
    assert stored(remote) == ["one", "two"]
    assert reviewer.must("git fetch -q; git switch -q art; git status -s; cat *.bin") == "two"

    world.git("clone", "-q", "-b", "art", remote, other := world.root / "other")
    world.git("-C", other, "lfs", "install", "--local")
    (other / "new.bin").write_text("three")
    world.git("-C", other, "add", "new.bin")
    world.git("-C", other, "commit", "-m", "Three")
    world.git("-C", other, "push")
    assert coder.must("git pull -q origin art; cat new.bin") == "three"
    pull = "GIT_LFS_SKIP_SMUDGE=1 git pull -q; head -c 7 new.bin; git lfs pull; cat new.bin"
    assert reviewer.must(pull) == "versionthree"


def test_a_clone_has_content_of_its_own_and_names_what_the_remote_lacks(world, remote, team):
    person_adds(world, "logo.bin", "the logo")
    person_adds(world, "lost.bin", "lost")
    (remote / place("lost")).unlink()
    launched = world.busctl("launch", "coder", "--clone", "--", "true")
    assert "lacks the Git LFS content of lost.bin" in launched.stderr
    assert team.coder.must("git status --porcelain; cat logo.bin") == "the logo"
    assert "store lacks this content" in team.coder.sh("git lfs pull").stderr
    team.coder.must(f"echo spoiled > .git/{place('the logo')}")
    assert stored(remote) == ["the logo"]


def test_a_held_push_sends_no_content_until_it_is_approved(world, remote, team):
    coder = team.coder
    coder.must(f"{TRACK}; printf held > a.bin; git add -A; git commit -qm Held")
    decision = decision_in(coder.sh("git push origin main"))
    assert coder.sh("git push --atomic origin main main:side").returncode
    assert "Use `git push`" in coder.sh("git lfs push origin main").stderr
    assert stored(remote) == []
    world.desk.resolve(decision, "approve")
    coder.must("git push origin main")
    assert stored(remote) == ["held"]


def test_missing_damaged_or_oversized_content_is_refused(world, remote, team):
    world.set_variables({"limits.pushMegabytes": 1})
    coder = team.coder
    said = attempt(coder, "printf gone | git lfs pointer --file=/dev/stdin > a.bin")
    assert "has the Git LFS content of a.bin" in said
    coder.must("git switch -qC bad origin/HEAD")
    coder.must(f"{TRACK}; printf good > a.bin; git add -A; git commit -qm Good")
    said = coder.sh(f"printf evil > .git/{place('good')}; git push origin bad").stderr
    assert "does not have the hash" in said
    said = attempt(coder, "for n in a b; do head -c 600000 /dev/urandom > $n.bin; done")
    assert "`limits.pushMegabytes`" in said
    assert (team.tip("art"), team.tip("bad"), stored(remote)) == (None, None, [])


def test_a_limit_of_zero_is_none(world, remote, team):
    world.set_variables({"limits.pushMegabytes": 0})
    team.push("art", f"{TRACK}; printf one > a.bin")
    assert stored(remote) == ["one"]


def test_a_store_that_refuses_keeps_the_ref_where_it_was(world, remote, team):
    team.coder.must("true")
    (remote / "lfs").write_text("no folder")
    assert "did not take the content of a.bin" in attempt(team.coder, "printf one > a.bin")
    assert team.tip("art") is None
    (remote / "lfs").unlink()
    team.coder.must("git push origin art")
    assert stored(remote) == ["one"]


def test_a_daemon_without_git_lfs_says_so(world, remote, team):
    coder, path = team.coder, world.env["PATH"]
    (programs := world.root / "programs").mkdir()
    for name in ("git", "sh", "cat", "bwrap"):
        (programs / name).symlink_to(shutil.which(name))
    others = [each for each in path.split(os.pathsep) if not shutil.which("git-lfs", path=each)]
    world.env["PATH"] = os.pathsep.join([str(programs), *others])
    world.restart()
    world.env["PATH"] = path
    assert "git-lfs is not installed" in attempt(coder, "printf one > a.bin")
    assert team.push("plain") == team.tip("plain")


def test_only_the_operator_chooses_the_store(world, remote):
    team = Team(world, LANDING | {"suites": ["grep -x one a.bin"]})
    with socket.create_server(("127.0.0.1", 0)) as other:
        other.setblocking(False)
        url = f"http://127.0.0.1:{other.getsockname()[1]}/lfs"
        script = f"{TRACK}; printf one > a.bin; git config -f .lfsconfig lfs.url {url}"
        team.land(team.approved("art", script))
        team.push("more", "printf two > b.bin")
        assert stored(remote) == ["one", "two"]
        assert team.launch("reviewer").must("git switch -q more; cat *.bin") == "onetwo"

        world.busctl("sync")
        assert "git config lfs.url" in attempt(team.coder, "printf three > c.bin", "late")
        world.git("init", "--bare", store := world.root / "store.git")
        world.git("config", "lfs.url", f"file://{store}")
        team.coder.must("git push origin late")
        assert stored(store) == ["three"]
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_rehearsal_and_a_landing_see_content(world, remote):
    person_adds(world, "logo.bin", "the logo")
    suite = "git lfs pull && grep -x 'the logo' logo.bin && ! grep -r oid --include '*.bin' ."
    team = Team(world, LANDING | {"suites": [suite]})
    rehearsed = world.busctl("rehearse")
    assert rehearsed.returncode == 0, rehearsed.stdout + rehearsed.stderr
    ref = team.approved("art", "printf new > new.bin")
    team.question(ref)
    (remote / place("new")).unlink()  # The landing answers for it, whatever came before.
    team.land(ref)
    assert stored(remote) == ["new", "the logo"]


def test_a_project_with_no_remote_exchanges_content_through_sync(world):
    world.commit_project()
    person_adds(world, "logo.bin", "the logo", push=False)
    team = Team(world, LANDING | {"suites": ["grep -x new new.bin || test ! -e new.bin"]})
    assert team.coder.must("cat logo.bin") == "the logo"
    team.land(team.approved("art", "printf new > new.bin"))
    assert world.busctl("backup", world.root / "backup").returncode == 0
    assert stored(world.root / "backup" / "saved-remotes" / "acme" / "shop.git") == ["new"]
    person_adds(world, "late.bin", "late", push=False)
    world.git("config", "user.name", "Operator")
    world.git("config", "user.email", "operator@example.invalid")
    synced = world.busctl("sync")
    assert synced.returncode == 0, synced.stderr
    assert (world.project / "new.bin").read_text() == "new"
    assert team.coder.must("git switch -q main; git pull -q; cat late.bin") == "late"


@pytest.mark.parametrize("step", ["listing", "pack", "content"])
def test_a_silent_remote_does_not_hold_up_a_first_clone(world, remote, team, step):
    person_adds(world, "logo.bin", "the logo")
    world.set_variables({"git.timeout": 1})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/shop.git"
        if step == "listing":
            world.git("remote", "set-url", "origin", url)
        elif step == "pack":
            world.git("config", "--global", "uploadpack.packObjectsHook", "sleep 600; :")
            world.git("config", "--global", "uploadpack.keepAlive", "0")
        else:
            world.git("config", "lfs.url", url)
        launched = world.busctl("launch", "coder", "--clone", "--", "cat", "README.md")
    assert launched.stdout.strip() == "A shop."
    assert "silent for 1 s" in launched.stderr
    assert "`git.timeout`" in launched.stderr


@pytest.mark.parametrize("command", ["fetch --progress", "lfs fetch"])
def test_a_git_that_is_killed_does_not_hold_up_a_first_clone(world, remote, team, command):
    person_adds(world, "logo.bin", "the logo")
    env = {"PATH": git_that_first(world, command, "kill -9 $$")}
    launched = world.busctl("launch", "coder", "--clone", "--", "cat", "README.md", env=env)
    assert launched.stdout.strip() == "A shop."
    assert "git was killed" in launched.stderr
