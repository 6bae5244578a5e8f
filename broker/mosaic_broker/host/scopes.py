"""A systemd scope for a detached run or a project's own commands, and the limits within it.

The process that starts them gets a scope whose cgroup it may divide. It moves itself into one part
and sets the limits on the other, which the command joins between fork and exec.
"""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_RUN = ("systemd-run", "--user", "--scope", "--collect", "--quiet")
_PREFIX = "mosaic-run-"
_ANSWER_SECONDS = 20


def has_manager() -> bool:
    """Whether this user's systemd answers."""
    socket = Path(os.environ.get("XDG_RUNTIME_DIR") or os.devnull, "systemd", "private")
    if socket.is_socket() and shutil.which(_RUN[0]):
        with suppress(subprocess.TimeoutExpired):
            trial = subprocess.run([*_RUN, "true"], capture_output=True, timeout=_ANSWER_SECONDS)
            return trial.returncode == 0
    return False


def apart() -> list[str]:
    """A prefix that takes a command out of the terminal's scope and out of the service."""
    return [*_RUN, "--"]


def for_run(role: str) -> list[str]:
    """The same for a supervisor, which may then divide its scope."""
    return [*_RUN, f"--unit={_PREFIX}{role}-{os.urandom(4).hex()}", "--property=Delegate=yes", "--"]


class Limits:
    """The part of the scope that holds the run. The supervisor stays out, and so can always act."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def set(cls, megabytes: int, processes: int) -> "Limits | None":
        """Divides this process's scope, and limits the run's part. None if it has no scope."""
        with suppress(OSError):
            own = _CGROUPS / Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
            if own.name.startswith(_PREFIX):
                for part in ("supervisor", "run"):
                    (own / part).mkdir()
                (own / "supervisor" / "cgroup.procs").write_text("0")
                settings = [("../cgroup.subtree_control", name) for name in ("+memory", "+pids")]
                if megabytes:
                    settings += [("memory.max", str(megabytes * 2**20)), ("memory.swap.max", "0")]
                if processes:
                    settings.append(("pids.max", str(processes)))
                for name, value in settings:
                    with suppress(OSError):  # Callers read back which limits took effect.
                        (own / "run" / name).write_text(value)
                return cls(own / "run")
        return None

    def join(self) -> None:
        (self._folder / "cgroup.procs").write_text("0")

    @property
    def megabytes(self) -> int | None:
        size = self._number("memory.max")
        return None if size is None else size // 2**20

    @property
    def processes(self) -> int | None:
        return self._number("pids.max")

    @property
    def ran_out_of_memory(self) -> bool:
        with suppress(OSError):
            return "oom_kill 0\n" not in (self._folder / "memory.events").read_text()
        return False

    def _number(self, name: str) -> int | None:
        with suppress(OSError, ValueError):
            return int((self._folder / name).read_text())
        return None
