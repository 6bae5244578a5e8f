"""The operator's checkout of a project: where its repository is, and what its settings say."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mosaic_broker.host import files
from mosaic_broker.host.places import has_repository
from mosaic_broker.repositories.git import Git, Settings, listed_settings, query
from mosaic_broker.repositories.remotes import is_local, without_password


@dataclass(frozen=True)
class Checkout:
    top: Path
    #: The project's folder within the repository. Mostly it is the top itself.
    folder: Path
    settings: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, root: Path) -> "Checkout | None":
        """None if the project is in no repository."""
        top = next((above for above in (root, *root.parents) if has_repository(above)), None)
        if top is None or (top != root and not _belongs(root, top)):
            return None
        # Read as a plain file where it is one: a run that shared the root may have left a redirect.
        source = ["--file", ".git/config"] if (top / ".git").is_dir() else ["--local"]
        listed = Git.at(top).ask_blocking("config", *source, "--list", "-z")
        return cls(top, root.relative_to(top), tuple(listed_settings(listed)))

    @property
    def remote_name(self) -> str:
        """`origin`, else the first remote."""
        names = [
            key[len("remote.") : -len(".url")]
            for key, _ in self.settings
            if key.startswith("remote.") and key.endswith(".url")
        ]
        return "origin" if "origin" in names else next(iter(names), "origin")

    @property
    def address(self) -> str | None:
        """The remote as it is written, perhaps with a password."""
        return dict(reversed(self.settings)).get(f"remote.{self.remote_name}.url")

    @property
    def remote(self) -> str | None:
        """A URL without a password, or an absolute path."""
        url = self.address
        if url and is_local(url) and "://" not in url:
            return os.path.normpath(self.top / Path(url).expanduser())
        return url and without_password(url)

    @cached_property
    def git_dir(self) -> Path:
        return git_dir_of(self.top)

    @property
    def common_dir(self) -> Path:
        return common_dir_of(self.git_dir)

    @property
    def hooks(self) -> Path:
        if named := dict(self.settings).get("core.hookspath"):
            return Path(os.path.normpath(self.top / os.path.expanduser(named)))
        return self.common_dir / "hooks"

    @property
    def init_options(self) -> list[str]:
        """For a new repository that is to exchange objects with this one."""
        hashes = dict(self.settings).get("extensions.objectformat", "sha1")
        return ["--quiet", "--template=", f"--object-format={hashes}"]

    async def http_settings(self, url: str) -> dict[str, str]:
        """Those of `http.*` that git would use at the address."""
        if not (own := [each for each in self.settings if each[0].startswith("http.")]):
            return {}
        asked = ("config", "--file", "-", "-z", "--get-urlmatch", "http", url)
        listed = await query("/", *asked, input=os.fsencode(as_settings(own)))
        return {key.removeprefix("http."): value for key, value in listed_settings(listed)}

    def settings_without_secrets(self) -> str:
        """As the text of a configuration file."""
        return as_settings(
            (key, without_password(value))
            for key, value in self.settings
            if not key.startswith(("credential.", "http.", "url.")) and not key.endswith(".pushurl")
        )


def as_settings(settings: Settings) -> str:
    """The text of a git configuration file."""
    lines = []
    for key, value in settings:
        section, _, rest = key.partition(".")
        middle, _, name = rest.rpartition(".")
        lines.append(f"[{section} {_quoted(middle)}]" if middle else f"[{section}]")
        lines.append(f"\t{name} = {_quoted(value)}")
    return "\n".join(lines) + "\n"


def git_dir_of(top: Path) -> Path:
    """`.git`, or the folder that a linked worktree or a submodule names in that file.

    A run may have written the file, so it counts only if that folder names `top` in turn.
    """
    git = top / ".git"
    if os.path.isfile(git):
        with suppress(ValueError, RuntimeError):
            folder = (top / _line_of(git).removeprefix("gitdir: ")).resolve()
            if common_dir_of(folder) != folder:
                back = (folder / _line_of(folder / "gitdir")).parent
            else:
                asked = ("config", "--file", folder / "config", "core.worktree")
                back = folder / (Git.at().ask_blocking(*asked) or "")
            if back.resolve() == top != folder:
                return folder
    return git


def common_dir_of(git_dir: Path) -> Path:
    """What the worktrees of a repository share: its objects, refs, settings and hooks."""
    linked = git_dir.parent.name == "worktrees" and os.path.isfile(git_dir.parent.parent / "HEAD")
    return git_dir.parent.parent if linked else git_dir


def _line_of(file: Path) -> str:
    return os.fsdecode(files.read_below(file.parent, file.name) or b"").strip()


def _belongs(root: Path, top: Path) -> bool:
    """A project is no part of a repository of dotfiles, or of one that merely lies around it."""
    tracked = ("ls-files", "--error-unmatch", "--", f":(literal){root.relative_to(top)}")
    return top != Path.home().resolve() and Git.at(top).ask_blocking(*tracked) is not None


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
