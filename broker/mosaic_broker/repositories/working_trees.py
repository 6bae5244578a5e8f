"""Gives a fresh working tree the submodules and large files that its commit names."""

import shutil
from pathlib import Path

import trio

from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.git import Git
from mosaic_broker.repositories.large_files import Store, Transfers, named, pointers_in_tree
from mosaic_schema.errors import GitFailed, LargeFilesRefused

LFS_FILTER = (
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.required", "true"),
)


async def add_large_files(tree: Path, transfers: Transfers) -> list[str]:
    """Returns a sentence if the remote lacks some. Raises as `Transfers` does."""
    if not (pointers := await pointers_in_tree(tree)):
        return []
    if not shutil.which("git-lfs"):
        raise LargeFilesRefused(
            "Files in Git LFS are only pointers, because git-lfs is not installed. "
            "The operator installs it."
        )
    try:
        missing = await transfers.download(pointers)
    finally:  # What did arrive is of use.
        await Store(tree / ".git" / "lfs").copy_from(transfers.store, pointers)
        await trio.to_thread.run_sync(_replace_pointers, tree)
    if not missing:
        return []
    return [
        f"The remote lacks the Git LFS content of {named(missing)}, so only a pointer is there. "
        "Whoever committed it runs `git lfs push --all`."
    ]


def _replace_pointers(tree: Path) -> None:
    for key, value in LFS_FILTER:
        Git.at(tree).run_blocking("config", key, value)
    Git.at(tree).run_blocking("lfs", "checkout")


def _gitlinks(tree: Path) -> dict[str, str]:
    """The commit of each submodule, by its path."""
    entries = (Git.at(tree).ask_blocking("ls-files", "--stage", "-z") or "").split("\0")
    rows = (entry.partition("\t") for entry in entries if entry.startswith("160000 "))
    return {path: facts.split()[1] for facts, _, path in rows}


def add_submodules(tree: Path, source: Path) -> list[str]:
    """From the checkout at `source`. Returns a sentence for each that stays empty.

    No address in the tree is ever followed, because an agent may have written it.
    """
    if not (wanted := _gitlinks(tree)):
        return []
    lacking = []
    known = _gitlinks(source)
    for path, commit in wanted.items():
        ours, theirs = tree / path, source / path
        if path in known and _copy_submodule(theirs, ours, commit):
            Git.at(tree).ask_blocking("submodule", "init", "--", path)
            lacking += add_submodules(ours, theirs)
        else:
            shutil.rmtree(ours / ".git", ignore_errors=True)
            lacking.append(
                f"The submodule {path} is empty, because {source} lacks its commit {commit[:8]}. "
                "The operator runs `git submodule update --init --recursive` there."
            )
    return lacking


def _copy_submodule(theirs: Path, ours: Path, commit: str) -> bool:
    """False if `theirs` is no repository with that commit, or either path leads through a link."""
    found = Checkout.of(theirs) if theirs.resolve() == theirs else None
    if not found or found.top != theirs or ours.resolve() != ours:
        return False
    try:
        Git.at().run_blocking("init", *found.init_options, ours)
        Git.at(ours).run_blocking("fetch", "--update-shallow", theirs, commit)
        Git.at(ours).run_blocking("checkout", "--detach", commit)
        if found.remote:
            Git.at(ours).run_blocking("remote", "add", "origin", "--", found.remote)
    except GitFailed:
        return False
    return True
