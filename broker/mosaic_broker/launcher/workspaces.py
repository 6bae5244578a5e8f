"""Where a run works, and the remote through which roles exchange their work.

A role usually has a clone of its own (clones.py). A *shared* workspace is the operator's checkout
itself, and then whatever in it could make the operator's git run a program is mounted read-only.
"""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import trio

from mosaic_broker.host.places import private_folder
from mosaic_broker.host.waiting import take_lock
from mosaic_broker.launcher.clones import clone, follow_checkout, say
from mosaic_broker.launcher.run_files import RunFiles
from mosaic_broker.launcher.sandbox import Sandbox
from mosaic_broker.launcher.toolchains import Toolchains
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.remotes import is_local, local_path
from mosaic_broker.repositories.team_remote import TeamRemote, team_remote_path
from mosaic_client.git_remote import ADDRESS
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan

_HANDOVER_SECONDS = 15


@dataclass(frozen=True)
class Workspace:
    #: The top of the working tree: a clone, or the operator's own checkout.
    top: Path
    #: The project's folder in it.
    path: Path
    #: None if the project is in no repository.
    checkout: Checkout | None
    shared: bool
    #: What tools download for it. It is the home of `workspace.setup`, and holds no login.
    packages: Path
    #: For a project that has no remote.
    team: TeamRemote | None = None

    @classmethod
    def of(cls, plan: LaunchPlan, *, shared: bool) -> "Workspace":
        root, data = Path(plan.project_root), Path(plan.data_root)
        packages = data / "packages" / plan.business / plan.role / plan.project
        if not (checkout := Checkout.of(root)):
            if shared:
                return cls(root, root, None, shared, packages)
            raise LaunchRefused(
                f"{root} is in no git repository, so {plan.role} cannot have a clone. "
                'Run `git init` there and commit, or set the variable "workspace" to "shared".'
            )
        team = None
        if not checkout.remote:
            team = TeamRemote(team_remote_path(data, plan.business, plan.project), checkout)
        clone = data / "workspaces" / plan.business / plan.role / plan.project
        top = checkout.top if shared else clone
        return cls(top, top / checkout.folder, checkout, shared, packages, team)

    @property
    def operators_top(self) -> Path:
        return self.checkout.top if self.checkout else self.top

    @property
    def remote(self) -> str | None:
        """A URL without a password, or a path."""
        if self.team:
            return str(self.team.path)
        return self.checkout.remote if self.checkout else None

    @property
    def local_remote(self) -> Path | None:
        return local_path(self.remote) if self.remote and is_local(self.remote) else None

    @property
    def setup_stamp(self) -> Path:
        """Holds the `workspace.setup` that last passed in the clone."""
        return self.top.with_name(f".{self.top.name}.setup")

    async def prepare(self, timeout: float) -> None:
        """Makes what is missing. It never runs git in a clone that a run has had."""
        if not self.shared:
            await _lock_clone(self.top)
        if not (self.checkout and self.remote):
            return
        if self.team:
            await trio.to_thread.run_sync(_update_team_remote, self.team)
        if not self.top.exists():
            self.setup_stamp.unlink(missing_ok=True)
            await clone(self.checkout, self.remote, self.top, timeout)
        if not self.shared:
            follow_checkout(self.top, self.checkout, ADDRESS)

    def in_use(self) -> AbstractContextManager[None]:
        """Held while the run lives, so that the team's remote knows of a run in the checkout."""
        if self.shared and self.team and self.team.path.exists():
            return self.team.shared()
        return nullcontext()

    def expose(self, sandbox: Sandbox, run_files: RunFiles) -> None:
        if self.shared:
            self._expose_checkout(sandbox, run_files)
        else:
            sandbox.mount(self.top, writable=True)

    def folders(self) -> list[Path]:
        """Those that a sandbox mounts read-only, so that a run cannot make them its own way."""
        if not self.shared:
            return []
        if self.checkout and self.top == self.path:
            return [self.path / ".mosaic"]
        # The daemon follows the settings of a repository that it finds there.
        return [self.path / ".mosaic", self.path / ".git"]

    def _expose_checkout(self, sandbox: Sandbox, run_files: RunFiles) -> None:
        if self.top != self.path:
            sandbox.show_programs([self.top])
        sandbox.grant(self.path, writable=True, why="the project root")
        if self.checkout:
            self._expose_repository(self.checkout, sandbox, run_files)
        for folder in self.folders():
            if folder.is_symlink():
                raise LaunchRefused(f"{folder} is a symbolic link. Make it a folder.")
            sandbox.mount(folder, writable=False)

    def _expose_repository(self, checkout: Checkout, sandbox: Sandbox, run_files: RunFiles) -> None:
        """What says which programs git runs, or where the repository is, is read-only."""
        own, common = checkout.git_dir, checkout.common_dir
        if own != self.top / ".git":
            sandbox.grant(common, writable=True, why="the project's repository")
        # Git would take the other worktrees, which it cannot see, for deleted, and prune them.
        fixed = [common / "hooks", common / "config", common / "worktrees"]
        fixed += (own / name for name in ("commondir", "gitdir", "config.worktree"))
        for path in (self.top / ".git", own, *fixed):
            if path.exists() and not path.is_symlink():
                sandbox.mount(path, writable=path.is_dir() and path not in fixed)
        if (common / "config").is_file():
            cleaned = run_files.add("git-config", checkout.settings_without_secrets())
            sandbox.place(common / "config", "--ro-bind", cleaned)
        if not sandbox.shows(checkout.hooks):
            hooks = Toolchains([self.top])
            hooks.add_folder(checkout.hooks)
            hooks.show_in(sandbox)


def _update_team_remote(team: TeamRemote) -> None:
    if team.create():
        say(f"the project has no remote, so roles share {team.path}. See `busctl sync`.")
    elif not team.take_in():
        say("the team lacks commits of your checkout. `busctl sync` hands them over.")


async def _lock_clone(clone: Path) -> None:
    """A clone has one user: its lock is held until this process ends.

    The role may be free while its last run is still being stopped, so this waits a while.
    """
    file = private_folder(clone.parent) / f".{clone.name}.lock"
    lock = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    with trio.move_on_after(_HANDOVER_SECONDS):
        await take_lock(lock)
        os.ftruncate(lock, os.write(lock, b"%d" % os.getpid()))  # For the refusal below.
        return
    raise LaunchRefused(
        f"An earlier run still works in {clone}. End it with `busctl stop`, or with "
        f"`kill {file.read_text()}`, and launch again."
    )
