"""A harness's commands that are no run and hold no role: its login, and T3's probe."""

import shutil
import tempfile
from pathlib import Path

import trio
from msgspec.structs import replace

from mosaic_broker.host.places import Places, private_folder, role_home
from mosaic_broker.host.processes import run_mark
from mosaic_broker.launcher import environment, version_managers
from mosaic_broker.launcher.commands import Command
from mosaic_broker.launcher.confinement import confine, sandbox_for
from mosaic_broker.launcher.egress import login_of
from mosaic_broker.launcher.preparation import harness_of, move_logins_out, on_own_terminal
from mosaic_broker.launcher.proxy import logins
from mosaic_broker.launcher.run_files import RunFiles
from mosaic_broker.launcher.supervisor import open_supervisor
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan


def log_team_in(places: Places, plan: LaunchPlan, more: list[str]) -> int:
    """Logs in within a temporary home. A login that fails leaves the earlier one in force."""
    name = harness_of(plan).name
    if not (login := login_of(plan, name)):
        raise LaunchRefused(
            f"The bus cannot keep a login of {name} outside the run. Give {plan.role} a `model` "
            f"credential, or run `busctl login {plan.role} --inside`, and its agent can read it."
        )
    with tempfile.TemporaryDirectory(prefix="home-", dir=private_folder(login.folder)) as home:
        if status := _log_in(places, plan, Path(home), more):
            return status
        if not (content := login.subscription.in_home(Path(home))):
            raise LaunchRefused(
                f"{name} left no subscription's login, so nothing has changed. Log in with a "
                "subscription, or give each role an API key as its `model` credential."
            )
        with login.locked():
            logins.save(login.team_file, content)
    return 0


def log_role_in(places: Places, plan: LaunchPlan, more: list[str]) -> int:
    """Confined to the role's home, where a run may have left anything."""
    home = _home(plan)
    login = login_of(plan, harness_of(plan).name)
    move_logins_out(plan, home)  # Or an earlier one would be lost, or pass for this one.
    status = _log_in(places, plan, home, more)
    if login and login.subscription.in_home(home):
        login.set_inside(True)
    return status


def _log_in(places: Places, plan: LaunchPlan, home: Path, more: list[str]) -> int:
    harness = harness_of(plan)(
        plan, RunFiles.of(places, plan), places.agent_socket, home, home, confined=True
    )
    argv = on_own_terminal([*harness.login(), *more])
    return _run_confined(places, plan, argv, home, sealable=False)


def probe(places: Places, plan: LaunchPlan, given: list[str]) -> int:
    """Runs what T3 asks in order to learn of the harness. It has no key and no network."""
    plan = replace(plan, variables=plan.variables | {"network": "none"})
    return _run_confined(places, plan, [harness_of(plan).name, *given], _home(plan), sealable=True)


def _run_confined(
    places: Places, plan: LaunchPlan, argv: list[str], home: Path, *, sealable: bool
) -> int:
    name = harness_of(plan).name
    if not (found := shutil.which(name)):
        raise LaunchRefused(f"There is no program {name!r} on PATH. Install it.")
    sandbox = sandbox_for(places.runtime, plan, [Path(plan.project_root)])
    command = Command(argv, environment.inherited(plan, confined=True), str(home), confined=True)
    version_managers.link_downloads(home)
    command = confine(sandbox, plan, command, home, home, Path(found).absolute(), sealable=sealable)
    return trio.run(_supervise, command)


async def _supervise(command: Command) -> int:
    async with open_supervisor() as supervisor:
        outcome = await supervisor.run(command, run_mark())
    return outcome.exit_code


def _home(plan: LaunchPlan) -> Path:
    return private_folder(role_home(Path(plan.data_root), plan.business, plan.role))
