"""The operator's checkout of a project: where its repository is, and what its settings say."""

import os
from dataclasses import dataclass
from pathlib import Path

from mosaic_broker.host import plain_git
from mosaic_broker.host.remotes import is_local, without_password


@dataclass(frozen=True)
class Checkout:
    top: Path
    #: The project's folder within the repository. Mostly it is the top itself.
    folder: Path
    settings: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, root: Path) -> "Checkout | None":
        """None if the project is in no repository."""
        top = next((above for above in (root, *root.parents) if _has_repository(above)), None)
        if top is None or (top != root and not _belongs(root, top)):
            return None
        # Read as a plain file where it is one: a run that shared the root may have left a redirect.
        source = ["--file", ".git/config"] if (top / ".git").is_dir() else ["--local"]
        listed = plain_git.ask("-C", top, "config", *source, "--list", "-z") or ""
        entries = (entry.partition("\n") for entry in listed.split("\0") if entry)
        settings = tuple((key, value if given else "true") for key, given, value in entries)
        return cls(top, root.relative_to(top), settings)

    @property
    def remote_name(self) -> str:
        """`origin`, else the first remote."""
        keys = (key for key, _ in self.settings)
        names = [key[7:-4] for key in keys if key.startswith("remote.") and key.endswith(".url")]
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

    @property
    def uses_large_files(self) -> bool:
        return (self.top / ".git" / "lfs" / "objects").is_dir()

    @property
    def init_options(self) -> list[str]:
        """For a new repository that is to exchange objects with this one."""
        hashes = dict(self.settings).get("extensions.objectformat", "sha1")
        return ["--quiet", "--template=", f"--object-format={hashes}"]

    def settings_without_secrets(self) -> str:
        """As the text of a configuration file."""
        lines = []
        for key, value in self.settings:
            section, _, rest = key.partition(".")
            middle, _, name = rest.rpartition(".")
            if section not in ("credential", "http", "url") and name != "pushurl":
                lines.append(f"[{section} {_quoted(middle)}]" if middle else f"[{section}]")
                lines.append(f"\t{name} = {_quoted(without_password(value))}")
        return "\n".join(lines) + "\n"


def _has_repository(folder: Path) -> bool:
    return os.path.isfile(folder / ".git") or os.path.exists(folder / ".git" / "HEAD")


def _belongs(root: Path, top: Path) -> bool:
    """A project is no part of a repository of dotfiles, or of one that merely lies around it."""
    tracked = ("ls-files", "--error-unmatch", "--", f":(literal){root.relative_to(top)}")
    return top != Path.home().resolve() and plain_git.ask("-C", top, *tracked) is not None


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
