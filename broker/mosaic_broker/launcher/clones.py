"""Makes a role's clone from the project's remote, and keeps it in step with the checkout.

`clone` runs once. `follow_checkout` runs at each launch, and brings over the remote's address and
the operator's hooks. By then a run may have left anything in the clone, so git never runs there,
and no link is followed. What cannot be written is left out: the run has broken its own clone, and
git tells it so.
"""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from trio import to_thread

from mosaic_broker.host import files
from mosaic_broker.launcher import package_managers, toolchains
from mosaic_broker.repositories import working_trees
from mosaic_broker.repositories.access import Access
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import Git, last_words
from mosaic_broker.repositories.large_files import Store, Transfers
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_schema.errors import (
    DiskFull,
    GitFailed,
    LargeFilesRefused,
    LaunchRefused,
    RemoteUnavailable,
)
from mosaic_schema.inert import one_line

_TRACKING = "refs/remotes/origin/"

_OWN_HOOKS, _EXCLUDE = Path(".git/hooks"), ".git/info/exclude"


async def clone(checkout: Checkout, origin: str, target: Path, timeout: float) -> None:
    """Makes `target` whole or not at all, and says on stderr what it lacks.

    `timeout` is the longest silence of the remote, in each step that asks it.
    """
    if sys.stderr.isatty():
        say(f"cloning {origin} for the first launch")
    try:
        with files.draft_folder(target) as tree:
            Git.at(tree).run_blocking("init", *checkout.init_options)
            Git.at(tree).run_blocking("remote", "add", "origin", "--", origin)
            await _fill(tree, checkout, Access.operators(checkout, origin), timeout)
            for lack in await to_thread.run_sync(working_trees.add_submodules, tree, checkout.top):
                say(lack)
            await to_thread.run_sync(tree.rename, target)  # Not reached after a stop.
    except (GitFailed, DiskFull) as failure:
        message = f"The clone failed: {failure.message} Mend that, and launch again."
        raise LaunchRefused(message) from None


def say(words: str) -> None:
    print(f"busctl: {one_line(words)}", file=sys.stderr)


async def _fill(clone: Path, checkout: Checkout, access: Access, timeout: float) -> None:
    async def ask_remote(*arguments: str) -> str:
        ran = await Git.at(clone, access.env).reach(*arguments, silence=timeout)
        if ran.status is None:
            raise RemoteUnavailable(
                f"it was silent for {timeout:g} s. If it is only slow, raise `git.timeout`."
            )
        if ran.status:
            raise RemoteUnavailable(access.scrubbed(last_words(ran.err)))
        return os.fsdecode(ran.out)

    try:
        branch = Listing.parse(await ask_remote("ls-remote", "--symref")).default_branch
        # A fetch that unpacks its objects shows no progress while they arrive.
        await ask_remote(
            "-c", "fetch.unpackLimit=1", "fetch", "--progress", "--update-shallow", "--tags"
        )
    except RemoteUnavailable as failure:
        say(f"the remote does not answer: {failure.message}")
        branch = await to_thread.run_sync(_from_checkout, checkout, clone)
    await to_thread.run_sync(_check_out, clone, branch)
    transfers = Transfers(Store(clone / ".git" / "lfs"), checkout, access, timeout)
    try:
        for lack in await working_trees.add_large_files(clone, transfers):
            say(lack)
    except (RemoteUnavailable, LargeFilesRefused) as failure:
        say(failure.message)
        say("the clone has pointers in place of large files, until `git lfs pull` is run there")


def _from_checkout(checkout: Checkout, clone: Path) -> str:
    """Takes what the operator last fetched, or else their branches. Returns the default one."""
    listing = Listing.parse(Git.at().run_blocking("ls-remote", "--symref", checkout.top))
    source = f"refs/remotes/{checkout.remote_name}/"
    if any(ref.startswith(source) for ref in listing.refs):
        say("the clone starts from what you last fetched")
        head = listing.aliases.get(f"{source}HEAD", "").replace(source, HEADS)
        refs = {ref.replace(source, HEADS): to for ref, to in listing.refs.items() if source in ref}
        listing = Listing(refs, {"HEAD": head})
    else:
        say("you have never fetched from it, so the clone starts from your own branches")
        source = HEADS
    Git.at(clone).run_blocking(
        "fetch", "--update-shallow", checkout.top, f"+{source}*:{_TRACKING}*"
    )
    return listing.default_branch


