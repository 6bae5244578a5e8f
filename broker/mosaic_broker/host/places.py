"""Where configuration, data and sockets live."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from platformdirs import PlatformDirs

from mosaic_client import runtime


@dataclass(frozen=True)
class Places:
    config: Path
    data: Path
    runtime: Path

    @classmethod
    def from_environment(cls) -> Self:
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


def role_home(data_root: Path, business: str, role: str) -> Path:
    return data_root / "homes" / business / role


def bus_file(data_root: Path) -> Path:
    return data_root / "bus" / "bus.sqlite"


def reports_file(runtime_root: Path) -> Path:
    return runtime_root / ".regulator" / "events.db"
