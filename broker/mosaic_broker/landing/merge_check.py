"""Runs a project's set-up and suites in a fresh tree: on a candidate's merge, or on the branch.

A landing and a rehearsal are the same trial, in the same folder, with the sandbox of one role and
the environment of the operator's shell. A project has one at a time, among all processes.
"""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio

from mosaic_broker.config.variables import seconds
from mosaic_broker.git.mirror import KEPT
from mosaic_broker.git.origins import Origin
from mosaic_broker.host import children
from mosaic_broker.host.places import private_folder
from mosaic_broker.host.waiting import locked
from mosaic_broker.landing.caches import Cache, remove
from mosaic_broker.launcher import clones, scripts
from mosaic_broker.launcher.saved_launch import Shell
from mosaic_broker.launcher.scripts import Ended
from mosaic_broker.repositories import working_trees
from mosaic_broker.repositories.git import Git, environment
from mosaic_broker.repositories.remotes import is_local, local_path
from mosaic_schema.egress import RefuseHost
from mosaic_schema.errors import LargeFilesRefused, RemoteUnavailable
from mosaic_schema.runs import LaunchPlan

_OUTPUT_CHARACTERS = 6000
#: The runner keeps the deadline itself. One that outstays it by this much is stuck.
_GRACE_SECONDS = 30
#: A rehearsal ends with this, where an agent's commit would run such a hook.
HOOK = 'cd "./$(git rev-parse --show-cdup)" && "$(git rev-parse --git-path hooks)/pre-commit"'


class Failed(Exception):
    """The candidate cannot land as it is. `details` are the files or the output."""

    def __init__(self, why: str, details: str = "", refused: Sequence[RefuseHost] = ()) -> None:
        self.why, self.details, self.refused = why, details, refused


class MergeCheck:
    def __init__(
        self,
        origin: Origin,
        runtime: Path,
        plan: LaunchPlan,
        hosts: list[str],
        env: Mapping[str, str],
    ) -> None:
        """The sandbox is that of `plan`, less its secrets. `runtime` is the sockets' folder.

        The operator's saved shell is laid over `env`.
        """
        self._origin, self._runtime, self._plan, self._hosts = origin, runtime, plan, hosts
        self._settings = settings = origin.project.settings
        self._commands = [*settings.workspace_setup, *settings.suites]
        self._shell = Shell.recall(origin.config.data_root)
        self._env = {**env, **self._shell.env}
        self._folder = origin.mirror.path.with_suffix(".trial")
        self._tree, self._home = self._folder / "tree", self._folder / "home"
        committer = ("user.name", "Mosaic Bus"), ("user.email", f"bus@{origin.business.id}.invalid")
        settled = environment(*committer, ("gc.auto", "0"), ("maintenance.auto", "false"))
        self._git = Git.at(self._tree, settled, self._shell.umask)
        self._cache = Cache(origin.mirror.path.with_suffix(".cache"))
        #: A sentence for each submodule or large file that the last tree lacked.
        self.lacking: list[str] = []

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """All else is done within it. Call `tidy` afterwards."""
        async with locked(self._folder.with_suffix(".trial-lock")):
            yield

    async def tidy(self) -> None:
        """What can wait until the result is out. The next trial does it if this has not."""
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

    async def merge(self, head: str | None, candidate: str, message: str) -> str:
        """The commit, which is in the mirror before anything of the candidate's has run."""
        await self._check_out(head or candidate)
        merged = await self._git.attempt("merge", "--quiet", "--ff", "-m", message, candidate)
        if merged.status != 0:
            files = await self._git.read("diff", "--name-only", "--diff-filter=U", "-z")
            if not files:
                raise Failed("It cannot be merged.", merged.err)
            names = files.decode(errors="replace").replace("\0", "\n")[:_OUTPUT_CHARACTERS]
            raise Failed("It conflicts with the branch, in these files.", names)
        commit = await self._git.run("rev-parse", "HEAD")
        if commit != candidate:
            options = ("--no-tags", "--no-auto-gc", "--no-write-fetch-head")
            await self._origin.mirror.git.run(
                "fetch", *options, str(self._tree), f"HEAD:{KEPT}{commit}"
            )
        return commit

    async def test(self) -> str:
        """Runs the commands on the merge. Returns the result in words, or raises `Failed`."""
        settings, began = self._settings, trio.current_time()
        if not settings.suites:
            return "none is configured"
        ended = await self._run(self._commands)
        await self._cache.note_downloads(self._home, self._downloading(ended))
        if (last := ended[-1]).status != 0:
            how = f"failed with status {last.status}"
            if last.status is None:
                limit = seconds(settings.suites_deadline)
                how = f"was stopped at the deadline of {limit:g} s (`suites.deadline`)"
            why = " ".join([f"On the merge, `{last.script}` {how}.", *self.lacking])
            raise Failed(why, last.output[-_OUTPUT_CHARACTERS:], last.traffic.refused)
        return f"passed in {trio.current_time() - began:.0f} s: {'; '.join(settings.suites)}"

    def _downloading(self, ended: list[Ended]) -> int:
        """How many commands it takes to reach the last that may have downloaded something."""
        if ended[0].traffic.used is None:  # Without a proxy, nobody can tell.
            return len(self._settings.workspace_setup)
        return max((count for count, each in enumerate(ended, 1) if each.traffic.used), default=0)

    async def _check_out(self, commit: str) -> None:
        await remove(self._folder)
        private_folder(self._tree)
        mirror = str(self._origin.mirror.path)
        await self._git.run("clone", "--shared", "--no-checkout", "--template=", mirror, ".")
        await self._git.run("checkout", "--quiet", "--detach", commit)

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
            input=job.encoded(),
            deadline=trio.current_time() + limit + _GRACE_SECONDS,
            umask=self._shell.umask,
            watch=watch,
        )
        return scripts.endings(ran.out, ran.status, ran.err)
