"""Works out the exact command of a run from its plan, and refuses what cannot be run safely.

There are two steps. `work_out` writes nothing, so it serves a dry run and a launch that may yet
lose the race for its role. `Preparation.prepare` then makes the clone, the home and the run's
files, and runs the project's set-up.
"""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import trio
from msgspec.structs import replace

from mosaic_broker.config import credentials
from mosaic_broker.config.variables import Settings, seconds, settings_of
from mosaic_broker.host import children
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places, private_folder, role_home
from mosaic_broker.launcher import environment, scripts
from mosaic_broker.launcher.commands import Command
from mosaic_broker.launcher.confinement import confine, prepare_homes, sandbox_for
from mosaic_broker.launcher.egress import Egress, login_of
from mosaic_broker.launcher.harnesses import HARNESSES
from mosaic_broker.launcher.harnesses.interface import Harness, find_program
from mosaic_broker.launcher.run_files import RunFiles
from mosaic_broker.launcher.supervisor import interactive
from mosaic_broker.launcher.workspaces import Workspace
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan
from mosaic_schema.wire import Request

_CREDENTIALS = Path("/run/mosaic/credentials")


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


@dataclass(frozen=True)
class Preparation:
    """Nothing exists on disk until `prepare`, which is for the launch that won the role."""

    plan: LaunchPlan
    command: Command
    #: The command as the run sees it, without the sandbox around it.
    inner: list[str]
    #: None for a plain command.
    harness: Harness | None
    workspace: Workspace
    run_files: RunFiles
    #: The role's own. An unconfined run has none.
    home: Path | None
    setup: scripts.Job
    egress: Egress | None

    @property
    def settings(self) -> Settings:
        return settings_of(self.plan.variables)

    @property
    def headless(self) -> bool:
        return self.harness is not None and self.harness.headless

    def running(self, inner: list[str]) -> Command:
        """Another command in the same sandbox, with no terminal."""
        argv = self.command.argv
        sandbox = argv[: argv.index("--") + 1] if self.command.confined else []
        return self.command._replace(argv=[*sandbox, *inner])

    async def prepare(self, bus: LocalBus) -> None:
        await self.workspace.prepare(seconds(self.settings.git_timeout))
        self.run_files.write()
        if self.home:
            move_logins_out(self.plan, self.home)
            for folder in self.workspace.folders():
                private_folder(folder)
            prepare_homes(self.home, self.workspace.packages, sealed=self.command.guards.sealed)
            if self.harness:
                self.harness.prepare_home()
        if self.setup.scripts and not self.workspace.shared:
            await self._set_up(bus)
        if not await trio.Path(self.command.cwd).is_dir():
            raise LaunchRefused(f"--cwd {self.command.cwd} is not a folder. Name one that is.")

    async def _set_up(self, bus: LocalBus) -> None:
        """In a new clone, and again whenever `workspace.setup` has changed."""
        stamp = self.workspace.setup_stamp
        wanted = json.dumps([self.setup.scripts, self.setup.home])
        if stamp.exists() and stamp.read_text() == wanted:
            return
        stamp.unlink(missing_ok=True)
        allowed = bus.permits().hosts if self.settings.is_sealed else []
        job = replace(self.setup, allowed=allowed).encoded()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        async with children.started(scripts.RUNNER, **pipes) as runner:
            out, _ = await trio.to_thread.run_sync(runner.communicate, job)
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


def work_out(places: Places, plan: LaunchPlan, options: Options, *, detached: bool) -> Preparation:
    mode = {"harness.mode": "headless" if detached else "interactive"}
    plan = replace(plan, variables=mode | plan.variables)
    confined = not options.unconfined
    settings = settings_of(plan.variables)
    for service, reference in plan.credentials.items():
        credentials.check(reference, f"{service} of {plan.role}", list(map(Path, plan.worked_in)))
    shared = bool(options.command and not options.clone) or settings.workspace == "shared"
    workspace = Workspace.of(plan, shared=shared)
    cwd = (workspace.path / (options.cwd or "")).resolve()
    home = role_home(Path(plan.data_root), plan.business, plan.role) if confined else Path.home()

    run_files = RunFiles.of(places, plan)
    env = environment.inherited(plan, confined=confined)
    env["MOSAIC_BUS_SOCKET"] = str(places.agent_socket)
    env["MOSAIC_SYSTEM_PROMPT"] = run_files.add("prompt.md", plan.prompt)
    checkout = workspace.checkout.top if workspace.checkout else workspace.top
    env["PATH"] = f"{run_files.mosaic.parent}:{environment.search_path(checkout, workspace.top)}"
    env |= environment.credentials(plan, _CREDENTIALS if confined else None)
    env |= environment.git(plan, workspace, run_files)
    harness = None
    inner = list(options.command or settings.command or ()) if options.hosted is None else []
    egress = Egress.of(plan, workspace.remote, home, env, confined=confined, is_harness=not inner)
    if egress:
        env |= egress.env
    if not inner:
        model_url = egress.model_url if egress else None
        borrows_login = bool(egress and egress.lends_login)
        harness = harness_of(plan)(
            plan, run_files, places.agent_socket, cwd, home, confined, model_url, borrows_login
        )
        if harness.hosted and options.hosted is None:
            raise LaunchRefused(
                f"{plan.role} is seated in T3 Code, which starts it when mail comes. Run "
                "`busctl t3 setup` once, and write to it."
            )
        inner = harness.command() + harness.for_host(options.hosted or ())
        harness.adjust(env)
    program = _locate(inner[0], workspace, cwd, run_files)
    setup = scripts.Job(
        plan=plan,
        scripts=settings.workspace_setup,
        seconds=seconds(settings.suites_deadline),
        allowed=[],
        tree=str(workspace.top),
        cwd=str(workspace.path),
        checkout=str(checkout),
        home=str(workspace.packages) if confined else None,
        writable=[str(workspace.top)],
        runtime=str(places.runtime),
        remote=str(workspace.local_remote) if workspace.local_remote else None,
    )
    if not confined:
        command = Command(inner, env, str(cwd), False)
        return Preparation(plan, command, inner, harness, workspace, run_files, None, setup, egress)

    private = [] if shared else [Path(plan.project_root)]
    sandbox = sandbox_for(places.runtime, plan, private, workspace.local_remote)
    workspace.expose(sandbox, run_files)
    sandbox.mount(places.agent_socket.parent, writable=False)
    sandbox.mount(run_files.folder, writable=False)
    for service, reference in plan.credentials.items():
        if reference.file:
            sandbox.place(_CREDENTIALS / service, "--ro-bind", reference.file)
    argv = inner if harness and harness.headless else on_own_terminal(inner)
    command = Command(argv, env, str(cwd), True)
    command = confine(sandbox, plan, command, home, workspace.packages, program)
    return Preparation(plan, command, inner, harness, workspace, run_files, home, setup, egress)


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


def _locate(name: str, workspace: Workspace, cwd: Path, run_files: RunFiles) -> Path | None:
    """The program, where the sandbox has to be told about it."""
    if name in ("mosaic", str(run_files.mosaic)):
        return None
    if "/" in name and not name.startswith("/") and not workspace.shared:
        return None  # In the clone, which may not exist yet.
    return find_program(name, cwd)
