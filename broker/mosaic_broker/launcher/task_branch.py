"""Puts a role's clone where a turn needs it: on the task's branch, or at a review's candidate.

`python -m mosaic_broker.launcher.task_branch TARGET COMMAND...` runs inside the sandbox, because an
agent can write the clone's settings, and git runs the programs that they name. It prints one line
of JSON, which is what the agent is told, and then becomes the harness.

Nothing is forced. Uncommitted work goes into a stash under its task's name, and comes back with
that task. The clone's settings hold which task it is on, and the branch that each was left on.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

_FETCH_SECONDS, _GIT_SECONDS = 300, 1800
_CURRENT, _CANDIDATE = "mosaic.task", "mosaic.candidate"
_STASHED, _NO_TASK = "mosaic: ", "no task"
#: What each operation leaves in .git while it is unfinished.
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "sequencer": "cherry-pick",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "MERGE_HEAD": "merge",
}


class Failed(Exception):
    """Its message becomes part of what the agent is told."""


def git(*arguments: str, seconds: float = _GIT_SECONDS) -> str:
    command = ["git", "-c", "core.hooksPath=/dev/null", *arguments]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failed(f"`git {arguments[0]}` did not finish ({type(error).__name__})") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[:400]
        raise Failed(f"`git {arguments[0]}` said {json.dumps(said)}")
    return os.fsdecode(done.stdout).strip()


def ask(*arguments: str) -> str:
    """Empty if git has no answer."""
    try:
        return git(*arguments)
    except Failed:
        return ""


def commit_of(name: str) -> str:
    return ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")


def _unused_branch(wanted: str) -> str:
    """A free name for a branch, since another team may have had a task with this number."""
    name, number = wanted, 1
    while commit_of(f"refs/heads/{name}") or commit_of(f"refs/remotes/origin/{name}"):
        number += 1
        name = f"{wanted}-{number}"
    return name


class Clone:
    def __init__(self, key: str, base: str | None) -> None:
        #: The task and its round, as `REF@ROUND`.
        self.key = key
        self.task = key.rpartition("@")[0]
        self.notes: list[str] = []
        self.git_dir = Path(git("rev-parse", "--absolute-git-dir"))
        # No other process of the run is alive, so this is from one that was killed.
        (self.git_dir / "index.lock").unlink(missing_ok=True)
        self.fetched = self._fetch()
        self.base = base or self._default_branch()
        self.previous = ask("config", "--local", _CURRENT)
        self.here = self._branch()
        if self.previous and self.here not in ("", self.base):
            git("config", "--local", f"mosaic.{self.previous}.branch", self.here)

    def go_to_branch(self, wanted: str, *, is_new: bool) -> str:
        left_on = ask("config", "--local", f"mosaic.{self.key}.branch")
        if left_on and commit_of(f"refs/heads/{left_on}"):
            branch = left_on
        else:
            branch = _unused_branch(wanted) if is_new else wanted
        if not self.previous and self.here not in ("", self.base, branch):
            self.notes.append(f"It was on {json.dumps(self.here)}. Look there for earlier work.")
        local, pushed = commit_of(f"refs/heads/{branch}"), f"refs/remotes/origin/{branch}"
        words = f"Your workspace is on this task's branch, {json.dumps(branch)}"
        if branch != self.here:
            self._stash_work()
            if local:
                git("switch", "--no-overwrite-ignore", "--", branch)
            elif commit_of(pushed):
                git("switch", "--no-overwrite-ignore", "--create", branch, "--track", pushed)
            else:
                start = f"refs/remotes/origin/{self.base}"
                git("switch", "--no-overwrite-ignore", "--no-track", "--create", branch, start)
                words = f"Your workspace is on a new branch for it, {json.dumps(branch)}, "
                words += f"from the head of origin/{self.base}"
        git("config", "--local", _CURRENT, self.key)
        git("config", "--local", "push.autoSetupRemote", "true")
        self._restore_work()
        if local and commit_of(pushed) and ask("rev-list", "-1", f"{local}..{pushed}"):
            self.notes.append(f"origin/{branch} has commits that your branch lacks.")
        return f"{words}."

    def go_to_commit(self, commit: str) -> str:
        if not commit_of(commit):
            git("fetch", "--quiet", "origin", "--end-of-options", commit, seconds=_FETCH_SECONDS)
        if self.previous != self.key or commit_of("HEAD") != commit_of(commit):
            self._stash_work()
            git("switch", "--no-overwrite-ignore", "--detach", commit_of(commit))
        git("config", "--local", _CURRENT, self.key)
        git("config", "--local", _CANDIDATE, commit_of(commit))
        return (
            f"Your workspace is at the candidate {commit[:12]}, on no branch. "
            f"`git diff origin/{self.base}...HEAD` shows its change."
        )

    def _fetch(self) -> bool:
        try:
            git("fetch", "--quiet", "--prune", "origin", seconds=_FETCH_SECONDS)
        except Failed as failure:
            self.notes.append(
                f"The fetch failed, so what you have of origin may be old: {failure}."
            )
            return False
        return True

    def _default_branch(self) -> str:
        head = "refs/remotes/origin/HEAD"
        if self.fetched and not commit_of(head):
            ask("remote", "set-head", "origin", "--auto")
        if not commit_of(head):
            raise Failed("origin has no default branch yet")
        return git("symbolic-ref", head).removeprefix("refs/remotes/origin/")

    def _branch(self) -> str:
        """Also the one that is being rebased."""
        name = ask("symbolic-ref", "--quiet", "HEAD")
        for folder in ("rebase-merge", "rebase-apply"):
            if not name and (file := self.git_dir / folder / "head-name").is_file():
                name = file.read_text(errors="surrogateescape").strip()
        return name.removeprefix("refs/heads/") if name.startswith("refs/heads/") else ""

    def _stash_work(self) -> None:
        """Keeps whatever a switch would lose, or would carry into another task."""
        head, merging = commit_of("HEAD"), commit_of("MERGE_HEAD")
        if not head:
            return
        owner = self.previous.rpartition("@")[0] or _NO_TASK
        is_kept = ask("for-each-ref", "--count=1", "--contains", head, "refs/heads", "refs/remotes")
        if not is_kept and head != ask("config", "--local", _CANDIDATE):
            git("branch", "--force", f"kept-{head[:12]}", head)
            self.notes.append(f"Commits that were on no branch are on kept-{head[:12]}.")
        if git("ls-files", "--unmerged", "--", ":/"):  # A stash cannot hold a conflict.
            git("add", "--update", "--", ":/")
        unfinished = {name for file, name in _OPERATIONS.items() if (self.git_dir / file).exists()}
        if git("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules"):
            label = f"{_STASHED}{owner}, {head} {merging}".strip()
            git("stash", "push", "--include-untracked", "--message", label)
            if owner == _NO_TASK:
                self.notes.append(
                    "Uncommitted work that belongs to no task is in `git stash list`."
                )
        for operation in unfinished:
            ask(operation, "--quit")

    def _restore_work(self) -> None:
        """Only onto the commit that it was made on, where it cannot conflict."""
        mark = f"{_STASHED}{self.task}, "
        for line in ask("stash", "list", "--format=%gd %gs").splitlines():
            name = line.split()[0]
            _, found, commits = line.partition(mark)
            if not found:
                continue
            head, _, merging = commits.partition(" ")
            is_clean = not git("status", "--porcelain", "--ignore-submodules")
            if head == commit_of("HEAD") and is_clean and ask("stash", "pop", "--index", name):
                self.notes.append("Your uncommitted work on it is back in place.")
                if merging:
                    (self.git_dir / "MERGE_HEAD").write_text(f"{merging}\n")
                    self.notes.append("Your merge is unfinished. Look for conflict markers.")
            else:
                self.notes.append(f"Uncommitted work on it, from {head[:12]}, is kept in {name}.")
            return


def prepare(
    key: str,
    base: str | None = None,
    branch: str | None = None,
    commit: str | None = None,
    is_new: bool = False,
) -> str:
    """Returns what the agent is told."""
    clone = None
    try:
        clone = Clone(key, base)
        if commit:
            words = clone.go_to_commit(commit)
        else:
            words = clone.go_to_branch(branch or "", is_new=is_new)
    except (Failed, OSError) as failure:
        goal = f"check out {commit}" if commit else "switch to a branch for this task alone"
        words = (
            f"The bus could not prepare your workspace: {failure}. Look at `git status` and "
            f"`git stash list`, and {goal} before you go on."
        )
    return " ".join([words, *(clone.notes if clone else [])])


def main(target: str, *command: str) -> None:
    print(json.dumps(prepare(*json.loads(target))), flush=True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores both.
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
