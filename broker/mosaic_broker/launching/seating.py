"""Works out the exact command of a run from its plan, and refuses what cannot be run safely."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from mosaic_broker.config import credentials
from mosaic_broker.launching import bubblewrap, environment, harnesses, installs
from mosaic_broker.launching.kits import Kit
from mosaic_broker.launching.sandbox import Sandbox
from mosaic_broker.launching.supervisor import Command, interactive
from mosaic_broker.launching.workspaces import Workspace
from mosaic_broker.places import Places, private_folder, role_home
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


@dataclass(frozen=True)
class Seating:
    """Nothing exists on disk until `prepare`, which is for the launch that won the role."""

    command: Command
    #: The command as the run sees it, without the sandbox around it.
    inner: list[str]
    harness: str
    workspace: Workspace
    kit: Kit
    folders: list[Path]

    def prepare(self) -> None:
        self.workspace.prepare()
        self.kit.write()
        for folder in self.folders:
            private_folder(folder)
        if not Path(self.command.cwd).is_dir():
            raise LaunchRefused(f"--cwd {self.command.cwd} is not a folder. Name one that is.")


def seat(places: Places, plan: LaunchPlan, options: Options) -> Seating:
    confined = not options.unconfined
    for service, reference in plan.credentials.items():
        credentials.check(reference, f"{service} of {plan.role}", list(map(Path, plan.worked_in)))
    shared = bool(options.command) or plan.variables["workspace"] == "shared"
    workspace = Workspace.of(plan, shared=shared)
    cwd = (workspace.path / (options.cwd or "")).resolve()

    kit = Kit(places.runtime / "kits" / plan.business / plan.role)
    wiring = harnesses.wire(
        plan, list(options.command), kit, places.agent_socket, confined=confined
    )
    env = environment.inherited(plan, confined=confined) | wiring.env
    env["PATH"] = os.pathsep.join([str(kit.mosaic.parent), *os.get_exec_path()])
    env |= environment.credentials(plan, _CREDENTIALS if confined else None)
    env |= environment.git(plan, workspace.remote, kit.mosaic)
    program = _locate(wiring.argv[0], workspace, cwd, kit)
    if not confined:
        command = Command(wiring.argv, env, str(cwd), confined=False)
        return Seating(command, wiring.argv, wiring.harness, workspace, kit, [])

    home = role_home(Path(plan.data_root), plan.business, plan.role)
    sandbox = _sandbox(places, plan, workspace)
    sandbox.mount(home, writable=True)
    sandbox.mount(kit.folder, writable=False)
    programs = list(installs.own())
    if program:
        programs += installs.needed_by(program, env["PATH"], sandbox.writable())
    sandbox.show_programs([*programs, *(Path(env[n]) for n in environment.TRUST if env.get(n))])
    sandbox.keep_ways(map(Path, os.get_exec_path()))
    if not sandbox.shows(cwd):
        raise LaunchRefused(f"--cwd {cwd} is outside the sandbox. Name a folder in the workspace.")
    env["HOME"] = str(home)
    if set(programs) & set(installs.user_site()):
        env |= environment.user_packages()
    arguments = sandbox.arguments(cwd, network=plan.variables["network"] != "none")
    own_terminal = ["setsid", "--ctty", "--wait", "--"] if interactive() else []
    argv = [bubblewrap.require(), *arguments, "--", *own_terminal, *wiring.argv]
    folders = [home, *([workspace.path / ".mosaic"] if shared else [])]
    command = Command(argv, env, str(cwd), confined=True)
    return Seating(command, wiring.argv, wiring.harness, workspace, kit, folders)


def _locate(name: str, workspace: Workspace, cwd: Path, kit: Kit) -> Path | None:
    """The program, where the sandbox has to be told about it."""
    if name in ("mosaic", str(kit.mosaic)):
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


def _sandbox(places: Places, plan: LaunchPlan, workspace: Workspace) -> Sandbox:
    secrets = [reference.file for reference in (*plan.withheld, *plan.credentials.values())]
    session = places.runtime.parent
    protected = [places.runtime, session / "bus", session / "systemd"]
    protected += map(Path, (*plan.protected, *filter(None, secrets)))
    sandbox = Sandbox(
        protected, [Path.home(), *([] if workspace.shared else [workspace.project_root])]
    )
    for setting, writable in (("sandbox.readOnly", False), ("sandbox.writable", True)):
        for path in plan.variables[setting]:
            sandbox.grant(Path(path).expanduser(), writable=writable, why=setting)
    workspace.expose(sandbox)
    sandbox.mount(places.agent_socket.parent, writable=False)
    for service, reference in plan.credentials.items():
        if reference.file:
            sandbox.place(_CREDENTIALS / service, "--ro-bind", reference.file)
    return sandbox
