"""Where configuration, data and sockets live."""

import os
import stat
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from platformdirs import PlatformDirs

from mosaic_schema.errors import InvalidConfiguration

APPLICATION = "mosaic-dev"
_SOCKET_PATH_BYTES = 107


@dataclass(frozen=True)
class Places:
    config: Path
    data: Path
    runtime: Path

    @classmethod
    def from_environment(cls) -> Self:
        folders = PlatformDirs(APPLICATION)
        # platformdirs passes over a runtime folder whose mode it dislikes, and the one it takes
        # instead may be another bus's. `check_runtime` judges whichever folder is used.
        given = Path(os.environ.get("XDG_RUNTIME_DIR", ""), APPLICATION)
        with warnings.catch_warnings(action="ignore"):
            runtime = given if given.is_absolute() else folders.user_runtime_path
        return cls(folders.user_config_path, folders.user_data_path, runtime)

    @property
    def agent_socket(self) -> Path:
        return self.runtime / "agent" / "bus.sock"

    @property
    def operator_socket(self) -> Path:
        return self.runtime / "operator" / "bus.sock"

    def check_runtime(self) -> None:
        """Refuses a runtime folder in which another user could have put a socket."""
        if len(os.fsencode(self.operator_socket)) > _SOCKET_PATH_BYTES:
            raise InvalidConfiguration(
                f"{self.operator_socket} is longer than the {_SOCKET_PATH_BYTES} bytes that a "
                "socket's path may have. Set XDG_RUNTIME_DIR to a shorter folder."
            )
        for folder in (self.runtime.parent, self.runtime):
            if not folder.exists():
                continue
            found = folder.stat()
            open_to_all = found.st_mode & stat.S_IWOTH and not found.st_mode & stat.S_ISVTX
            if found.st_uid not in (0, os.geteuid()) or open_to_all:
                raise InvalidConfiguration(
                    f"Another user could replace the sockets in {folder}. Run `chmod 700` on it "
                    "if it is yours, or set XDG_RUNTIME_DIR to a folder that is."
                )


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
