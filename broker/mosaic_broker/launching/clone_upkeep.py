"""Keeps a role's clone in step with the operator's checkout: its remote, and its hooks.

A run may have left anything in the clone, so git never runs there, and no link is followed. What
cannot be written is left out: the run has broken its own clone, and git tells it so.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from mosaic_broker.host import files, plain_git
from mosaic_broker.host.checkouts import Checkout
from mosaic_broker.launching import file_kinds, package_managers

_OWN_HOOKS, _EXCLUDE = Path(".git/hooks"), ".git/info/exclude"


def follow_checkout(clone: Path, checkout: Checkout, remote: str) -> None:
    hooks, settings = hooks_within(checkout), {"remote.origin.url": remote}
    if hooks != _OWN_HOOKS:
        settings["core.hooksPath"] = str(hooks)
    _configure(clone, settings)
    copied = copy_hooks(clone, checkout)
    _exclude(clone, [*package_managers.LEAVINGS, *(f"/{path}" for path in copied)])


def hooks_within(checkout: Checkout) -> Path:
    """Where a clone has the checkout's hooks, from its top."""
    hooks = checkout.hooks
    if hooks.is_relative_to(checkout.top) and not hooks.is_relative_to(checkout.git_dir):
        return hooks.relative_to(checkout.top)
    return _OWN_HOOKS


def copy_hooks(clone: Path, checkout: Checkout) -> list[Path]:
    """Those that the repository does not track. Returns the ones that lie in the working tree."""
    source, target = checkout.hooks, hooks_within(checkout)
    if not os.path.isdir(source) or source.resolve() != source:
        return []
    tracked = ""
    if target != _OWN_HOOKS:
        listing = ("ls-files", "-z", "--", f":(literal){target}")
        tracked = plain_git.ask("-C", checkout.top, *listing) or ""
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
    is_helper = file_kinds.is_code(entry) or entry.name == "h"  # Each of Husky's hooks loads `h`.
    if not (is_helper or file_kinds.is_program(entry.path)):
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
            plain_git.ask("-C", "/", "config", "--file", copy, "--replace-all", "--", key, value)
        with suppress(OSError):
            files.write_below(clone, ".git/config", copy.read_bytes())


def _exclude(clone: Path, patterns: list[str]) -> None:
    """So that `git add -A` does not commit what the bus or a set-up has put there."""
    if (text := files.read_below(clone, _EXCLUDE)) is not None:
        lines = dict.fromkeys([*text.splitlines(), *map(os.fsencode, patterns)])
        with suppress(OSError):
            files.write_below(clone, _EXCLUDE, b"".join(line + b"\n" for line in lines))
