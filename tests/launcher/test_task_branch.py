"""Where a clone is put for a turn, and that no work is lost on the way."""

import os
import subprocess

import pytest

from mosaic_broker.launcher.task_branch import prepare


def sh(script):
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def work_on(number, round=0, branch=None):
    return prepare(f"local:shop/{number}@{round}", None, branch or f"task-{number}")


@pytest.fixture(autouse=True)
def clone(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.setenv(f"GIT_{name}", "coder")
    monkeypatch.chdir(tmp_path)
    sh("git init -qb main up; cd up; echo 1 > a; git add .; git commit -qm A; git clone -q . ../my")
    monkeypatch.chdir(tmp_path / "my")


def test_each_task_gets_back_its_own_branch_and_its_uncommitted_work():
    work_on(1)
    sh("git switch -qc mine; echo 2 > a; git add a; echo 3 > a; echo 4 > new")
    before = sh("git status --short --branch; git diff; git diff --cached")
    sh("cd ../up; echo 5 > b; git add .; git commit -qm B")
    assert "new branch" in work_on(2)
    assert sh("git status --short --branch; ls").split() == ["##", "task-2", "a", "b"]
    for _ in range(2):  # The second is a restart.
        assert "mine" in work_on(1)
        assert sh("git status --short --branch; git diff; git diff --cached") == before
    assert sh("git stash list") == ""


@pytest.mark.parametrize("operation", ["merge", "rebase", "cherry-pick"])
def test_a_conflict_holds_up_no_other_task_and_is_kept(operation):
    work_on(1)
    sh("echo 2 > a; git commit -qam Mine; cd ../up; echo 3 > a; git commit -qam Theirs")
    sh(f"git fetch -q; ! git {operation} origin/main; echo half-mended >> a")
    assert "new branch" in work_on(2)
    assert sh("git status --short; cat a") == "3"
    said = work_on(1)
    assert sh("git branch --show-current; git log -1 --format=%s").split() == ["task-1", "Mine"]
    if operation == "rebase":
        assert "kept in stash@{0}" in said
        assert "half-mended" in sh("git show stash:a")
    else:
        assert "half-mended" in sh("cat a")
    if operation == "merge":
        assert len(sh("git commit -qam Merge; git log -1 --format=%p").split()) == 2


def test_a_review_is_at_its_candidate_and_stray_commits_are_kept():
    candidate = sh("cd ../up; git switch -qc cart; git commit -qm C --allow-empty; git rev-parse @")
    stray = sh("git switch -qd; git commit -qm Stray --allow-empty; touch notes; git rev-parse @")
    said = prepare("local:shop/1@1", commit=candidate)
    assert sh("git status --short; git rev-parse HEAD") == candidate
    assert sh(f"git rev-parse kept-{stray[:12]}") == stray
    assert "belongs to no task" in said
    assert "cart" in work_on(1, 1, "cart")  # As for a task that another role has started.
    assert sh("git rev-parse HEAD") == candidate


def test_a_new_task_never_takes_over_a_branch_that_only_has_its_name():
    sh("cd ../up; git switch -qc task-1; git commit -qm Old --allow-empty")
    for _ in range(2):
        prepare("local:shop/1@0", None, "task-1", None, True)
        assert sh("git branch --show-current; git log --format=%s").split() == ["task-1-2", "A"]


def test_what_cannot_be_prepared_is_said_and_nothing_is_forced():
    sh("echo b > .git/info/exclude; echo mine > b")
    sh("cd ../up; echo 2 > b; git add .; git commit -qm B")
    assert "could not prepare" in work_on(1)
    assert sh("cat b; rm b; mv ../up ../gone") == "mine"
    said = work_on(1)
    assert ("new branch" in said, "The fetch failed" in said) == (True, True)