def _check_out(clone: Path, branch: str) -> None:
    git = Git.at(clone)
    git.run_blocking("symbolic-ref", "HEAD", HEADS + branch)
    if git.ask_blocking("rev-parse", "--verify", _TRACKING + branch):
        git.run_blocking("checkout", "-B", branch, "--track", _TRACKING + branch)
        git.run_blocking("remote", "set-head", "origin", branch)
    else:
        say(f"the remote has no branch {branch}, so the clone is empty. Push your work there.")


def follow_checkout(clone: Path, checkout: Checkout, remote: str) -> None:
    hooks = _hooks_within(checkout)
    settings = {"remote.origin.url": remote}
    if hooks != _OWN_HOOKS:
        settings["core.hooksPath"] = str(hooks)
    _configure(clone, settings)
    copied = _copy_hooks(clone, checkout)
    _exclude(clone, [*package_managers.LEAVINGS, *(f"/{path}" for path in copied)])


def _hooks_within(checkout: Checkout) -> Path:
    """Where a clone has the checkout's hooks, from its top."""
    hooks = checkout.hooks
    if hooks.is_relative_to(checkout.top) and not hooks.is_relative_to(checkout.git_dir):
        return hooks.relative_to(checkout.top)
    return _OWN_HOOKS


def _copy_hooks(clone: Path, checkout: Checkout) -> list[Path]:
    """Those that the repository does not track. Returns the ones that lie in the working tree."""
    source, target = checkout.hooks, _hooks_within(checkout)
    if not os.path.isdir(source) or source.resolve() != source:
        return []
    tracked = ""
    if target != _OWN_HOOKS:
        listing = ("ls-files", "-z", "--", f":(literal){target}")
        tracked = Git.at(checkout.top).ask_blocking(*listing) or ""
    copied = []
    for entry in list(os.scandir(source)):
        name = target / entry.name
        if str(name) not in tracked.split("\0") and not entry.name.endswith(".sample"):
            with suppress(OSError):
                if _copy_hook(entry, clone, name, checkout) and target != _OWN_HOOKS:
                    copied.append(name)
    return copied


def _copy_hook(entry: os.DirEntry[str], clone: Path, name: Path, checkout: Checkout) -> bool:
    """A link to one of the repository's files leads to the clone's own."""
    real = Path(entry).resolve()
    if entry.is_symlink() and real.is_relative_to(checkout.top):
        with files.below(clone, name, make=True) as link:
            link.unlink(missing_ok=True)
            link.symlink_to(clone / real.relative_to(checkout.top))
        return True
    if entry.is_symlink() or not entry.is_file():
        return False
    is_helper = toolchains.is_code(entry) or entry.name == "h"  # Each of Husky's hooks loads `h`.
    if not (is_helper or toolchains.is_program(entry.path)):
        return False
    files.write_below(clone, name, real.read_bytes(), mode=entry.stat().st_mode & 0o755)
    return True


def _configure(clone: Path, settings: dict[str, str]) -> None:
    if not (text := files.read_below(clone, ".git/config")):
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "config")
        copy.write_bytes(text)
        for key, value in settings.items():
            Git.at().ask_blocking("config", "--file", copy, "--replace-all", "--", key, value)
        with suppress(OSError):
            files.write_below(clone, ".git/config", copy.read_bytes())


def _exclude(clone: Path, patterns: list[str]) -> None:
    """So that `git add -A` does not commit what the bus or a set-up has put there."""
    if (text := files.read_below(clone, _EXCLUDE)) is not None:
        lines = dict.fromkeys([*text.splitlines(), *map(os.fsencode, patterns)])
        with suppress(OSError):
            files.write_below(clone, _EXCLUDE, b"".join(line + b"\n" for line in lines))
