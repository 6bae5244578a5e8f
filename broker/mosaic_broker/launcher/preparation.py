"""Works out the exact command of a run from its plan, and refuses what cannot be run safely.

There are two steps. Making a `Preparation` writes nothing, so it serves a dry run and a launch that
may yet lose the race for its role. `prepare` then makes the clone, the home and the run's files,
and runs the project's set-up.
"""

import json
import subprocess
from pathlib import Path

import trio
from msgspec.structs import replace

from mosaic_broker.config import credentials
from mosaic_broker.config.variables import seconds, settings_of
from mosaic_broker.host import children
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.files import as_json
from mosaic_broker.host.places import Places, private_folder, role_home
from mosaic_broker.launcher import environment, scripts
from mosaic_broker.launcher.commands import Command
from mosaic_broker.launcher.confinement import confine, prepare_homes, sandbox_for
from mosaic_broker.launcher.egress import Egress, login_of
from mosaic_broker.launcher.harnesses import HARNESSES
from mosaic_broker.launcher.harnesses.interface import Harness, find_program
from mosaic_broker.launcher.run_files import RunFiles
from mosaic_broker.launcher.terminal import interactive
from mosaic_broker.launcher.workspaces import Workspace
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan
from mosaic_schema.wire import Request

_CREDENTIALS = Path("/run/mosaic/credentials")
# What a set-up leaves in the clone is no task's work, so it is neither stashed nor committed.
_UNTRACKED = "git -c core.quotePath=false ls-files -o --directory --exclude-standard --full-name :/"
_INFO = '"$(git rev-parse --git-dir)/info"'
_LIST_UNTRACKED = f"{_UNTRACKED} > {_INFO}/before-setup || true"
_EXCLUDE_NEW = (
    f"{_UNTRACKED} | grep -vxFf {_INFO}/before-setup "
    rf"| sed 's/[][*?]/\\&/g; s,^,/,' >> {_INFO}/exclude || true"
)


class Options(Request, kw_only=True):
    """What the operator asked for."""

    role: str
    command: tuple[str, ...] = ()
    business: str | None = None
    project: str | None = None
    unconfined: bool = False
    cwd: str | None = None
    unit: str | None = None
    address: str | None = None
    source_revision: str | None = None
    requested_by: str | None = None
    fresh: bool = False
    effect: int | None = None
    #: The arguments with which T3 Code has started the agent.
    hosted: tuple[str, ...] | None = None
    #: Whether a `command` works where the harness would.
    clone: bool = False


