"""What a project's default branch has downloaded, kept so that no landing fetches it again.

Package managers keep their downloads in the home. So the cache is the home that the default
branch's own commands have left behind. A candidate gets a copy of it, which is thrown away, so
nothing that a candidate does can reach a later one. The copy is made ahead of time.

When a candidate had to download something, the default branch may need that too by now. So once
the branch has moved, its commands are run again to bring the cache up to date.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

import trio
from msgspec import Struct
from msgspec.structs import replace

from mosaic_broker.host import children, files
from mosaic_broker.host.places import private_folder

#: What tools write anew at every run: logs, and what they have built from the project itself.
_NO_DOWNLOAD = re.compile(
    r"_?logs?|.*\.(log|lock|pid)|\.?tmp.*|__pycache__|daemon|telemetry|go-build"
    r"|(archive|builds|sdists|environments|interpreter)-v\d+"
)


class _State(Struct, frozen=True):
    setup: list[str] | None = None
    #: The commit on which the commands last ran, and how many of them did.
    commit: str | None = None
    ran: int = 0
    #: How many of them it takes to fetch what a candidate has since had to download.
    wanted: int = 0


class Cache:
    """Whoever uses it holds the project's `MergeCheck`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, folder / "state.json"
        self._home, self._spare = folder / "home", folder / "spare"

    async def due(self, head: str, setup: list[str]) -> int:
        """How many of the commands are to run on `head` before it serves a candidate."""
        state = self._state()
        if state.setup != setup:
            await self.empty(setup)
            return len(setup)
        if state.wanted and (state.commit != head or state.wanted > state.ran):
            return max(state.wanted, len(setup))
        return 0

    async def empty(self, setup: list[str]) -> None:
        self._file.unlink(missing_ok=True)
        await remove(self._folder)
        self._save(_State(setup))

    async def copy_to(self, home: Path) -> None:
        await self.make_spare()
        if self._spare.exists():
            self._spare.rename(home)
        private_folder(home)

    async def make_spare(self) -> None:
        """If the disk has no room for it, a candidate starts with an empty home."""
        if self._home.is_dir() and not self._spare.exists():
            draft = self._folder / "draft"
            await remove(draft)
            if await _succeeds("cp", "-a", "--reflink=auto", "--", self._home, draft):
                draft.rename(self._spare)
            await remove(draft)

    async def keep(self, home: Path | None, commit: str, ran: int) -> None:
        """`home` is None after a failure, which may have left half a download there."""
        state = self._state()
        if home and _is_folder(home):
            self._file.unlink(missing_ok=True)
            await remove(self._folder)
            os.rename(home, private_folder(self._folder) / self._home.name)
        self._save(replace(state, commit=commit, ran=ran, wanted=0))

    async def note_downloads(self, home: Path, commands: int) -> None:
        """A candidate's first `commands` have reached the network, and left this `home`."""
        state = self._state()
        if commands > state.wanted and await trio.to_thread.run_sync(_has_more, home, self._home):
            self._save(replace(state, wanted=commands))

    def _state(self) -> _State:
        return files.read_json(self._file, _State) or _State()

    def _save(self, state: _State) -> None:
        files.replace(self._file, files.as_json(state))


async def remove(folder: Path) -> None:
    """However deep it is, and also what a suite has left read-only, as Go does with its modules."""
    if _is_folder(folder) and not await _succeeds("rm", "-rf", "--", folder):
        await _succeeds("chmod", "-R", "u+rwx", "--", folder)
        await _succeeds("rm", "-rf", "--", folder)


async def _succeeds(*argv: str | Path) -> bool:
    path = os.pathsep.join([os.defpath, *os.get_exec_path()])
    return (await children.run(list(map(str, argv)), {"PATH": path})).status == 0


def _is_folder(path: Path) -> bool:
    """A command can put a link in the place of its home."""
    return path.is_dir() and not path.is_symlink()


def _has_more(home: Path, kept: Path) -> bool:
    waiting = [Path()] if _is_folder(home) else []
    while waiting:
        folder = waiting.pop()
        with suppress(OSError), os.scandir(home / folder) as entries:
            known = set(os.listdir(kept / folder)) if (kept / folder).is_dir() else set()
            for entry in entries:
                if _NO_DOWNLOAD.fullmatch(entry.name):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(folder / entry.name)
                elif entry.name not in known:
                    return True
    return False
