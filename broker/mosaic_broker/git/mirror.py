"""A bare copy of a project's remote, which no run can see."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import trio

from mosaic_broker.git.pushes import Update
from mosaic_broker.host.places import private_folder
from mosaic_broker.host.waiting import locked
from mosaic_broker.repositories.access import Access
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import Git, last_words
from mosaic_broker.repositories.large_files import Store
from mosaic_broker.repositories.remotes import HEADS, TAGS, Listing
from mosaic_schema.errors import RemoteUnavailable, WrongCandidate

#: Under this, a ref for each commit that a decision or a review is about. No run is shown these.
KEPT = "refs/mosaic/"
#: Under this, each tip that a person has forced off the branch on which work lands.
REMOVED = f"{KEPT}removed/"

_MIRRORED = (HEADS, TAGS, "refs/notes/")
_STALE_LOCK_SECONDS = 60


class Mirror:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.git = Git.bare(path)
        #: A rehearsal writes to it too, from a process of its own.
        self._lock = path.with_suffix(".lock")
        #: Not inside it, from where git-lfs would make hard links into a check's tree.
        self.large_files = Store(path.with_suffix(".lfs"))

    async def create(self, checkout: Checkout) -> None:
        if not (self.path / "objects").is_dir():  # The last thing that git makes.
            async with locked(self._lock):
                private_folder(self.path)
                await self.git.run("init", "--bare", *checkout.init_options)

    async def list_remote(self, access: Access, timeout: float) -> Listing:
        """All of its refs, also those that are not mirrored."""
        listed = await self._remote(access, timeout, "ls-remote", "--symref", "--", access.url)
        return Listing.parse(listed)

    async def refresh(self, access: Access, timeout: float, landing_branch: str | None) -> Listing:
        """Takes on the remote's state. Each caller asks for itself, so none waits out another."""
        remote = await self.list_remote(access, timeout)
        refs = {ref: to for ref, to in remote.refs.items() if ref.startswith(_MIRRORED)}
        if refs != await self._refs():
            async with locked(self._lock):
                await trio.to_thread.run_sync(self._remove_stale_locks)
                specs = (f"+{prefix}*:{prefix}*" for prefix in _MIRRORED)
                options = ("--prune", "--progress", "--update-shallow", "--no-recurse-submodules")
                watched = HEADS + (landing_branch or remote.default_branch)
                # Before the fetch, so that no crash can lose it.
                if old := (await self._refs()).get(watched):
                    await self.git.run("update-ref", REMOVED + old, old)
                await self._remote(access, timeout, "fetch", *options, "--", access.url, *specs)
                refs = await self._refs()
                new = refs.get(watched)
                if old and (new == old or await self.contains(new, old)):
                    await self.git.run("update-ref", "-d", REMOVED + old)
        head = HEADS + remote.default_branch
        if (self.path / "HEAD").read_text(errors="replace") != f"ref: {head}\n":
            await self.git.ask("symbolic-ref", "HEAD", head)
        return Listing(refs, remote.aliases | {"HEAD": head})

    async def push(
        self, access: Access, timeout: float, updates: list[Update], *, atomic: bool = False
    ) -> dict[str, str]:
        """Each ref moves only from its `old`. Returns the reason for each that did not move.

        Raises RemoteUnavailable if the outcome is unknown.
        """
        arguments = [
            *("push", "--porcelain", "--progress", "--no-verify", "--no-follow-tags"),
            *("--recurse-submodules=no", "--atomic" if atomic else "--no-atomic"),
            *(f"--force-with-lease={each.ref}:{each.old or ''}" for each in updates),
            *("--", access.url, *(f"{each.new or ''}:{each.ref}" for each in updates)),
        ]
        ran = await self._git_with(access).reach(*arguments, silence=timeout)
        rows = [line.split("\t") for line in os.fsdecode(ran.out).split("\n") if line[1:2] == "\t"]
        if ran.status is None or any("remote failure" in summary for *_, summary in rows):
            raise RemoteUnavailable(
                "The remote stopped answering, so the push may or may not have arrived. "
                "Fetch, and push again if it has not."
            )
        said = access.scrubbed(last_words(ran.err))
        refused = {each.ref: f"The remote did not take the push: {said}" for each in updates}
        for flag, spec, summary in rows:
            ref = spec.partition(":")[2]
            if flag != "!":
                refused.pop(ref, None)
            elif "stale info" in summary:
                refused[ref] = "The remote has moved it. Fetch first."
            else:
                words = "".join(line for line in ran.err.splitlines(True) if line[:7] == "remote:")
                reason = f"The remote refused: {summary} {last_words(words) if words else ''}"
                refused[ref] = access.scrubbed(reason.strip())
        return refused

    async def refuses_pushes(self, access: Access, timeout: float, ref: str) -> str | None:
        """Why the remote would take no push with this access. Nothing is sent."""
        options = ("--dry-run", "--no-verify", "--force", "--recurse-submodules=no")
        ran = await self._git_with(access).reach(
            "push", *options, "--", access.url, ref, silence=timeout
        )
        return None if ran.status == 0 else access.scrubbed(last_words(ran.err))

    async def contains(self, tip: str | None, commit: str) -> bool:
        if not tip:
            return False
        return await self.git.ask("merge-base", "--is-ancestor", commit, tip) is not None

    async def keep(self, commit: str) -> None:
        await self.git.run("update-ref", KEPT + commit, commit)

    async def pin(self, remote: Listing, name: str) -> tuple[str, list[str]]:
        """The one commit that a branch or a hash names now, and the branches that have it."""
        branch = HEADS + name.removeprefix(HEADS).removeprefix("origin/")
        found = [remote.refs[branch]] if branch in remote.refs else []
        if re.fullmatch(r"[0-9a-fA-F]{4,64}", name):  # A branch cannot pose as another's hash.
            objects = await self.git.ask("rev-parse", f"--disambiguate={name.lower()}") or ""
            commits = [
                each
                for each in objects.split()
                if await self.git.ask("cat-file", "-t", each) == "commit"
            ]
            found = commits or found
        holders = []
        if len(found) == 1:
            listing = ("for-each-ref", "--format=%(refname)", "--contains", found[0], HEADS)
            holders = (await self.git.run(*listing)).splitlines()
        if not holders:
            problem = "is nothing that was pushed"
            if len(found) > 1:
                problem = "is the start of several commits"
            raise WrongCandidate(
                f"{name!r} {problem}. Push your work to a branch, then give that branch's name "
                "or the commit's hash."
            )
        await self.keep(found[0])
        holders.sort(key=lambda ref: (ref != branch, remote.refs.get(ref) != found[0]))
        return found[0], [ref.removeprefix(HEADS) for ref in holders]

    async def shows_arrival(self, tip: str | None, update: Update) -> bool:
        """Whether a ref that is now at `tip` has had this update, and perhaps others since."""
        if tip == update.new:
            return True
        if not tip or not update.new or update.ref.startswith(TAGS):
            return False
        if await self.contains(update.old, update.new):
            # It was to lose commits, so it contained `new` all along. It must have lost them all.
            return await self.git.ask("merge-base", tip, update.old or "") == update.new
        return await self.contains(tip, update.new)

    async def _refs(self) -> dict[str, str]:
        listed = await self.git.run(
            "for-each-ref", "--format=%(objectname)\t%(refname)", *_MIRRORED
        )
        return Listing.parse(listed).refs

    async def _remote(self, access: Access, timeout: float, *arguments: str) -> str:
        ran = await self._git_with(access).reach(*arguments, silence=timeout)
        if ran.status != 0:
            said = access.scrubbed(last_words(ran.err))
            cause = (
                f"was silent for {timeout:g} s (`git.timeout`)."
                if ran.status is None
                else f"cannot be read: {said.rstrip('.')}."
            )
            raise RemoteUnavailable(
                f"The remote {access.url} {cause} Nothing was changed. Try again later. If it "
                "stays so, the operator runs `busctl doctor`."
            )
        return os.fsdecode(ran.out)

    def _git_with(self, access: Access) -> Git:
        return Git.bare(self.path, access.env)

    def _remove_stale_locks(self) -> None:
        """A power cut leaves them, and git would refuse to move those refs ever after."""
        for lock in (*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")):
            with suppress(OSError):
                if lock.stat().st_mtime < time.time() - _STALE_LOCK_SECONDS:
                    lock.unlink()
