"""Where a run works, and the remote through which roles exchange their work."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mosaic_broker.host.places import private_folder
from mosaic_broker.host.remotes import is_local, project_remote
from mosaic_broker.launching.sandbox import Sandbox
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan

_HANDOVER_SECONDS = 15
_REMOTE_VIEW = Path("/run/mosaic/remote")


@dataclass(frozen=True)
class Workspace:
    path: Path
    project_root: Path
    #: A URL without a password, or a path. None for a shared workspace without a remote.
    remote: str | None
    #: Whether the remote is the bare repository that the bus keeps for a project with none.
    ours: bool = False

    @classmethod
    def of(cls, plan: LaunchPlan, *, shared: bool) -> "Workspace":
        root, data = Path(plan.project_root), Path(plan.data_root)
        remote = project_remote(root)
        if shared:
            return cls(root, root, remote)
        if not (root / ".git").exists():
            raise LaunchRefused(
                f"{root} is not the top of a git repository, so {plan.role} cannot have a clone. "
                'Run `git init` there and commit, or set the variable "workspace" to "shared".'
            )
        clone = data / "workspaces" / plan.business / plan.role / plan.project
        ours = data / "remotes" / plan.business / f"{plan.project}.git"
        return cls(clone, root, remote or str(ours), ours=remote is None)

    @property
    def shared(self) -> bool:
        return self.path == self.project_root

    def prepare(self) -> None:
        """Makes what is missing. It never runs git in a repository that a run has had."""
        if self.shared or self.remote is None:
            return
        _occupy(self.path)
        if self.ours and not Path(self.remote).exists():
            _clone(self.project_root, Path(self.remote), None)
            print(
                f"busctl: the project has no remote, so roles share {self.remote}", file=sys.stderr
            )
        if not self.path.exists():
            _clone(self.project_root, self.path, self.remote)

    def expose(self, sandbox: Sandbox) -> None:
        if not self.shared:
            sandbox.mount(self.path, writable=True)
        else:
            sandbox.grant(self.path, writable=True, why="the project root")
            for name, writable in ((".git", True), (".git/hooks", False), (".git/config", False)):
                if (self.path / name).exists() and not (self.path / name).is_symlink():
                    sandbox.mount(self.path / name, writable=writable)
            policy = self.path / ".mosaic"
            if policy.is_symlink():
                raise LaunchRefused(f"{policy} is a symbolic link. Make it a folder.")
            sandbox.mount(policy, writable=False)
        if self.remote and is_local(self.remote):
            repository = Path(self.remote.removeprefix("file://"))
            repository = repository / ".git" if (repository / ".git").is_dir() else repository
            if self.ours or (repository / "objects").is_dir():
                _expose_remote(repository, sandbox)


def _expose_remote(repository: Path, sandbox: Sandbox) -> None:
    """Shows a repository in which only objects and refs can change.

    Its top folder is the run's own scratch copy, where git can put its lock files, and where a
    `commondir` file would redirect nobody else's git to other hooks.
    """
    repository = sandbox.reach(repository)
    sandbox.place(_REMOTE_VIEW, "--ro-bind", str(repository))
    sandbox.place(repository, "--tmpfs")
    for name in ("objects", "refs"):
        sandbox.place(repository / name, "--bind", str(repository / name))
    for name in ("HEAD", "config", "hooks"):
        sandbox.place(repository / name, "--ro-bind-try", str(repository / name))
    # A link follows the file when the host's git replaces it, and a mount would not.
    sandbox.place(repository / "packed-refs", "--symlink", str(_REMOTE_VIEW / "packed-refs"))


def _occupy(clone: Path) -> None:
    """A clone has one user: its lock is held until this process ends.

    The role may be free while its last run is still being stopped, so this waits a while.
    """
    file = private_folder(clone.parent) / f".{clone.name}.lock"
    lock = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    gives_up = time.monotonic() + _HANDOVER_SECONDS
    while time.monotonic() < gives_up:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.write_text(str(os.getpid()))
            return
        time.sleep(0.05)
    raise LaunchRefused(
        f"An earlier run still works in {clone}. End it with `busctl stop`, or with "
        f"`kill {file.read_text()}`, and launch again."
    )


def _clone(source: Path, target: Path, origin: str | None) -> None:
    """Makes `target` whole or not at all. With no `origin`, it is bare."""
    scratch = Path(tempfile.mkdtemp(prefix=".cloning-", dir=private_folder(target.parent)))
    if sys.stderr.isatty():
        print(f"busctl: cloning {source} for the first launch", file=sys.stderr)
    try:
        # --no-local copies objects. Through a hard link, a run could change the operator's.
        _git(
            "clone", "--no-local", *([] if origin else ["--bare"]), "--", str(source), str(scratch)
        )
        if origin:
            _git("-C", str(scratch), "remote", "set-url", "origin", "--", origin)
        else:
            _git("-C", str(scratch), "config", "--remove-section", "remote.origin")
            _git("-C", str(scratch), "config", "receive.autogc", "false")
            (scratch / "hooks").mkdir(exist_ok=True)
        if not target.exists():  # Another role's launch may have made the shared one meanwhile.
            scratch.rename(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _git(*arguments: str) -> None:
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "-c", "clone.defaultRemoteName=origin", *arguments]
    done = subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
    )
    if done.returncode:
        raise LaunchRefused(f"The clone failed: {done.stderr.strip()} Mend that, and launch again.")
