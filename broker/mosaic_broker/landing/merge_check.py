"""Runs a project's set-up and suites in a fresh tree: on a candidate's merge, or on the branch.

A landing and a rehearsal are the same check, in the same folder, with the sandbox of one role and
the environment of the operator's shell. A project has one at a time, among all processes. Once a
project's commands have run in a tree, git is never run there again: the tree is made anew.
"""

import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from mosaic_broker.config.variables import seconds
from mosaic_broker.git import changesets
from mosaic_broker.git.origins import Origin
from mosaic_broker.host import children
from mosaic_broker.host.files import FULL_DISK, as_json
from mosaic_broker.host.places import private_folder
from mosaic_broker.host.waiting import locked
from mosaic_broker.landing.caches import Cache, remove
from mosaic_broker.landing.candidates import Ancestry
from mosaic_broker.landing.concerns import Entry
from mosaic_broker.landing.lifecycle import Failure
from mosaic_broker.launcher import clones, scripts
from mosaic_broker.launcher.saved_launch import Shell
from mosaic_broker.launcher.scripts import Ended
from mosaic_broker.repositories import working_trees
from mosaic_broker.repositories.git import Git, environment, last_words
from mosaic_broker.repositories.remotes import is_local, local_path
from mosaic_schema.egress import RefuseHost
from mosaic_schema.errors import GitFailed, LargeFilesRefused, RemoteUnavailable
from mosaic_schema.git import Changeset
from mosaic_schema.runs import LaunchPlan

_OUTPUT_CHARACTERS = 6000
#: The runner keeps the deadline itself. One that outstays it by this much is stuck.
_GRACE_SECONDS = 30
#: What git says of a commit that no machine could merge. Any other failure is not the author's.
_UNMERGEABLE = re.compile("invalid path|File name too long|unrelated histories")
#: A rehearsal ends with this, where an agent's commit would run such a hook.
HOOK = 'cd "./$(git rev-parse --show-cdup)" && "$(git rev-parse --git-path hooks)/pre-commit"'


class Failed(Exception):
    """The commit does not merge, or does not pass. It may have been `refused` hosts."""

    def __init__(self, why: str, details: str = "", refused: Sequence[RefuseHost] = ()) -> None:
        self.failure, self.refused = Failure(why, details), list(refused)

    @property
    def lacked_room(self) -> bool:
        return bool(re.search(FULL_DISK, self.failure.details))


