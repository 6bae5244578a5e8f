"""Gives a fresh working tree the submodules and large files that the operator's checkout has."""

import shutil
from contextlib import suppress
from pathlib import Path

from mosaic_broker.host import plain_git
from mosaic_broker.host.access import Access
from mosaic_broker.host.checkouts import Checkout
from mosaic_schema.errors import GitFailed

LFS_FILTER = (
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.required", "true"),
)


def furnish(tree: Path, checkout: Checkout, access: Access | None = None) -> list[str]:
    """Returns a sentence for each thing that the tree still lacks.

    With `access`, large files also come from the remote. No address in the tree is ever followed
    for a submodule, because an agent may have written it.
    """
    return _submodules(tree, checkout.top) + _large_files(tree, checkout, access)


def _gitlinks(tree: Path) -> dict[str, str]:
    entries = (plain_git.ask("-C", tree, "ls-files", "--stage", "-z") or "").split("\0")
    rows = (entry.partition("\t") for entry in entries if entry.startswith("160000 "))
    return {path: facts.split()[1] for facts, _, path in rows}


def _submodules(tree: Path, source: Path) -> list[str]:
    if not (wanted := _gitlinks(tree)):
        return []
    lacking, known = [], _gitlinks(source)
    for path, commit in wanted.items():
        ours, theirs = tree / path, source / path
        found = Checkout.of(theirs) if path in known and theirs.resolve() == theirs else None
        try:
            if not found or found.top != theirs or ours.resolve() != ours:
                raise GitFailed("")
            plain_git.run("init", *found.init_options, ours)
            plain_git.run("-C", ours, "fetch", "--update-shallow", theirs, commit)
            plain_git.run("-C", ours, "checkout", "--detach", commit)
            if found.remote:
                plain_git.run("-C", ours, "remote", "add", "origin", "--", found.remote)
            plain_git.ask("-C", tree, "submodule", "init", "--", path)
        except GitFailed:
            shutil.rmtree(ours / ".git", ignore_errors=True)
            lacking.append(
                f"The submodule {path} is empty, because {source} lacks its commit {commit[:8]}. "
                "The operator runs `git submodule update --init --recursive` there."
            )
        else:
            lacking += _submodules(ours, theirs)
    return lacking


def _large_files(tree: Path, checkout: Checkout, access: Access | None) -> list[str]:
    if not plain_git.ask("-C", tree, "ls-files", "--", ":(attr:filter=lfs)"):
        return []
    if not shutil.which("git-lfs"):
        return ["Files in Git LFS are only pointers, because git-lfs is not installed."]
    for key, value in LFS_FILTER:
        plain_git.run("-C", tree, "config", key, value)
    store = ("-c", f"lfs.storage={checkout.common_dir / 'lfs'}")
    plain_git.ask("-C", tree, *store, "lfs", "checkout")
    if access:
        with suppress(GitFailed):
            plain_git.run("-C", tree, "lfs", "pull", env=access.env)
    listed = (plain_git.ask("-C", tree, "lfs", "ls-files") or "").splitlines()
    if missing := [line[13:] for line in listed if line[10:13] == " - "]:
        return [
            f"{len(missing)} files in Git LFS are only pointers, such as {missing[0]}. "
            f"The operator runs `git lfs pull` in {checkout.top}."
        ]
    return []
