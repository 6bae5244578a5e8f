"""Makes a role's clone, from the state of the project's remote."""

import shutil
import sys
import tempfile
from pathlib import Path

from mosaic_broker.host import furnishing, plain_git
from mosaic_broker.host.access import Access
from mosaic_broker.host.checkouts import Checkout
from mosaic_broker.host.places import private_folder
from mosaic_broker.host.remotes import HEADS, Listing
from mosaic_schema.errors import GitFailed, LaunchRefused
from mosaic_schema.inert import one_line

_TRACKING = "refs/remotes/origin/"
_LFS_HOOK = '#!/bin/sh\nexec git lfs pre-push "$@"\n'


def clone(checkout: Checkout, origin: str, target: Path, patience: float) -> None:
    """Makes `target` whole or not at all, and says on stderr what it lacks."""
    scratch = Path(tempfile.mkdtemp(prefix=".cloning-", dir=private_folder(target.parent)))
    if sys.stderr.isatty():
        say(f"cloning {origin} for the first launch")
    git, access = ("-C", scratch.resolve()), Access.operators(checkout, origin)
    try:
        plain_git.run(*git, "init", *checkout.init_options)
        plain_git.run(*git, "remote", "add", "origin", "--", origin)
        try:
            listed = plain_git.run(*git, "ls-remote", "--symref", env=access.env, seconds=patience)
            plain_git.run(*git, "fetch", "--update-shallow", "--tags", env=access.env)
            branch = Listing.parse(listed).default_branch
        except GitFailed as failure:
            say(f"the remote does not answer: {access.scrubbed(failure.message)}")
            branch = _from_checkout(checkout, scratch)
        _check_out(scratch, branch)
        for lack in furnishing.furnish(scratch.resolve(), checkout, access):
            say(lack)
        if plain_git.ask(*git, "config", "filter.lfs.process"):
            hook = private_folder(scratch / ".git" / "hooks") / "pre-push"
            hook.write_text(_LFS_HOOK)
            hook.chmod(0o700)
        scratch.rename(target)
    except GitFailed as failure:
        message = f"The clone failed: {failure.message} Mend that, and launch again."
        raise LaunchRefused(message) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def say(words: str) -> None:
    print(f"busctl: {one_line(words)}", file=sys.stderr)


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
