"""Works out the exact command of a run from its plan, and refuses what cannot be run safely."""

import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from mosaic_broker.config import credentials
from mosaic_broker.config.variables import Settings, seconds, settings_of
from mosaic_broker.host.places import Places, private_folder, role_home
from mosaic_broker.launcher import environment, scripts
from mosaic_broker.launcher.commands import Command
from mosaic_broker.launcher.confinement import confine, prepare_homes, sandbox_for
from mosaic_broker.launcher.egress import Egress, login_of
from mosaic_broker.launcher.harnesses import HARNESSES
from mosaic_broker.launcher.harnesses.interface import Harness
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

    command: Command
    #: The command as the run sees it, without the sandbox around it.
    inner: list[str]
    #: None for a plain command.
    harness: Harness | None
    workspace: Workspace
    wiring: RunFiles
    #: The role's own. An unconfined run has none.
    home: Path | None
    settings: Settings
    setup: scripts.Job
    egress: Egress | None

    @property
    def headless(self) -> bool:
        return self.harness is not None and self.harness.headless

    def running(self, inner: list[str]) -> Command:
        """Another command in the same sandbox, with no terminal."""
        argv = self.command.argv
        sandbox = argv[: argv.index("--") + 1] if self.command.confined else []
        return self.command._replace(argv=[*sandbox, *inner])

    def prepare(self, allowed: Callable[[], list[str]]) -> None:
        """`allowed` gives the hosts that the role may reach."""
        self.workspace.prepare(seconds(self.settings.git_timeout))
        self.wiring.write()
        if self.home:
            move_logins_out(self.setup.plan, self.home)
            for folder in self.workspace.folders():
                private_folder(folder)
            prepare_homes(self.home, self.workspace.packages, sealed=self.command.guards.sealed)
            if self.harness:
                self.harness.prepare_home()
        if self.setup.scripts and not self.workspace.shared:
            self._set_up(allowed)
        if not Path(self.command.cwd).is_dir():
            raise LaunchRefused(f"--cwd {self.command.cwd} is not a folder. Name one that is.")

    def _set_up(self, allowed: Callable[[], list[str]]) -> None:
        """In a new clone, and again whenever `workspace.setup` has changed."""
        stamp, wanted = (
            self.workspace.setup_stamp,
            json.dumps([self.setup.scripts, self.setup.home]),
        )
        if stamp.exists() and stamp.read_text() == wanted:
            return
        stamp.unlink(missing_ok=True)
        job = replace(self.setup, allowed=allowed()).encoded()
        ran = subprocess.run(
            scripts.RUNNER, input=job, stdout=subprocess.PIPE, start_new_session=True
        )
        last = scripts.endings(ran.stdout, ran.returncode)[-1]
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
    confined, settings = not options.unconfined, settings_of(plan.variables)
    for service, reference in plan.credentials.items():
        credentials.check(reference, f"{service} of {plan.role}", list(map(Path, plan.worked_in)))
    shared = bool(options.command and not options.clone) or settings.workspace == "shared"
    workspace = Workspace.of(plan, shared=shared)
    cwd = (workspace.path / (options.cwd or "")).resolve()
    home = role_home(Path(plan.data_root), plan.business, plan.role) if confined else Path.home()

    wiring = RunFiles.of(places, plan)
    env = environment.inherited(plan, confined=confined)
    env["MOSAIC_BUS_SOCKET"] = str(places.agent_socket)
    env["MOSAIC_SYSTEM_PROMPT"] = wiring.add("prompt.md", plan.prompt)
    checkout = workspace.checkout.top if workspace.checkout else workspace.top
    env["PATH"] = f"{wiring.mosaic.parent}:{environment.search_path(checkout, workspace.top)}"
    env |= environment.credentials(plan, _CREDENTIALS if confined else None)
    env |= environment.git(plan, workspace, wiring)
    harness, inner = (
        None,
        list(options.command or settings.command or ()) if options.hosted is None else [],
    )
    egress = Egress.of(plan, workspace.remote, home, env, confined=confined, is_harness=not inner)
    if egress:
        env |= egress.env
    if not inner:
        route = egress.model_url if egress else None
        borrows_login = bool(egress and egress.lends_login)
        harness = harness_of(plan)(
            plan, wiring, places.agent_socket, cwd, home, confined, route, borrows_login
        )
        if harness.hosted and options.hosted is None:
            raise LaunchRefused(
                f"{plan.role} is seated in T3 Code, which starts it when mail comes. Run "
                "`busctl t3 setup` once, and write to it."
            )
        inner = harness.command() + harness.for_host(options.hosted or ())
        harness.adjust(env)
    program = _locate(inner[0], workspace, cwd, wiring)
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
        return Preparation(
            command, inner, harness, workspace, wiring, None, settings, setup, egress
        )

    private = [] if shared else [Path(plan.project_root)]
    sandbox = sandbox_for(places.runtime, plan, private, workspace.local_remote)
    workspace.expose(sandbox, wiring)
    sandbox.mount(places.agent_socket.parent, writable=False)
    sandbox.mount(wiring.folder, writable=False)
    for service, reference in plan.credentials.items():
        if reference.file:
            sandbox.place(_CREDENTIALS / service, "--ro-bind", reference.file)
    argv = inner if harness and harness.headless else on_own_terminal(inner)
    command = Command(argv, env, str(cwd), True)
    command = confine(sandbox, plan, command, home, workspace.packages, program)
    return Preparation(command, inner, harness, workspace, wiring, home, settings, setup, egress)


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
    if (name := settings_of(plan.variables).agent) not in HARNESSES:
        raise LaunchRefused(
            f"There is no profile for the harness {name!r} of {plan.role}. Set `harness` to one of "
            f"{', '.join(HARNESSES)}, set `command`, or give a command after `--`."
        )
    return HARNESSES[name]


def on_own_terminal(argv: list[str]) -> list[str]:
    return ["setsid", "--ctty", "--wait", "--", *argv] if interactive() else argv


def _locate(name: str, workspace: Workspace, cwd: Path, wiring: RunFiles) -> Path | None:
    """The program, where the sandbox has to be told about it."""
    if name in ("mosaic", str(wiring.mosaic)):
        return None
    relative = "/" in name and not name.startswith("/")
    if relative and not workspace.shared:
        return None  # In the clone, which may not exist yet.
    if not (found := shutil.which(str(cwd / name) if relative else name)):
        raise LaunchRefused(
            f"There is no program {name!r} on PATH. Install it, give another command after `--`, "
            "or set the role's `harness` or `command`."
        )
    return Path(found).absolute()