class Preparation:
    def __init__(
        self, places: Places, plan: LaunchPlan, options: Options, *, detached: bool
    ) -> None:
        mode = {"harness.mode": "headless" if detached else "interactive"}
        plan = replace(plan, variables=mode | plan.variables)
        settings = settings_of(plan.variables)
        self.plan, self.settings = plan, settings
        self.confined = not options.unconfined
        self._places = places
        for service, reference in plan.credentials.items():
            credentials.check(reference, f"{service} of {plan.role}", [*map(Path, plan.worked_in)])
        shared = bool(options.command and not options.clone) or settings.workspace == "shared"
        self.workspace = Workspace.of(plan, shared=shared)
        self.cwd = (self.workspace.path / (options.cwd or "")).resolve()
        self.home = Path.home()
        if self.confined:
            self.home = role_home(Path(plan.data_root), plan.business, plan.role)
        self.run_files = RunFiles.of(places, plan)

        env = self._environment()
        given = (options.command or settings.command) if options.hosted is None else None
        remote = self.workspace.remote
        self.egress = Egress.of(
            plan, remote, self.home, env, confined=self.confined, is_harness=not given
        )
        if self.egress:
            env |= self.egress.env
        #: None for a plain command.
        self.harness = None if given else self._harness(options)
        #: The command as the run sees it, without the sandbox around it.
        self.inner = list(given or ())
        if self.harness:
            self.inner = self.harness.command() + self.harness.for_host(options.hosted or ())
            self.harness.adjust(env)
        program = self._locate(self.inner[0])
        self.command = Command(self.inner, env, str(self.cwd), self.confined)
        if self.confined:
            self.command = self._in_sandbox(self.command, program)

    @property
    def headless(self) -> bool:
        return self.harness is not None and self.harness.headless

    def sandboxed(self, inner: list[str]) -> Command:
        """Another command in the same sandbox, with no terminal."""
        argv = self.command.argv
        sandbox = argv[: argv.index("--") + 1] if self.confined else []
        return self.command._replace(argv=[*sandbox, *inner])

    async def prepare(self, bus: LocalBus) -> None:
        await self.workspace.prepare(seconds(self.settings.git_timeout))
        self.run_files.write()
        if self.confined:
            move_logins_out(self.plan, self.home)
            for folder in self.workspace.folders():
                private_folder(folder)
            prepare_homes(self.home, self.workspace.packages, sealed=self.command.guards.sealed)
            if self.harness:
                self.harness.prepare_home()
        if self.settings.workspace_setup and not self.workspace.shared:
            await self._set_up(bus)
        if not await trio.Path(self.cwd).is_dir():
            raise LaunchRefused(f"--cwd {self.cwd} is not a folder. Name one that is.")

    async def _set_up(self, bus: LocalBus) -> None:
        """In a new clone, and again whenever `workspace.setup` has changed."""
        workspace, settings = self.workspace, self.settings
        packages = str(workspace.packages) if self.confined else None
        stamp = workspace.setup_stamp
        wanted = json.dumps([settings.workspace_setup, packages])
        if stamp.exists() and stamp.read_text() == wanted:
            return
        stamp.unlink(missing_ok=True)
        job = scripts.Job(
            plan=self.plan,
            scripts=[_LIST_UNTRACKED, *settings.workspace_setup, _EXCLUDE_NEW],
            seconds=seconds(settings.suites_deadline),
            allowed=bus.permits().hosts if settings.is_sealed else [],
            tree=str(workspace.top),
            cwd=str(workspace.path),
            checkout=str(workspace.operators_top),
            home=packages,
            writable=[str(workspace.top)],
            runtime=str(self._places.runtime),
            remote=str(workspace.local_remote) if workspace.local_remote else None,
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        async with children.started(scripts.RUNNER, **pipes) as runner:
            out, _ = await trio.to_thread.run_sync(runner.communicate, as_json(job))
        last = scripts.endings(out, runner.returncode)[-1]
        if last.status != 0:
            how = "outlasted `suites.deadline`" if last.status is None else "failed"
            if last.traffic.refused:
                how += f", and was refused {', '.join(each.host for each in last.traffic.refused)}"
            raise LaunchRefused(
                f"`workspace.setup`: {last.script!r} {how}. `busctl rehearse` looks for the cause. "
                "Mend it, and launch again."
            )
        stamp.write_text(wanted)

    def _environment(self) -> dict[str, str]:
        plan, workspace, run_files = self.plan, self.workspace, self.run_files
        env = environment.inherited(plan, confined=self.confined)
        env["MOSAIC_BUS_SOCKET"] = str(self._places.agent_socket)
        env["MOSAIC_SYSTEM_PROMPT"] = run_files.add("prompt.md", plan.prompt)
        path = environment.search_path(workspace.operators_top, workspace.top)
        env["PATH"] = f"{run_files.mosaic.parent}:{path}"
        env |= environment.credentials(plan, _CREDENTIALS if self.confined else None)
        return env | environment.git(plan, workspace, run_files)

    def _harness(self, options: Options) -> Harness:
        harness = harness_of(self.plan)(
            self.plan, self.run_files, self._places.agent_socket, self.cwd, self.home, self.confined
        )
        if self.egress:
            harness.route_url = self.egress.model_url
            harness.borrows_login = self.egress.lends_login
        if harness.hosted and options.hosted is None:
            raise LaunchRefused(
                f"{self.plan.role} is seated in T3 Code, which starts it when mail comes. Run "
                "`busctl t3 setup` once, and write to it."
            )
        return harness

    def _locate(self, name: str) -> Path | None:
        """The program, where the sandbox has to be told about it."""
        if name in ("mosaic", str(self.run_files.mosaic)):
            return None
        if "/" in name and not name.startswith("/") and not self.workspace.shared:
            return None  # In the clone, which may not exist yet.
        return find_program(name, self.cwd)

    def _in_sandbox(self, command: Command, program: Path | None) -> Command:
        plan, workspace = self.plan, self.workspace
        private = [] if workspace.shared else [Path(plan.project_root)]
        sandbox = sandbox_for(self._places.runtime, plan, private, workspace.local_remote)
        workspace.expose(sandbox, self.run_files)
        sandbox.mount(self._places.agent_socket.parent, writable=False)
        sandbox.mount(self.run_files.folder, writable=False)
        for service, reference in plan.credentials.items():
            if reference.file:
                sandbox.place(_CREDENTIALS / service, "--ro-bind", reference.file)
        if not self.headless:
            command = command._replace(argv=on_own_terminal(command.argv))
        return confine(sandbox, plan, command, self.home, workspace.packages, program)


def move_logins_out(plan: LaunchPlan, home: Path) -> None:
    """Those of every harness, since a run can read all of its home."""
    for name in HARNESSES:
        if login := login_of(plan, name):
            try:
                login.move_out(home)
            except OSError as error:
                raise LaunchRefused(
                    f"The login in {home / login.subscription.file} could not be moved to "
                    f"{login.folder}: {error.strerror}. Put that right, and launch again."
                ) from None


def harness_of(plan: LaunchPlan) -> type[Harness]:
    name = settings_of(plan.variables).agent
    if name not in HARNESSES:
        raise LaunchRefused(
            f"There is no profile for the harness {name!r} of {plan.role}. Set `harness` to one of "
            f"{', '.join(HARNESSES)}, set `command`, or give a command after `--`."
        )
    return HARNESSES[name]


def on_own_terminal(argv: list[str]) -> list[str]:
    return ["setsid", "--ctty", "--wait", "--", *argv] if interactive() else argv
