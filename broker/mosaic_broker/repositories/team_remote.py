"""The bare repository that stands in for the remote of a project that has none.

The operator's new commits are taken in at each launch. But a run that shares the checkout can
commit there too, past the gate. So such a run leaves a *mark*, a file that it keeps locked, and
while there is one, commits are taken in only when the operator vouches for them.
"""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mosaic_broker.host import files
from mosaic_broker.host.places import private_folder
from mosaic_broker.host.waiting import try_lock
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import Git
from mosaic_broker.repositories.remotes import HEADS, Listing

_OPERATORS = "refs/mosaic/operator"
#: Their folder in a backup. It has a name of its own, so that a restore copies over no repository.
SAVED = "saved-remotes"


def team_remote_path(data_root: Path, business: str, project: str) -> Path:
    return data_root / "remotes" / business / f"{project}.git"


def back_up_all(data_root: Path, backup: Path) -> None:
    for path in data_root.glob("remotes/*/*.git"):
        copy = private_folder(backup / SAVED / path.parent.name) / path.name
        _clone(path, copy, "--mirror")
        if (path / "lfs" / "objects").exists():
            shutil.copytree(path / "lfs" / "objects", copy / "lfs" / "objects")


def restore_all(data_root: Path) -> None:
    """Puts each saved repository in its place, unless the one there has its landed work."""
    for saved in sorted(data_root.glob(f"{SAVED}/*/*.git")):
        path = team_remote_path(data_root, saved.parent.name, saved.stem)
        landed = Git.bare(saved).ask_blocking("rev-parse", "--verify", "HEAD") or "HEAD"
        if Git.bare(path).ask_blocking("rev-list", "--objects", "--quiet", landed) is not None:
            continue
        # Nobody knows any more whether a run has shared the checkout.
        (private_folder(path.with_suffix(".shared")) / "restored").touch()
        if path.exists():
            path.rename(tempfile.mkdtemp(prefix=f"{path.name}.replaced-", dir=path.parent))
        saved.rename(path)
    shutil.rmtree(data_root / SAVED, ignore_errors=True)


def _clone(source: Path, target: Path, kind: str) -> Git:
    # --no-local copies objects. Through a hard link, a run could change the source's.
    Git.at().run_blocking("clone", "--no-local", kind, "--", source, target)
    git = Git.bare(target)
    git.run_blocking("config", "--remove-section", "remote.origin")
    git.run_blocking("config", "receive.autogc", "false")
    (target / "hooks").mkdir(exist_ok=True)
    return git


@dataclass(frozen=True)
class TeamRemote:
    path: Path
    checkout: Checkout

    def create(self) -> bool:
        """From the checkout, whole or not at all. False if it was there."""
        if self.path.exists():
            return False
        with files.draft_folder(self.path) as scratch:
            git = _clone(self.checkout.top, scratch, "--bare")
            # The operator may be on any branch just now.
            listing = Listing.parse(Git.at().run_blocking("ls-remote", scratch))
            if listing.refs:
                git.run_blocking("symbolic-ref", "HEAD", HEADS + listing.default_branch)
            with suppress(OSError):  # Another launch may have made it meanwhile.
                scratch.rename(self.path)
        return True

    @property
    def branch(self) -> str:
        return Git.bare(self.path).run_blocking("symbolic-ref", "HEAD")

    def take_in(self, *, vouched: bool = False) -> bool:
        """Moves the default branch up to the operator's. False if commits of theirs stay out.

        They stay out if the two have diverged. They also do if a run has shared the checkout, and
        so may be their real author, until the operator has `vouched` for them.
        """
        branch = self.branch
        was_marked = self._has_marks()  # A run may start or end during the fetch.
        if self._ask("fetch", "--no-tags", self.checkout.top, f"+{branch}:{_OPERATORS}") is None:
            return True  # The checkout has no such branch.
        ours, theirs = (self._ask("rev-parse", "--verify", ref) for ref in (branch, _OPERATORS))
        if not self._contains(branch, theirs):
            if (was_marked or self._has_marks()) and not vouched:
                return False
            if ours and not self._contains(_OPERATORS, ours):
                return False
            if self._ask("update-ref", branch, theirs, ours or "") is None:
                return False
        if vouched:
            for mark in self._marks.glob("*"):
                with suppress(OSError), mark.open() as file:  # A live run holds its mark's lock.
                    if try_lock(file.fileno()):
                        mark.unlink()
        return True

    @contextmanager
    def shared(self) -> Iterator[None]:
        """While a run works in the checkout. The mark stays if the branch there has new commits."""
        before = self._operators_tip()
        with tempfile.NamedTemporaryFile(dir=private_folder(self._marks), delete=False) as mark:
            fcntl.flock(mark, fcntl.LOCK_EX)
            yield
            now = self._operators_tip()
            if now == before or self._contains(self.branch, now):
                Path(mark.name).unlink()

    @property
    def _marks(self) -> Path:
        return self.path.with_suffix(".shared")

    def _has_marks(self) -> bool:
        return any(self._marks.glob("*"))

    def _operators_tip(self) -> str | None:
        """As a fetch from the checkout would find it."""
        listed = Git.at().ask_blocking("ls-remote", self.checkout.top) or ""
        return Listing.parse(listed).refs.get(self.branch)

    def _contains(self, ref: str, commit: str | None) -> bool:
        return self._ask("merge-base", "--is-ancestor", commit, ref) is not None

    def _ask(self, *arguments: object) -> str | None:
        return Git.bare(self.path).ask_blocking(*arguments)
