"""Reads a project's files for `setup`. One that is missing or broken reads as empty."""

import configparser
import json
import os
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from mosaic_broker.repositories.git import Git

_LONGEST_BYTES = 8 * 1024 * 1024
#: Folders that hold other people's code, or code that is only there to be read.
_FOREIGN = {
    "node_modules", "site-packages", "venv", "vendor", "third_party", "external",
    "example", "examples", "samples", "templates", "fixtures", "testdata", "doc", "docs",
}  # fmt: skip


class Recipe(NamedTuple):
    """What one build system makes of a folder."""

    setup: list[str]
    suites: list[str]
    #: Put before a command, it runs that with what `setup` has installed.
    prefix: str = ""


class Folder:
    """The files that a fresh checkout would have. A lock file that git ignores is not one."""

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self.path, self.names = path, frozenset(names)

    @classmethod
    def of(cls, root: Path) -> "Folder":
        tracked = (Git.at(root).ask_blocking("ls-files", "-z") or "").split("\0")
        names = [name for name in tracked if name]
        if not names:
            for parent, folders, files in os.walk(root):
                folders[:] = set(folders) - {".git", ".venv", "node_modules"}
                names += (os.path.relpath(os.path.join(parent, name), root) for name in files)
        return cls(root, names)

    def below(self, name: str) -> "Folder":
        start = f"{name}/"
        inside = (each.removeprefix(start) for each in self.names if each.startswith(start))
        return Folder(self.path / name, inside)

    def has(self, *names: str) -> bool:
        """Any of them."""
        return not self.names.isdisjoint(names)

    def named(self, *patterns: str) -> list[str]:
        """The project's own files, at any depth, whose last name fits one of the patterns."""
        found = []
        for name in self.names:
            *folders, last = name.split("/")
            if any(fnmatchcase(last, pattern) for pattern in patterns):
                if not any(each in _FOREIGN or each.startswith(".") for each in folders):
                    found.append(name)
        return sorted(found)

    def text(self, name: str) -> str:
        with suppress(OSError):
            if name in self.names and (self.path / name).is_file():
                with open(self.path / name, encoding="utf-8-sig", errors="replace") as file:
                    return file.read(_LONGEST_BYTES)
        return ""

    def json(self, name: str) -> dict[str, Any]:
        return self._parsed(name, json.loads)

    def toml(self, name: str) -> dict[str, Any]:
        return self._parsed(name, tomllib.loads)

    def ini(self, name: str) -> dict[str, Any]:
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        with suppress(configparser.Error):  # What came before the fault still counts.
            parser.read_string(self.text(name))
        return {section: dict(parser[section]) for section in parser.sections()}

    def _parsed(self, name: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        try:
            return table(parse(self.text(name)))
        except (ValueError, RecursionError):
            return {}


def at(value: Any, *keys: str) -> Any:
    """What lies under those keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def table(value: Any, *keys: str) -> dict[str, Any]:
    found = at(value, *keys)
    return found if isinstance(found, dict) else {}


def strings(value: Any, *keys: str) -> list[str]:
    """The strings of a list, or the lines of one string."""
    found = at(value, *keys)
    items = found.splitlines() if isinstance(found, str) else found
    if not isinstance(items, list):
        return []
    return [item.strip() for item in items if isinstance(item, str) and item.strip()]
