"""Puts a change into words and numbers that a person can judge."""

import shlex
from collections.abc import Awaitable, Callable

from mosaic_broker.host import children, plain_git
from mosaic_broker.mirrors.mirror import Mirror
from mosaic_schema import limits
from mosaic_schema.errors import NotFound
from mosaic_schema.git import ChangedFile, Changeset, Commit, Diff
from mosaic_schema.inert import inert, one_line

#: Runs git in some repository, and gives its output, or None if it fails.
Ask = Callable[..., Awaitable[str | None]]

_COMMITS, _FILES, _WIDTH = 30, 60, 200
_PAGE_BYTES = 64 * 1024
_PLAIN = ("-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")


async def summarise(ask: Ask, base: str | None, commit: str) -> Changeset | None:
    """None if either is no commit. With no `base`, everything in `commit` is new."""
    span = f"{base}...{commit}" if base else commit
    counts = await ask("rev-list", "--left-right", "--count", span)
    log = await ask("rev-list", "--right-only", f"-{_COMMITS}", "--format=%an%x00%s", span)
    stat = await ask(
        "diff-tree", *_PLAIN, "--no-renames", "--numstat", "-z", await _before(ask, base), commit
    )
    if counts is None or log is None or stat is None:
        return None
    lines = log.split("\n")
    commits = [
        Commit(
            head.split()[1].lstrip(">"),
            *(one_line(part, _WIDTH) for part in text.partition("\0")[::2]),
        )
        for head, text in zip(lines[::2], lines[1::2], strict=False)
    ]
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
        count,
        [ChangedFile(one_line(file.path, _WIDTH), file.added, file.removed) for file in shown],
        len(files),
        sum(file.added or 0 for file in files),
        sum(file.removed or 0 for file in files),
        dropped,
        any(map(_is_policy, files)),
    )


async def diff(mirror: Mirror, change: Changeset, offset: int | None) -> Diff:
    """With an `offset`, one page."""
    ends = await _before(mirror.ask, change.base), change.commit
    git, size = (
        ["git", "--git-dir", str(mirror.path)],
        limits.DIFF_BYTES if offset is None else _PAGE_BYTES,
    )
    command = [*git, "-c", "core.quotePath=false", "diff-tree", *_PLAIN, "-p", "-M", *ends]
    ran = await children.run(command, plain_git.environment(), limit=size, skip=offset or 0)
    if ran.status:
        raise NotFound("The bus has no copy of this commit. Look at it in the role's workspace.")
    if ran.status == 0:
        return Diff(change, inert(ran.out.decode(errors="replace")))
    end = ran.out.rfind(b"\n", 0, size) + 1 or size
    shown = inert(ran.out[:end].decode(errors="replace"))
    if offset is None:
        shown += f"\n(Cut short. For all of it, run: {shlex.join([*git, 'diff', *ends])})\n"
    return Diff(change, shown, (offset or 0) + end)


async def _before(ask: Ask, base: str | None) -> str:
    return base or await ask("hash-object", "-t", "tree", "/dev/null") or ""


def _is_policy(file: ChangedFile) -> bool:
    return ".mosaic" in file.path.lower().split("/")
