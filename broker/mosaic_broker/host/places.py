"""Where configuration, data and sockets live."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mosaic_client import runtime


@dataclass(frozen=True)
class Places:
    config: Path
    data: Path
    runtime: Path

    @classmethod
    def from_environment(cls) -> Self:
        from platformdirs import PlatformDirs  # Slow to load, and most verbs need only a socket.

        folders = PlatformDirs(runtime.APPLICATION)
        return cls(folders.user_config_path, folders.user_data_path, runtime.folder())

    @property
    def agent_socket(self) -> Path:
        return self.runtime / "agent" / "bus.sock"

    @property
    def operator_socket(self) -> Path:
        return runtime.operator_socket(self.runtime)

    def check_runtime(self) -> None:
        runtime.check(self.runtime)


def private_folder(path: Path) -> Path:
    """Creates `path`, and each missing parent, for this user alone."""
    if not path.parent.exists():
        private_folder(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)
    return path


def has_repository(folder: Path) -> bool:
    return os.path.isfile(folder / ".git") or os.path.exists(folder / ".git" / "HEAD")


def role_home(data_root: Path, business: str, role: str) -> Path:
    return data_root / "homes" / business / role


def bus_file(data_root: Path) -> Path:
    return data_root / "bus" / "bus.sqlite"


def reports_file(runtime_root: Path) -> Path:
    return runtime_root / ".regulator" / "events.db"


def within(tops: Sequence[str], cwd: str, paths: list[str]) -> list[str]:
    """Each path relative to each of `tops` above it, as written and with its links followed."""
    written = [os.path.join(cwd, path) for path in paths if "\0" not in cwd + path]
    return [
        str(path.relative_to(top))
        for path in map(Path, [*map(os.path.normpath, written), *map(os.path.realpath, written)])
        for top in tops
        if path.is_relative_to(top)
    ]
