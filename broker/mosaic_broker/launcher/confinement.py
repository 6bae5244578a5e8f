"""Puts a sandbox around a command, as a role's plan has it.

`sandbox_for` starts one with what the plan protects and grants. The caller adds the places where
the command works. `confine` then adds the home and the operator's tools, and gives the whole
command line. A run, a login and a project's own commands are all confined this way.
"""

import os
import sys
from pathlib import Path

import msgspec

import mosaic_broker
import mosaic_client
import mosaic_schema
from mosaic_broker.config.variables import settings_of
from mosaic_broker.host import processes
from mosaic_broker.host.places import private_folder
from mosaic_broker.launcher import environment, package_managers, version_managers
from mosaic_broker.launcher.commands import Command
from mosaic_broker.launcher.egress import proxy_variables
from mosaic_broker.launcher.sandbox import Sandbox, can_bound_folders, require_bubblewrap
from mosaic_broker.launcher.seccomp import has_seccomp
from mosaic_broker.launcher.toolchains import Toolchains
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import Guards, LaunchPlan

#: Where `pip install --user`, `cargo install` and `go install` put programs.
_INSTALLED = (".local/bin", ".cargo/bin", "go/bin")


def sandbox_for(
    runtime: Path, plan: LaunchPlan, private: list[Path], remote: Path | None = None
) -> Sandbox:
    """`runtime` holds the sockets. `remote` is a local one that is to stay out of reach."""
    secrets = (*plan.withheld, *plan.credentials.values())
    protected = [runtime, runtime.parent / "bus", runtime.parent / "systemd"]
    protected += map(Path, plan.protected)
    protected += (Path(secret.file) for secret in secrets if secret.file)
    if remote:
        protected.append(remote)
    sandbox = Sandbox(protected, [Path.home(), *private])
    settings = settings_of(plan.variables)
    for path in settings.sandbox_read_only:
        sandbox.grant(Path(path).expanduser(), writable=False, why="sandbox.readOnly")
    for path in settings.sandbox_writable:
        sandbox.grant(Path(path).expanduser(), writable=True, why="sandbox.writable")
    return sandbox


def confine(
    sandbox: Sandbox,
    plan: LaunchPlan,
    command: Command,
    home: Path,
    packages: Path,
    program: Path | None = None,
    *,
    sealable: bool = True,
) -> Command:
    """`packages` takes what tools download. `program` is the command's, which may be off PATH."""
    for folder in (home, packages):
        if not sandbox.shows(folder):
            sandbox.mount(folder, writable=True)
    _show_tools(sandbox, plan, command.env, program)
    cwd = Path(command.cwd)
    if not sandbox.shows(cwd):
        raise LaunchRefused(f"--cwd {cwd} is outside the sandbox. Name a folder in the workspace.")
    settings = settings_of(plan.variables)
    bwrap = require_bubblewrap()
    bound = settings.tmp_megabytes
    guards = Guards(
        sealed=sealable and settings.is_sealed,
        seccomp=settings.sandbox_seccomp and has_seccomp(),
        tmp_megabytes=bound if bound and can_bound_folders(bwrap) else None,
    )
    ours = version_managers.variables(packages)
    ours |= package_managers.variables(packages, sealed=guards.sealed)
    env = ours | command.env | {"HOME": str(home)}
    if java := command.env.get("JAVA_TOOL_OPTIONS"):  # The operator's come after ours.
        env["JAVA_TOOL_OPTIONS"] = f"{ours['JAVA_TOOL_OPTIONS']} {java}"
    installed = (str(packages / folder) for folder in _INSTALLED)
    env["PATH"] = os.pathsep.join([*os.get_exec_path(env), *installed])
    if guards.sealed:
        env |= proxy_variables()
    network = settings.network != "none" and not guards.sealed
    arguments = sandbox.arguments(cwd, network=network, tmp_megabytes=guards.tmp_megabytes)
    return Command([bwrap, *arguments, "--", *command.argv], env, command.cwd, True, guards)


def prepare_homes(home: Path, packages: Path, *, sealed: bool) -> None:
    """Writes what the tools need to find there, before the sandbox starts."""
    version_managers.link_downloads(private_folder(packages))
    package_managers.write_settings(private_folder(home), packages, sealed=sealed)


def _show_tools(
    sandbox: Sandbox, plan: LaunchPlan, env: dict[str, str], program: Path | None
) -> None:
    sandbox.show_programs([*_own_packages(), *environment.certificates(env)])
    own = Toolchains()
    own.add_program(Path(sys.executable))
    own.add_program(processes.mosaic_program())
    own.show_in(sandbox)

    theirs = Toolchains([*map(Path, plan.worked_in), *sandbox.writable()])
    for folder in os.get_exec_path():
        theirs.add_folder(Path(folder))
    version_managers.add_to(theirs)
    for path in package_managers.mirror_paths():
        theirs.add_part(path)
    if program:
        theirs.add_program(program)
    theirs.show_in(sandbox)


def _own_packages() -> list[Path]:
    ours = (Path(package.__path__[0]) for package in (mosaic_schema, mosaic_client, mosaic_broker))
    return [*ours, Path(msgspec.__path__[0]).parent]
