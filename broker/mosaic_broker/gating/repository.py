"""What git says of the repository that a command names, asked only within the run's reach."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from mosaic_broker.gating.verdicts import Surroundings
from mosaic_broker.host import git
from mosaic_broker.host.remotes import HEADS, TAGS


class Unresolved(Exception):
    """Says, without quoting the command, what could not be worked out."""


@dataclass
class Repository:
    git_dir: str
    home: Path | None
    settings: dict[str, list[str]] = field(default_factory=dict)
    refs: dict[str, str] = field(default_factory=dict)
    #: None when HEAD is detached.
    branch: str | None = None

    def all(self, key: str) -> list[str]:
        return self.settings.get(key, [])

    def get(self, key: str) -> str | None:
        return next(reversed(self.all(key)), None)

    def enabled(self, key: str) -> bool:
        return (self.get(key) or "no").lower() not in ("no", "false", "off", "0")

    def full_name(self, name: str) -> str | None:
        prefixes = ("", "refs/", TAGS, HEADS, "refs/remotes/")
        return next((p + name for p in prefixes if p + name in self.refs), None)

    async def commit(self, revision: str) -> str | None:
        if name := self.full_name(revision):
            return self.refs[name]
        return await self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", revision)

    async def ask(self, *arguments: str) -> str | None:
        return await git.query(self.git_dir, "--git-dir=.", *arguments, home=self.home)


def setting_name(key: str) -> str:
    """Git ignores case in a setting's name, except in its middle."""
    section, _, rest = key.partition(".")
    middle, dot, name = rest.rpartition(".")
    return f"{section.lower()}.{middle}{dot}{name.lower()}"


class Repositories:
    """Remembers its answers, so it lasts for one classification."""

    def __init__(self, where: Surroundings) -> None:
        self._where = where
        self._found: dict[tuple[str, str | None], Repository] = {}

    async def at(self, cwd: str | None, git_dir: str | None) -> Repository:
        """Raises Unresolved."""
        if cwd is None:
            raise Unresolved("directory")
        if (cwd, git_dir) not in self._found:
            self._found[cwd, git_dir] = await self._open(cwd, git_dir)
        return self._found[cwd, git_dir]

    def _confine(self, *paths: str, also: Path | None = None) -> None:
        if self._where.reach is not None:
            roots = [os.path.realpath(root) for root in (*self._where.reach, also) if root]
            for path in paths:
                try:
                    real = Path(os.path.realpath(path))
                except ValueError:  # A NUL, or half a character.
                    raise Unresolved("directory") from None
                if not any(map(real.is_relative_to, roots)):
                    raise Unresolved("directory")

    async def _open(self, cwd: str, git_dir: str | None) -> Repository:
        home = self._where.home
        self._confine(cwd, os.path.join(cwd, git_dir or "."))
        named = [f"--git-dir={git_dir}"] if git_dir else []
        asked = ("rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir")
        folders = (await git.query(cwd, *named, *asked, home=home) or "").split("\n")
        if len(folders) != 2:
            raise Unresolved("directory")
        # A `.git` file or `commondir` can lead anywhere.
        self._confine(*folders)
        found = Repository(folders[0], home)
        settings = await found.ask("config", "--list", "-z", "--show-scope", "--show-origin")
        refs = await found.ask("for-each-ref", "--format=%(refname) %(objectname)")
        if settings is None or refs is None:
            raise Unresolved("repository")
        fields = settings.split("\0")
        files = set()
        for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
            if scope != "system" and origin.startswith("file:"):
                files.add(os.path.join(found.git_dir, origin.removeprefix("file:")))
            key, newline, value = entry.partition("\n")
            found.settings.setdefault(key, []).append(value if newline else "true")
        # So can an include, and what it holds must not be shown to a run that cannot read it.
        self._confine(*files, also=home)
        found.refs = dict(line.partition(" ")[::2] for line in refs.split("\n") if line)
        head = await found.ask("symbolic-ref", "--quiet", "HEAD")
        found.branch = head and head.removeprefix(HEADS)
        return found
