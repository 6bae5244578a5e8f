"""Merges a candidate in a fresh tree, and runs the project's set-up and suites on the result."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import trio

from mosaic_broker.config.variables import Settings, seconds
from mosaic_broker.host import children, furnishing, plain_git
from mosaic_broker.host.checkouts import Checkout
from mosaic_broker.host.places import Places, private_folder
from mosaic_broker.host.remotes import is_local, local_path
from mosaic_broker.launching import confinement, scripts
from mosaic_broker.launching.commands import Command
from mosaic_broker.mirrors.mirror import KEPT, Mirror
from mosaic_schema.errors import GitFailed
from mosaic_schema.runs import LaunchPlan

_OUTPUT_CHARACTERS = 6000


class Failed(Exception):
    """The candidate cannot land as it is. `details` are the files or the output."""

    def __init__(self, why: str, details: str = "") -> None:
        self.why, self.details = why, details


class Trial:
    """A project has one at a time. Its folder is emptied before and after."""

    def __init__(self, mirror: Mirror, checkout: Checkout) -> None:
        self._mirror, self._checkout = mirror, checkout
        self._folder = mirror.path.with_suffix(".trial")
        self._tree, self._home = self._folder / "tree", self._folder / "home"

    async def __aenter__(self) -> "Trial":
        await trio.to_thread.run_sync(_remove, self._folder)
        private_folder(self._home)
        return self

    async def __aexit__(self, *_: object) -> None:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(_remove, self._folder)

    async def merge(self, head: str | None, candidate: str, message: str, email: str) -> str:
        """The commit, which is in the mirror before anything of the candidate's has run."""
        identity = ("user.name", "Mosaic Bus"), ("user.email", email)
        env = plain_git.environment(*identity, ("gc.auto", "0"), ("maintenance.auto", "false"))

        async def git(*arguments: str, check: bool = True) -> children.Ran:
            ran = await children.run(["git", "-C", str(self._tree), *arguments], env)
            if check and ran.status != 0:
                raise GitFailed(f"git {arguments[0]} failed: {plain_git.last_words(ran.err)}")
            return ran

        private_folder(self._tree)
        await git("clone", "--shared", "--no-checkout", "--template=", str(self._mirror.path), ".")
        await git("checkout", "--quiet", "--detach", head or candidate)
        merged = await git("merge", "--quiet", "--ff", "-m", message, candidate, check=False)
        if merged.status != 0:
            files = (await git("diff", "--name-only", "--diff-filter=U", "-z")).out
            if not files:
                raise Failed("It cannot be merged.", merged.err)
            names = files.decode(errors="replace").replace("\0", "\n")[:_OUTPUT_CHARACTERS]
            raise Failed("It conflicts with the branch, in these files.", names)
        commit = (await git("rev-parse", "HEAD")).out.decode().strip()
        if commit != candidate:
            options = ("--no-tags", "--no-auto-gc", "--no-write-fetch-head")
            await self._mirror.git("fetch", *options, str(self._tree), f"HEAD:{KEPT}{commit}")
        return commit

    async def test(
        self, places: Places, plan: LaunchPlan, settings: Settings, hosts: list[str]
    ) -> str:
        """The result in words. The sandbox is that of the author's `plan`, less its secrets."""
        if not settings.suites:
            return "none is configured"
        began, limit = trio.current_time(), seconds(settings.suites_deadline)
        lacking = await trio.to_thread.run_sync(furnishing.furnish, self._tree, self._checkout)
        for script in (*settings.workspace_setup, *settings.suites):
            command = await trio.to_thread.run_sync(self._command, places, plan, script)
            order = scripts.order(command, hosts)
            ran = await children.run(
                scripts.RUNNER, os.environ, input=order, deadline=began + limit
            )
            if ran.status != 0:
                how = f"failed with status {ran.status}"
                if ran.status is None:
                    how = f"was stopped at the deadline of {limit:g} s (`suites.deadline`)"
                why = " ".join([f"On the merge, `{script}` {how}.", *lacking])
                raise Failed(why, ran.err[-_OUTPUT_CHARACTERS:])
        return f"passed in {trio.current_time() - began:.0f} s: {'; '.join(settings.suites)}"

    def _command(self, places: Places, plan: LaunchPlan, script: str) -> Command:
        checkout = self._checkout
        remote = (
            local_path(checkout.remote) if checkout.remote and is_local(checkout.remote) else None
        )
        sandbox = confinement.sandbox_for(places, plan, [checkout.top], remote)
        sandbox.mount(self._tree, writable=True)
        sandbox.mount(self._mirror.path / "objects", writable=False)
        return confinement.without_credentials(
            sandbox, plan, script, self._tree / checkout.folder, self._home
        )


def _remove(folder: Path) -> None:
    """Also what a suite has left read-only, as Go does with its modules."""
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)
