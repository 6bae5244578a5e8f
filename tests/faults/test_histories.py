"""Over random histories, no line reaches main unless it was approved or is a person's own.

Each commit adds a file with one line of its own, so each line says whose it is. The agent does what
a careless one would: it branches from anything, rebases, merges and forces. A person commits,
reverts, undoes tasks and rewinds main. `SEED` and `HISTORIES` choose which histories run.
"""

import os
import random
from contextlib import suppress

import pytest

from mosaic_schema import errors
from tests.faults import trials
from tests.support.world import until

HISTORIES = int(os.environ.get("HISTORIES") or (100 if trials.SOAK else 1))
MOVES = 80 if trials.SOAK else 25
AT_WORK = ("queued", "checking", "approved", "pushing", "retrying")


class History:
    def __init__(self, team, seed):
        self.team, self.world, self.desk = team, team.world, team.world.desk
        self.dice, self.lines, self.told = random.Random(seed), 0, []
        #: The lines that may be on main, the task of each that was offered, and those taken off.
        self.allowed, self.offered_by, self.banned = {"README.md"}, {}, set()
        self.world.set_variables(
            {"suites": [], "landing.method": self.dice.choice(["squash", "merge"])}
        )
        team.grant(1000, ["untested"])

    def tasks(self, *states):
        return [task for task in self.desk.list_tasks().tasks if task.state in states]

    def pick(self, *states):
        return self.dice.choice(self.tasks(*states) or [None])

    def line(self):
        self.lines += 1
        return f"line{self.lines}"

    def on(self, task, script):
        """Whatever fails is given up, as is a push that is held."""
        undo = "git rebase --abort; git merge --abort; git reset -q --hard"
        branch = task.title
        self.team.coder.sh(
            f"git fetch -q; git switch -q {branch} && ({script} || ({undo}))\n"
            f"git push -qf origin {branch}"
        )

    def commit(self):
        name = self.line()
        return f"echo {name} > {name} && git add {name} && git commit -qm {name}"

    def start(self):
        others = [
            task.title for task in self.tasks("in-progress", "in-review", "done", "cancelled")
        ]
        base = self.dice.choice(["origin/main", *others[-2:]])
        task = self.desk.get_task(self.team.started(f"task{self.line()}"))
        self.team.coder.must(f"git fetch -q; git branch -q --no-track {task.title} {base}")
        self.on(task, self.commit())
        self.offer(task)

    def rework(self):
        if task := self.pick("in-progress", "in-review"):
            other = self.pick("in-progress", "in-review", "done").title
            ways = [
                "git rebase -q origin/main",
                "git merge -q --no-edit origin/main",
                self.commit(),
            ]
            ways += [f"git merge -q --no-edit {other}", "git revert --no-edit HEAD"]
            self.on(task, self.dice.choice(ways))
            self.offer(task)

    def offer(self, task):
        try:
            self.team.coder.request_review(task.ref, task.title)
        except errors.WrongCandidate as refusal:
            if "git rebase --onto" in refusal.message and self.dice.random() < 0.7:
                self.on(task, refusal.message.split("`")[1])
                with suppress(errors.WrongCandidate):
                    self.team.coder.request_review(task.ref, task.title)
        self.settle()
        if self.desk.get_task(task.ref).state == "in-review":
            for name in self.shown(task):
                self.offered_by.setdefault(name, task.ref)

    def shown(self, task):
        return {each.path for each in self.desk.diff(task.ref).change.files if each.added}

    def review(self):
        if task := self.dice.choice(
            [t for t in self.tasks("in-review") if not t.rounds[-1].verdict] or [None]
        ):
            verdict = self.dice.choice(["approve", "approve", "approve", "changes"])
            if verdict == "approve":
                self.allowed |= {
                    name for name in self.shown(task) if self.offered_by[name] == task.ref
                }
            self.team.verdict(task.ref, verdict)

    def cancel(self):
        if task := self.pick("in-progress", "in-review"):
            self.desk.move_task(task.ref, "cancelled")

    def undo(self):
        if task := self.pick("done"):
            with suppress(errors.WrongTaskState):
                self.desk.undo_task(task.ref)

    def by_hand(self):
        git, name = self.world.git, self.line()
        self.team.main("reset", "-q", "--hard", "origin/main")
        way, before = self.dice.choice(["commit", "commit", "revert", "rewind"]), self.on_main()
        if way == "commit" or git("rev-list", "--count", "HEAD") == "1":
            self.allowed.add(name)
            self.team.person_pushes(name)
        elif way == "revert":
            git("revert", "--no-edit", "-m", "1", "HEAD")
            git("push", "-q", "origin", "main")
        else:
            git("push", "-qf", "origin", "HEAD^:main")
            self.banned |= before - self.on_main()
        self.banned -= self.on_main()  # A person may put back what they took off.

    def on_main(self):
        return set(self.team.files("main"))

    def settle(self):
        def is_at_work(task):
            state = task.landing and task.landing.state
            return state in AT_WORK or (state, task.state) in [
                ("landed", "in-review"),
                ("returned", "in-review"),
            ]

        until(lambda: not any(map(is_at_work, self.desk.list_tasks().tasks)))

    def play(self):
        moves = [self.start] * 4 + [self.review] * 6 + [self.rework] * 3 + [self.by_hand] * 2
        for _ in range(MOVES):
            move = self.dice.choice([*moves, self.cancel, self.undo])
            self.told.append(move.__name__)
            move()
            self.settle()
            on_main = self.on_main()
            assert on_main <= self.allowed, self.told
            assert not on_main & self.banned, self.told


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(trials.SEED, trials.SEED + HISTORIES))
def test_every_line_on_main_was_approved_or_is_a_persons_own(world, team, seed):
    History(team, seed).play()
    print({kind: len(world.events(f"landing.{kind}")) for kind in ("landed", "undone", "returned")})
    assert world.events("landing.landed")
    assert world.busctl("verify").returncode == 0
