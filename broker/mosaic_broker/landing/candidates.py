"""Checks that a candidate is its task's own work, at the request and again at each merge.

Each commit that the candidate has and the branch lacks is one of these:

- The task's own.
- Landed already, inside another task's squash. The merge then starts from that commit.
- Part of another task's open candidate. This one then lands after that, or returns with it.
- Foreign, which is refused: another task's that has not landed, or one that a person has taken off
  the branch.

A rebase or a cherry-pick gives a commit a new hash, and keeps its patch, its subject and its
author's time. Those three are its *fingerprint*, by which a copy of a foreign commit is known too.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NoReturn

from mosaic_broker.git import changesets
from mosaic_broker.git import queries as git_queries
from mosaic_broker.git.mirror import REMOVED, Mirror
from mosaic_broker.landing import lifecycle, queries
from mosaic_broker.repositories.git import Git
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks import queue
from mosaic_schema import limits
from mosaic_schema.errors import WrongCandidate
from mosaic_schema.inert import short

_Standing = Literal["landed", "open", "closed"]
_NOTHING = (
    "Commit your work, push it, and name that commit. If the task needs no commit, request the "
    "review with `--nothing-to-merge`."
)


class _Commit(NamedTuple):
    hash: str
    parents: list[str]
    #: The author's time, and the subject.
    origin: str


@dataclass
class Ancestry:
    #: The task's own commits, the newest first, each with its fingerprint. A merge has none.
    own: dict[str, str | None] = field(default_factory=dict)
    #: The last commits of the work under them: what has landed, and what is still open.
    landed: dict[str, str] = field(default_factory=dict)
    open: dict[str, str] = field(default_factory=dict)
    #: Those of `landed` whose squash the candidate has merged as well.
    merged_again: set[str] = field(default_factory=set)

    @property
    def after(self) -> list[str]:
        """The tasks that are to land first."""
        return sorted(set(self.open.values()))


@dataclass
class Candidate:
    mirror: Mirror
    read: Callable[[], Ledger]
    business: str
    ref: str
    commit: str
    branch: str
    head: str | None
    #: For each task whose work it has, and whose landing still stands, the commit of that.
    _landed_in: dict[str, str] = field(default_factory=dict, init=False)

    async def inspect(self) -> Ancestry:
        """Raises WrongCandidate, with the way out."""
        git = self.mirror.git
        commits = await self._beyond_the_branch(self.commit)
        if not commits:
            self._refuse(f"is on {self.branch} already, so it changes nothing", _NOTHING)
        removed = await self._beyond_the_branch(f"--glob={REMOVED}*")
        self._refuse_removed(commits, {each.hash for each in removed})
        if len(commits) > limits.COMMITS_PER_CANDIDATE:
            most = limits.COMMITS_PER_CANDIDATE
            self._refuse(f"has over {most} commits", "Squash them, or split the task.")
        origins = {each.origin for each in commits}
        alike = [each for each in removed if each.origin in origins]
        prints = await _fingerprints(git, commits + alike)
        gone = {prints.get(each.hash) for each in alike} - {None}
        self._refuse_removed(commits, {hash for hash in prints if prints[hash] in gone})

        found = await self._sort(commits, prints)
        if not found.own:
            whose = " and ".join(sorted({*found.landed.values(), *found.open.values()}))
            self._refuse(f"has only the work of task {whose}", _NOTHING)
        for tip, task in found.landed.items():
            squash = self._landed_in.get(task)
            if squash and await self.mirror.contains(self.commit, squash):
                found.merged_again.add(tip)
        under = list(filter(None, [self.head, *found.landed, *found.open]))
        fork = await git.ask("merge-base", self.commit, *under) if under else None
        if under and not fork:
            way_out = f"Make your change again on a new branch from origin/{self.branch}."
            self._refuse(f"shares no history with {self.branch}", way_out)
        if fork and await changesets.have_one_tree(git, fork, self.commit):
            self._refuse("changes no file", _NOTHING)
        return found

    async def _sort(self, commits: list[_Commit], prints: dict[str, str]) -> Ancestry:
        """Gives each commit to a task. The ancestors of another task's commit go with it."""
        hashes = [each.hash for each in commits]
        offers = queries.offers(self.read(), self.business, hashes, list(prints.values()))
        pushes = git_queries.first_pushes(self.read(), self.business, hashes)
        standings = {
            each: await self._standing(*each) for each in {(o.ref, o.candidate) for o in offers}
        }
        found = Ancestry()
        #: For the parents of another task's commit, how that stands and whose it is.
        inherited: dict[str, tuple[_Standing, str]] = {}
        for hash, parents, _ in commits:
            same = [each for each in offers if each.commit == hash]
            copied = [o for o in offers if o.fingerprint and o.fingerprint == prints.get(hash)]
            tasks = {standings[o.ref, o.candidate]: o.ref for o in same if o.ref != self.ref}
            mine = {standings[o.ref, o.candidate] for o in same if o.ref == self.ref}
            standing, task = inherited.get(hash, (None, self.ref))
            if "landed" in tasks or "landed" in mine:
                standing, task = "landed", tasks.get("landed", self.ref)
            elif standing == "open" and mine:
                problem = f"has the work of task {task}, which itself builds on this task"
                self._refuse(problem, "Make your change on this task's own branch.")
            elif "open" in tasks and not mine:
                standing, task = "open", tasks["open"]
            elif tasks and not mine:
                self._refuse_foreign(hash, tasks["closed"], "has not landed and is not in review")
            elif not (standing or mine):
                self._check_unoffered(hash, copied, standings, pushes.get(hash))
            if not standing:
                found.own[hash] = prints.get(hash)
                continue
            if inherited.get(hash) != (standing, task):
                (found.landed if standing == "landed" else found.open)[hash] = task
            inherited |= dict.fromkeys(parents, (standing, task))
        return found

    def _check_unoffered(
        self,
        hash: str,
        copied: list[queries.Offer],
        standings: dict[tuple[str, str], _Standing],
        pushed: git_queries.Pushed | None,
    ) -> None:
        is_known = any(
            o.ref == self.ref or standings[o.ref, o.candidate] == "landed" for o in copied
        )
        if copied and not is_known:
            self._refuse_foreign(hash, copied[0].ref, "has not landed. This is a copy of it")
        if pushed and pushed.task not in (None, self.ref):
            tx = self.read()
            card = task_queries.latest(tx, self.business, pushed.task or "")
            if card and task_queries.state_of(tx, self.business, card) == "cancelled":
                self._refuse_foreign(hash, card.ref, "was cancelled")

    async def _standing(self, ref: str, candidate: str) -> _Standing:
        """A task whose own landing was taken back may offer that work again."""
        if arrival := lifecycle.arrival_of(self.read(), self.business, ref, candidate):
            commit = arrival.view.commit or candidate
            stands = arrival.stage == "landed" and await self.mirror.contains(self.head, commit)
            if stands:
                self._landed_in[ref] = commit
            if stands or ref != self.ref:
                return "landed"
        queued = queue.entry(self.read(), self.business, ref)
        return "open" if queued.in_review and queued.rounds[-1].candidate == candidate else "closed"

    async def _beyond_the_branch(self, tips: str) -> list[_Commit]:
        """Children come before their parents."""
        known = [f"^{self.head}"] if self.head else []
        asked = ("rev-list", "--topo-order", "--format=%P%x00%at %s", tips, *known, "--")
        lines = (await self.mirror.git.run(*asked)).split("\n")
        rows = zip(lines[::2], (line.partition("\0") for line in lines[1::2]), strict=False)
        return [
            _Commit(name.split()[1], parents.split(), rest) for name, (parents, _, rest) in rows
        ]

    def _refuse_removed(self, commits: list[_Commit], removed: set[str]) -> None:
        for hash, _, _ in commits:
            if hash in removed:
                problem = f"brings back {short(hash)}, which a person has taken off {self.branch}"
                self._refuse(problem, self._leave_out(hash))

    def _refuse_foreign(self, hash: str, task: str, why: str) -> NoReturn:
        problem = f"has {short(hash)}, the work of task {task}, which {why}"
        self._refuse(problem, self._leave_out(hash))

    def _leave_out(self, foreign: str) -> str:
        return (
            f"Leave it out: `git fetch && git rebase --onto origin/{self.branch} {short(foreign)}` "
            "keeps only the commits after it. Push with `--force-with-lease`, and ask again."
        )

    def _refuse(self, problem: str, way_out: str) -> NoReturn:
        raise WrongCandidate(f"The candidate {short(self.commit)} {problem}. {way_out}")


async def _fingerprints(git: Git, commits: list[_Commit]) -> dict[str, str]:
    """A merge has none, and nor has a commit that changes nothing."""
    origins = {each.hash: each.origin for each in commits}
    asked = ("-c", "core.bigFileThreshold=1m", "diff-tree", "--stdin", "--root", "-p", "-U0")
    given = "".join(f"{hash}\n" for hash in origins).encode()
    patches = await git.attempt(*asked, "--full-index", input=given)
    rows = map(str.split, (await git.run("patch-id", "--stable", input=patches.out)).splitlines())
    return {
        hash: hashlib.sha256(ascii((patch, origins[hash])).encode()).hexdigest()[:32]
        for patch, hash in rows
        if hash in origins
    }
