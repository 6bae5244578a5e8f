"""Confined runs in their own clones, and the steps by which their work reaches main."""

import re
import shutil
from functools import cached_property

from mosaic_schema.errors import WrongTaskState
from tests.support.packages import need
from tests.support.runs import Run
from tests.support.world import until

LANDING = {"suites": ["test -e README.md"]}


def decision_in(result):
    """The decision that a held push names."""
    assert result.returncode, result.stderr
    return re.search(r"(?i)decision ([0-9a-f]{8})", result.stderr)[1]


class Latch:
    """A shell command, `script`, that waits until the test lets it go on."""

    def __init__(self, world, name="latch"):
        self.folder = world.root / name
        self.folder.mkdir()
        (self.folder / "shut").touch()
        self.script = (
            f"touch {self.folder}/reached; while [ -e {self.folder}/shut ]; do sleep 0.02; done"
        )

    def wait(self):
        until((self.folder / "reached").exists)

    def open(self):
        (self.folder / "shut").unlink()


def git_that_first(world, words, script):
    """A PATH whose git runs `script` before a command like `words`. `$git` is the real one."""
    pattern = words.replace(" ", "?")
    (folder := world.root / "git-first").mkdir()
    (folder / "git").write_text(
        f"#!/bin/sh\ngit={shutil.which('git')}\n"
        f'case "$*" in *{pattern}*) {script};; esac\nexec "$git" "$@"\n'
    )
    (folder / "git").chmod(0o755)
    return f"{folder}:{world.env['PATH']}"


def hook(remote, name, script):
    (path := remote / "hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


class Team:
    def __init__(self, world, variables=()):
        need("bwrap", "bubblewrap")
        self.world = world
        self.lead = self.judge = world.desk
        world.set_variables(variables)

    def launch(self, role):
        return Run(self.world, role, cloned=True)

    @cached_property
    def coder(self):
        return self.launch("coder")

    @property
    def remote(self):
        """As the operator's git names it."""
        stand_in = self.world.places.data / "remotes" / "acme" / "shop.git"
        return "origin" if self.world.git("remote") else stand_in

    def tip(self, branch):
        listed = self.world.git("ls-remote", self.remote, f"refs/heads/{branch}")
        return listed.partition("\t")[0] or None

    def files(self, branch):
        self.world.git("fetch", "-q", self.remote, branch)
        return self.world.git("ls-tree", "-r", "--name-only", "FETCH_HEAD").split()

    def push(self, branch, script=None, run=None, start="origin/HEAD"):
        """Pushes a branch with one commit, which by default adds a file. Returns the commit."""
        return (
            (run or self.coder)
            .must(
                f"git fetch -q; git switch -qC {branch} {start}; {script or f'echo 1 > {branch}'}\n"
                f"git add -A; git commit -qm 'Add {branch}'; git push -q origin {branch}\n"
                "git rev-parse HEAD"
            )
            .split()[-1]
        )

    def started(self, title):
        ref = self.lead.create_task(title, "REQ-1", assignee="coder").ref
        return self.coder.move_task(ref, "in-progress").ref

    def approved(self, branch, script=None, ref=None, **options):
        """A task whose candidate has just been approved."""
        ref, commit = ref or self.started(branch), self.push(branch, script, **options)
        self.coder.request_review(ref, branch)
        try:
            self.judge.give_verdict(ref, "approve", commit)
        except WrongTaskState:  # The bus was quicker.
            assert self.world.desk.get_task(ref).landing.state == "returned"
        return ref

    def offered(self, branch, script=None, ref=None, **options):
        """A task whose candidate has just been put up for review."""
        ref = ref or self.started(branch)
        self.push(branch, script, **options)
        return self.coder.request_review(ref, branch).ref

    def verdict(self, ref, verdict="approve"):
        self.judge.give_verdict(ref, verdict, self.world.desk.get_task(ref).rounds[-1].candidate)
        return ref

    def grant(self, uses=50, also=None):
        return self.world.desk.grant_standing(
            "bus", "git.merge.protected", "*", uses, 3600, also=also
        ).id

    def landed(self, branch, script=None, **options):
        """Under a grant."""
        ref = self.approved(branch, script, **options)
        self.world.wait_for("task.closed", subject=ref)
        return ref

    def landing(self, ref):
        return self.world.desk.get_task(ref).landing

    def main(self, *arguments):
        """What git says in the operator's checkout, once it has fetched."""
        # A fetch fails if the bus deletes a landed branch just then.
        until(lambda: self.world.execute("git", "fetch", "-q", "--prune", "origin").returncode == 0)
        return self.world.git(*arguments)

    def question(self, ref, count=1):
        asked = self.world.wait_for("landing.asked", subject=ref, count=count)
        return self.world.desk.show(asked.body["decision"]).decision

    def answer(self, ref, choice="approve", count=1):
        self.world.desk.resolve(self.question(ref, count).id, choice)

    def land(self, ref, count=1):
        self.answer(ref, count=count)
        self.world.wait_for("task.closed", subject=ref)
        return ref

    def returned(self, ref, count=1):
        """The mail that tells the author."""
        self.world.wait_for("landing.returned", subject=ref, count=count)
        until(lambda: self.world.desk.get_task(ref).state == "in-progress")
        return self.coder.inbox().messages[-1].body

    def person_pushes(self, name, branch="main", text="by hand\n"):
        git = self.world.git
        git("pull", "-q", "origin", branch)
        (self.world.project / name).parent.mkdir(parents=True, exist_ok=True)
        (self.world.project / name).write_text(text)
        git("add", name)
        git("commit", "-qm", f"Add {name} by hand")
        git("push", "-q", "origin", f"HEAD:{branch}")
        return git("rev-parse", "HEAD")
