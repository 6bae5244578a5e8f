"""The verb that joins the operator's checkout with the team's work."""

import os
import sys
from pathlib import Path

import trio

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import tell, verb
from mosaic_broker.config import loading
from mosaic_broker.config.variables import seconds
from mosaic_broker.host.places import Places
from mosaic_broker.repositories.access import Access
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import Git
from mosaic_broker.repositories.large_files import Store, Transfers, named, pointers_in_commits
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.repositories.team_remote import TeamRemote, team_remote_path
from mosaic_schema.errors import GitFailed, LargeFilesRefused
from mosaic_schema.inert import one_line


@verb("sync")
@params.business_and_project
def sync(business: str | None, project: str | None) -> None:
    """Bring the team's landed work into your checkout.

    In a project that has no remote, this also hands your own commits to the team.
    """
    config = loading.load(Places.from_environment())
    owner = config.business(business)
    found = owner.project(project)
    if not (checkout := Checkout.of(found.root)):
        raise GitFailed(f"{found.root} is in no git repository. Run `git init` there.")
    team = TeamRemote(team_remote_path(config.data_root, owner.id, found.id), checkout)
    if not checkout.remote:
        team.create()
    source = checkout.remote_name if checkout.remote else str(team.path)
    listing = Listing.parse(_git(checkout.top, "ls-remote", "--symref", "--", source))
    branch = found.settings.landing_branch or listing.default_branch
    before = _tip(checkout.top, branch)
    theirs = listing.refs.get(HEADS + branch)
    if theirs:
        access = Access.operators(checkout, checkout.remote or str(team.path))
        timeout = seconds(found.settings.git_timeout)
        _bring(Transfers(Store.of(checkout), checkout, access, timeout), source, branch)
    if not checkout.remote and not team.take_in(vouched=True):
        raise GitFailed(f"The team's {branch} has moved again. Run `busctl sync` once more.")
    after = _tip(checkout.top, branch)
    counts = {
        "brought": _count(checkout.top, before, theirs),
        "handedOver": 0 if checkout.remote else _count(checkout.top, theirs, after),
    }
    words = f"Commits brought into {branch}: {counts['brought']}."
    handed = "" if checkout.remote else f" Handed to the team: {counts['handedOver']}."
    tell({"branch": branch, "commit": after, **counts}, words + handed)


def _bring(transfers: Transfers, source: str, branch: str) -> None:
    top = transfers.checkout.top
    _git(top, "fetch", "--", source, HEADS + branch)
    theirs = _git(top, "rev-parse", "FETCH_HEAD")
    ours = _tip(top, branch)
    whole = trio.run(_bring_large_files, transfers, f"{ours}..{theirs}" if ours else theirs)
    if Git.at(top).ask_blocking("symbolic-ref", "HEAD") == HEADS + branch:
        # git-lfs would look for the rest wherever the team's `.lfsconfig` says.
        env = None if whole else os.environ | {"GIT_LFS_SKIP_SMUDGE": "1"}
        _git(top, "merge", "--ff", "-m", "Merge the team's work", theirs, env=env)
    elif _count(top, ours, theirs):
        if _count(top, theirs, ours):
            raise GitFailed(f"Your {branch} and the team's have diverged. Switch to it, and retry.")
        _git(top, "branch", "--force", "--no-track", branch, theirs)


async def _bring_large_files(transfers: Transfers, commits: str) -> bool:
    """Before the merge, which has no other way to the stand-in's store. False if any is missing."""
    top = transfers.checkout.top
    if not (pointers := await pointers_in_commits(top, commits)):
        return True
    try:
        missing = await transfers.download(pointers)
    except LargeFilesRefused as refusal:
        if not transfers.checkout.remote:  # After the merge, no later sync would ask for it.
            raise LargeFilesRefused(f"{refusal.message} Nothing was merged.") from None
        _warn(f"{refusal.message} Until you run `git lfs pull`, you have pointers")
        return False
    if missing:
        _warn(f"the remote lacks the Git LFS content of {named(missing)}, so you get pointers")
    if not _git(top, "config", "--default=", "filter.lfs.smudge"):
        _warn("the team uses Git LFS. Run `git lfs install && git lfs checkout` for its files")
    return not missing


def _warn(words: str) -> None:
    print(f"busctl: {one_line(words)}.", file=sys.stderr)


def _tip(top: Path, branch: str) -> str | None:
    return Git.at(top).ask_blocking("rev-parse", "--verify", HEADS + branch)


def _count(top: Path, known: str | None, tip: str | None) -> int:
    """How many commits `tip` has that `known` lacks."""
    if not tip:
        return 0
    return int(_git(top, "rev-list", "--count", f"{known}..{tip}" if known else tip))


def _git(top: Path, *arguments: str, env: dict[str, str] | None = None) -> str:
    """The operator's own git, with their settings, hooks and terminal."""
    try:
        return Git.at(top, env or os.environ).run_blocking(*arguments, terminal=True)
    except GitFailed as failure:
        way = "Mend that, and run `busctl sync` again."
        raise GitFailed(f"git {arguments[0]} failed: {failure.message} {way}") from None
