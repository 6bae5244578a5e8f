"""Makes a role's clone, from the state of the project's remote."""

import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from mosaic_broker.host import children, furnishing, plain_git
from mosaic_broker.host.access import Access
from mosaic_broker.host.checkouts import Checkout
from mosaic_broker.host.large_files import Store, Transfers
from mosaic_broker.host.places import private_folder
from mosaic_broker.host.remotes import HEADS, Listing
from mosaic_broker.host.waiting import run_in_thread
from mosaic_schema.errors import (
    DiskFull,
    GitFailed,
    LargeFilesRefused,
    LaunchRefused,
    RemoteUnavailable,
)
from mosaic_schema.inert import one_line

_TRACKING = "refs/remotes/origin/"


def clone(checkout: Checkout, origin: str, target: Path, patience: float) -> None:
    """Makes `target` whole or not at all, and says on stderr what it lacks.

    `patience` is the longest silence of the remote, in each step that asks it.
    """
    scratch = Path(tempfile.mkdtemp(prefix=".cloning-", dir=private_folder(target.parent)))
    if sys.stderr.isatty():
        say(f"cloning {origin} for the first launch")
    tree, access = scratch.resolve(), Access.operators(checkout, origin)
    try:
        plain_git.run("-C", tree, "init", *checkout.init_options)
        plain_git.run("-C", tree, "remote", "add", "origin", "--", origin)
        run_in_thread(partial(_fill, tree, checkout, access, patience))
        for lack in furnishing.add_submodules(tree, checkout.top):
            say(lack)
        scratch.rename(target)
    except (GitFailed, DiskFull) as failure:
        message = f"The clone failed: {failure.message} Mend that, and launch again."
        raise LaunchRefused(message) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def say(words: str) -> None:
    print(f"busctl: {one_line(words)}", file=sys.stderr)


async def _fill(clone: Path, checkout: Checkout, access: Access, patience: float) -> None:
    async def ask_remote(*arguments: str) -> str:
        command = ["git", "-C", str(clone), *arguments]
        ran = await children.run(command, access.env, silence=patience)
        if ran.status is None:
            raise RemoteUnavailable(
                f"it was silent for {patience:g} s. If it is only slow, raise `git.timeout`."
            )
        if ran.status:
            raise RemoteUnavailable(access.scrubbed(plain_git.last_words(ran.err)))
        return os.fsdecode(ran.out)

    try:
        branch = Listing.parse(await ask_remote("ls-remote", "--symref")).default_branch
        # A fetch that unpacks its objects shows no progress while they arrive.
        kept = ("-c", "fetch.unpackLimit=1")
        await ask_remote(*kept, "fetch", "--progress", "--update-shallow", "--tags")
    except RemoteUnavailable as failure:
        say(f"the remote does not answer: {failure.message}")
        branch = _from_checkout(checkout, clone)
    _check_out(clone, branch)
    transfers = Transfers(Store(clone / ".git" / "lfs"), checkout, access, patience)
    try:
        for lack in await furnishing.add_large_files(clone, transfers):
            say(lack)
    except (RemoteUnavailable, LargeFilesRefused) as failure:
        say(failure.message)
        say("the clone has pointers in place of large files, until `git lfs pull` is run there")


def _from_checkout(checkout: Checkout, clone: Path) -> str:
    """Takes what the operator last fetched, or else their branches. Returns the default one."""
    listing = Listing.parse(plain_git.run("ls-remote", "--symref", checkout.top))
    source = f"refs/remotes/{checkout.remote_name}/"
    if any(ref.startswith(source) for ref in listing.refs):
        say("the clone starts from what you last fetched")
        head = listing.aliases.get(f"{source}HEAD", "").replace(source, HEADS)
        refs = {ref.replace(source, HEADS): to for ref, to in listing.refs.items() if source in ref}
        listing = Listing(refs, {"HEAD": head})
    else:
        say("you have never fetched from it, so the clone starts from your own branches")
        source = HEADS
    plain_git.run(
        "-C", clone, "fetch", "--update-shallow", checkout.top, f"+{source}*:{_TRACKING}*"
    )
    return listing.default_branch


def _check_out(clone: Path, branch: str) -> None:
    git = ("-C", clone)
    plain_git.run(*git, "symbolic-ref", "HEAD", HEADS + branch)
    if plain_git.ask(*git, "rev-parse", "--verify", _TRACKING + branch):
        plain_git.run(*git, "checkout", "-B", branch, "--track", _TRACKING + branch)
        plain_git.run(*git, "remote", "set-head", "origin", branch)
    else:
        say(f"the remote has no branch {branch}, so the clone is empty. Push your work there.")