class MergeCheck:
    def __init__(
        self,
        origin: Origin,
        runtime: Path,
        plan: LaunchPlan,
        hosts: list[str],
        env: Mapping[str, str],
        unneeded: Sequence[str] = (),
    ) -> None:
        """The sandbox is that of `plan`, less its secrets. `runtime` is the sockets' folder.

        The operator's saved shell is laid over `env`. The branch passes without the `unneeded`
        hosts.
        """
        self._origin, self._runtime, self._plan, self._hosts = origin, runtime, plan, hosts
        self._settings = settings = origin.project.settings
        self._commands = [*settings.workspace_setup, *settings.suites]
        self._shell = Shell.recall(origin.config.data_root)
        self._env = {**env, **self._shell.env}
        self._folder = origin.mirror.path.with_suffix(".trial")
        self._tree, self._home = self._folder / "tree", self._folder / "home"
        committer = ("user.name", "Mosaic Bus"), ("user.email", f"bus@{origin.business.id}.invalid")
        settled = environment(
            *committer, ("gc.auto", "0"), ("maintenance.auto", "false"), ("core.fsync", "committed")
        )
        self._git = Git.at(self._tree, settled, self._shell.umask)
        objects = {"GIT_OBJECT_DIRECTORY": str(origin.mirror.path / "objects")}
        #: What this makes is in the mirror at once.
        self._maker = Git.at(self._tree, settled | objects, self._shell.umask)
        #: The commit in the tree, for as long as nothing has run there.
        self._untouched: str | None = None
        self._unneeded = unneeded
        #: A command that has passed only on its second try.
        self.flaky: str | None = None
        self._cache = Cache(origin.mirror.path.with_suffix(".cache"))
        #: A sentence for each submodule or large file that the last tree lacked.
        self.lacking: list[str] = []

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """All else is done within it. Call `tidy` afterwards."""
        async with locked(self._folder.with_suffix(".trial-lock")):
            yield

    async def tidy(self) -> None:
        """What can wait until the result is out. The next check does it if this has not."""
        with suppress(OSError):
            async with self.turn():
                await remove(self._folder)
                await self._cache.make_spare()

    async def warm_up(self, head: str | None) -> None:
        """Brings the cache up to date, by running the branch's own commands if need be."""
        if head and self._settings.suites:
            if due := await self._cache.due(head, self._settings.workspace_setup):
                await self._check_out(head)
                await self._run_for_cache(head, self._commands[:due])

    async def rehearse(self, head: str, watch: children.Watch, *, fresh: bool) -> list[Ended]:
        if fresh:
            await self._cache.empty(self._settings.workspace_setup)
        await self._cache.due(head, self._settings.workspace_setup)
        await self._check_out(head)
        checkout, more = self._origin.checkout, []
        if os.access(checkout.hooks / "pre-commit", os.X_OK):
            clones.follow_checkout(self._tree, checkout, str(self._origin.mirror.path))
            more.append(HOOK)
        return await self._run_for_cache(head, self._commands, more, watch)

    async def merge(
        self, head: str | None, candidate: str, ancestry: Ancestry
    ) -> tuple[str | None, str]:
        """The branch with any open work that it builds on, and on that its change as a commit."""
        try:
            return await self._merge(head, [*ancestry.landed], [*ancestry.open], candidate)
        except Failed:
            # With both a landed commit and its squash under it, git can see a conflict that the
            # author has resolved already.
            if not ancestry.merged_again:
                raise
        landed = [tip for tip in ancestry.landed if tip not in ancestry.merged_again]
        return await self._merge(head, landed, [*ancestry.open], candidate)

    async def revert(self, head: str | None, change: Changeset) -> tuple[str | None, str]:
        """The branch, and on it one commit that takes the change back."""
        git = self._origin.mirror.git
        await self._check_out(head or change.commit)
        before = f"{await changesets.before(git, change.base)}^{{tree}}"
        return await self._merge(
            head, [change.commit], [], await self._commit(before, change.commit)
        )

    async def with_the_branchs_tests(self, commit: str, altered: list[Entry]) -> str:
        """A commit like this one, with each of those paths as it was before."""
        await self._check_out(commit)
        self._untouched = None
        entries = "".join(f"{each.old_mode} {each.old}\t{each.path}\0" for each in altered)
        await self._maker.run("update-index", "-z", "--index-info", input=os.fsencode(entries))
        return await self._commit(await self._maker.run("write-tree"), commit)

    async def _merge(
        self, head: str | None, landed: list[str], under: list[str], candidate: str
    ) -> tuple[str | None, str]:
        base = head or next(iter(under), None)
        await self._check_out(base or candidate)
        self._untouched = None
        if base and landed:  # A squash has no parent that says so, and the merge would bring them.
            await self._maker.run(
                "reset", "--soft", await self._commit("HEAD^{tree}", base, *landed)
            )
        for tip in under:
            await self._merge_in(tip, "The work that it builds on conflicts with the branch")
            base = await self._maker.run("rev-parse", "HEAD")
        await self._merge_in(candidate, "It conflicts with the branch")
        commit = await self._commit("HEAD^{tree}", *filter(None, [base]))
        await self._maker.run("reset", "--soft", commit)
        await self._origin.mirror.keep(commit)
        self._untouched = commit
        return base, commit

    async def _merge_in(self, commit: str, conflict: str) -> None:
        merged = await self._maker.attempt("merge", "--quiet", "--ff", "-m", "Merge", commit)
        if merged.status == 0:
            return
        files = await self._maker.read("diff", "--name-only", "--diff-filter=U", "-z")
        if files:
            names = files.decode(errors="replace").replace("\0", "\n")[:_OUTPUT_CHARACTERS]
            raise Failed(f"{conflict}, in these files.", names)
        if _UNMERGEABLE.search(merged.err):
            raise Failed("It cannot be merged.", merged.err)
        raise GitFailed(f"git merge failed: {last_words(merged.err)}")

    async def _commit(self, tree: str, *parents: str) -> str:
        named = (word for parent in parents for word in ("-p", parent))
        return await self._maker.run("commit-tree", tree, *named, "-m", "Check a candidate")

    async def test(self, commit: str) -> str:
        """Runs the commands, and again if they fail. Gives the result in words, or raises."""
        suites = self._settings.suites
        if not suites:
            return "none is configured"
        try:
            return f"passed in {await self._test_once(commit):.0f} s: {'; '.join(suites)}"
        except Failed as first:
            if first.refused:
                raise
            took = await self._test_once(commit)
            self.flaky = first.failure.why
            return f"passed in {took:.0f} s on the second try. On the first, {self.flaky}"

    async def _test_once(self, commit: str) -> float:
        await self._check_out(commit)
        began = trio.current_time()
        ended = await self._run(self._commands)
        await self._cache.note_downloads(self._home, self._downloading(ended))
        last = ended[-1]
        if last.status == 0:
            return trio.current_time() - began
        how = f"failed with status {last.status}"
        if last.status is None:
            limit = seconds(self._settings.suites_deadline)
            how = f"was stopped at the deadline of {limit:g} s (`suites.deadline`)"
        refused = [each for each in last.traffic.refused if each.host not in self._unneeded]
        why = " ".join([f"`{last.script}` {how}.", *self.lacking])
        raise Failed(why, last.output[-_OUTPUT_CHARACTERS:], refused)

    def _downloading(self, ended: list[Ended]) -> int:
        """How many commands it takes to reach the last that may have downloaded something."""
        if ended[0].traffic.used is None:  # Without a proxy, nobody can tell.
            return len(self._settings.workspace_setup)
        return max((count for count, each in enumerate(ended, 1) if each.traffic.used), default=0)

    async def _check_out(self, commit: str) -> None:
        if commit == self._untouched:
            return
        await remove(self._folder)
        private_folder(self._tree)
        mirror = str(self._origin.mirror.path)
        await self._git.run("clone", "--shared", "--no-checkout", "--template=", mirror, ".")
        await self._git.run("checkout", "--quiet", "--detach", commit)
        self._untouched = commit

    async def _run_for_cache(
        self,
        head: str,
        commands: list[str],
        more: Sequence[str] = (),
        watch: children.Watch | None = None,
    ) -> list[Ended]:
        """`more` follow the commands, and may fail."""
        ended = await self._run([*commands, *more], watch)
        passed = all(each.status == 0 for each in ended[: len(commands)])
        await self._cache.keep(self._home if passed else None, head, len(commands))
        return ended

    async def _run(self, commands: list[str], watch: children.Watch | None = None) -> list[Ended]:
        checkout, limit = self._origin.checkout, seconds(self._settings.suites_deadline)
        self._untouched = None
        self.lacking = await trio.to_thread.run_sync(
            working_trees.add_submodules, self._tree, checkout.top
        )
        try:
            self.lacking += await working_trees.add_large_files(
                self._tree, self._origin.transfers(None)
            )
        except LargeFilesRefused as refusal:  # No fault of a candidate's, so its approval stays.
            raise RemoteUnavailable(refusal.message) from None
        await self._cache.copy_to(self._home)
        local = checkout.remote and is_local(checkout.remote) and local_path(checkout.remote)
        job = scripts.Job(
            plan=self._plan,
            scripts=commands,
            seconds=limit,
            allowed=self._hosts,
            tree=str(self._tree),
            cwd=str(self._tree / checkout.folder),
            checkout=str(checkout.top),
            home=str(self._home),
            writable=[str(self._folder)],  # One mount, so that tools can link from home to tree.
            read_only=[str(self._origin.mirror.path / "objects")],
            runtime=str(self._runtime),
            remote=str(local) if local else None,
        )
        ran = await children.run(
            scripts.RUNNER,
            self._env,
            input=as_json(job),
            deadline=trio.current_time() + limit + _GRACE_SECONDS,
            umask=self._shell.umask,
            watch=watch,
        )
        return scripts.endings(ran.out, ran.status, ran.err)
