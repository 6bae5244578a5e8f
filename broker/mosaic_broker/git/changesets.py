"""Puts a change into words and numbers that a person can judge."""

import shlex
from collections.abc import Sequence

from mosaic_broker.repositories.git import Git
from mosaic_schema import limits
from mosaic_schema.errors import NotFound
from mosaic_schema.git import ChangedFile, Changeset, Commit, Diff
from mosaic_schema.inert import inert, one_line

_COMMITS, _FILES, _WIDTH = 30, 60, 200
_PAGE_BYTES = 64 * 1024
_PLAIN = ("-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_PATCH = (*_PLAIN, "-p", "--full-index")
_LOOKED_AT = 200


async def summarise(
    git: Git, base: str | None, commit: str, own: Sequence[str] = ()
) -> Changeset | None:
    """None if either is no commit. With no `base`, everything in `commit` is new.

    If `commit` is a squash, `own` are the commits that it stands for, the newest first.
    """
    span = f"{base}...{commit}" if base else commit
    counts = await git.ask("rev-list", "--left-right", "--count", span)
    if own:
        listed = ["--no-walk=unsorted", *own[:_COMMITS]]
    else:
        listed = ["--right-only", f"-{_COMMITS}", span]
    log = await git.ask("rev-list", "--format=%an%x00%s", *listed)
    stat = await git.ask(
        "diff-tree", *_PLAIN, "--no-renames", "--numstat", "-z", await before(git, base), commit
    )
    if counts is None or log is None or stat is None:
        return None
    lines = log.split("\n")
    commits = []
    for header, text in zip(lines[::2], lines[1::2], strict=False):
        author, _, subject = text.partition("\0")
        hash = header.split()[1].lstrip(">")
        commits.append(Commit(hash, one_line(author, _WIDTH), one_line(subject, _WIDTH)))
    files = [
        ChangedFile(path, *(int(count) if count.isdigit() else None for count in (added, removed)))
        for added, removed, path in (entry.split("\t", 2) for entry in stat.split("\0") if entry)
    ]
    shown = sorted(files, key=lambda file: not _is_policy(file))[:_FILES]
    dropped, count = map(int, counts.split())
    return Changeset(
        base,
        commit,
        commits,
        len(own) or count,
        [ChangedFile(one_line(file.path, _WIDTH), file.added, file.removed) for file in shown],
        len(files),
        sum(file.added or 0 for file in files),
        sum(file.removed or 0 for file in files),
        dropped,
        any(map(_is_policy, files)),
    )


async def diff(git: Git, change: Changeset, offset: int | None) -> Diff:
    """With an `offset`, one page."""
    ends = await before(git, change.base), change.commit
    size = limits.DIFF_BYTES if offset is None else _PAGE_BYTES
    asked = ("-c", "core.quotePath=false", "diff-tree", *_PLAIN, "-p", "-M", *ends)
    ran = await git.attempt(*asked, limit=size, skip=offset or 0)
    if ran.status:
        raise NotFound("The bus has no copy of this commit. Look at it in the role's workspace.")
    if ran.status == 0:  # It is None if the output was cut off at the limit.
        return Diff(change, inert(ran.out.decode(errors="replace")))
    end = ran.out.rfind(b"\n", 0, size) + 1 or size
    shown = inert(ran.out[:end].decode(errors="replace"))
    if offset is None:
        shown += f"\n(Cut short. For all of it, run: {shlex.join(git.command('diff', *ends))})\n"
    return Diff(change, shown, (offset or 0) + end)


async def have_one_tree(git: Git, one: str, other: str) -> bool:
    return await git.ask("diff-tree", "--quiet", one, other) is not None


async def fingerprint(git: Git, branch: str, commit: str) -> str:
    """Of what the commit would change on the branch. A merge or a rebase mostly keeps it."""
    patch = await git.attempt("diff-tree", *_PATCH, "--merge-base", branch, commit)
    return (await git.run("patch-id", "--stable", input=patch.out)).partition(" ")[0]


async def find_copy(git: Git, change: Changeset, head: str) -> str | None:
    """The commit since the change's base that has its tree, or makes the same change."""
    since = ("log", "--first-parent", f"-{_LOOKED_AT}", f"{change.base}..{head}")
    trees = dict(map(str.split, (await git.ask(*since, "--format=%T %H") or "").splitlines()))
    if found := trees.get(await git.ask("rev-parse", f"{change.commit}^{{tree}}") or ""):
        return found
    patches = await git.attempt(*since, *_PATCH, "--no-renames", "--format=commit %H")
    copies = (await git.run("patch-id", "--stable", input=patches.out)).splitlines()
    return dict(map(str.split, copies)).get(
        await fingerprint(git, change.base or head, change.commit)
    )


async def before(git: Git, base: str | None) -> str:
    """The empty tree, where there is no base."""
    return base or await git.ask("hash-object", "-t", "tree", "/dev/null") or ""


def _is_policy(file: ChangedFile) -> bool:
    return ".mosaic" in file.path.lower().split("/")
