"""Puts a sandbox around a command, as a role's plan has it."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from mosaic_broker.config.variables import settings_of
from mosaic_broker.host.places import Places
from mosaic_broker.launching import bubblewrap, environment, installs, seccomp
from mosaic_broker.launching.commands import Command
from mosaic_broker.launching.egress import proxy_variables
from mosaic_broker.launching.sandbox import Sandbox
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import Guards, LaunchPlan


def sandbox_for(
    places: Places, plan: LaunchPlan, private: list[Path], remote: Path | None = None
) -> Sandbox:
    """`remote` is a local one that is to stay out of reach."""
    secrets = [reference.file for reference in (*plan.withheld, *plan.credentials.values())]
    session = places.runtime.parent
    protected = [places.runtime, session / "bus", session / "systemd"]
    protected += map(Path, (*plan.protected, *filter(None, [*secrets, remote and str(remote)])))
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
    programs: Iterable[Path],
    *,
    sealable: bool = True,
) -> Command:
    cwd, env = Path(command.cwd), command.env | {"HOME": str(home)}
    sandbox.mount(home, writable=True)
    shown, search_path = list(installs.own()), os.pathsep.join(os.get_exec_path())
    for program in (*programs, *on_path("git git-lfs")):
        shown += installs.needed_by(program, search_path, sandbox.writable())
    sandbox.show_programs([*shown, *(Path(env[n]) for n in environment.TRUST if env.get(n))])
    sandbox.keep_ways(map(Path, os.get_exec_path()))
    if not sandbox.shows(cwd):
        raise LaunchRefused(f"--cwd {cwd} is outside the sandbox. Name a folder in the workspace.")
    if set(shown) & set(installs.user_site()):
        env |= environment.user_packages()
    settings, bwrap = settings_of(plan.variables), bubblewrap.require()
    bound = settings.tmp_megabytes
    guards = Guards(
        sealed=sealable and settings.is_sealed,
        seccomp=settings.has_seccomp and seccomp.is_available(),
        tmp_megabytes=bound if bound and bubblewrap.can_bound_folders(bwrap) else None,
    )
    env |= proxy_variables() if guards.sealed else {}
    network = settings.network != "none" and not guards.sealed
    arguments = sandbox.arguments(cwd, network=network, tmp_megabytes=guards.tmp_megabytes)
    return Command([bwrap, *arguments, "--", *command.argv], env, command.cwd, True, guards)


def without_credentials(
    sandbox: Sandbox, plan: LaunchPlan, script: str, cwd: Path, home: Path
) -> Command:
    """A shell command of the project's policy, with no secret and no way to the bus."""
    secrets = [*plan.withheld, *plan.credentials.values()]
    env = environment.inherited(replace(plan, withheld=secrets), confined=True)
    command = Command(["sh", "-c", f"exec >&2\n{script}"], env, str(cwd), True)
    return confine(sandbox, plan, command, home, on_path(script))


def on_path(words: str) -> list[Path]:
    names = (word for word in re.split(r"[\s;&|()`]+", words) if word and "/" not in word)
    return [Path(found).absolute() for found in map(shutil.which, dict.fromkeys(names)) if found]
