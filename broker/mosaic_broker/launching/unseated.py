"""A harness's commands that are no run and hold no role: its login, and T3's probe."""

import shutil
from pathlib import Path

from msgspec.structs import replace

from mosaic_broker.host.places import Places, private_folder, role_home
from mosaic_broker.launching import environment, version_managers
from mosaic_broker.launching.commands import Command
from mosaic_broker.launching.confinement import confine, sandbox_for
from mosaic_broker.launching.preparation import harness_of, on_own_terminal
from mosaic_broker.launching.wiring import Wiring
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan


def login_command(places: Places, plan: LaunchPlan, more: list[str]) -> Command:
    """Confined to the role's home, where a run may have left anything."""
    home = _home(plan)
    harness = harness_of(plan)(plan, Wiring.of(places, plan), places.agent_socket, home, home, True)
    return _confined(places, plan, on_own_terminal([*harness.login(), *more]), sealable=False)


def probe_command(places: Places, plan: LaunchPlan, given: list[str]) -> Command:
    """What T3 runs to learn of the harness. It has no key and no network."""
    plan = replace(plan, variables=plan.variables | {"network": "none"})
    return _confined(places, plan, [harness_of(plan).name, *given], sealable=True)


def _confined(places: Places, plan: LaunchPlan, argv: list[str], *, sealable: bool) -> Command:
    if not (found := shutil.which(name := harness_of(plan).name)):
        raise LaunchRefused(f"There is no program {name!r} on PATH. Install it.")
    home, sandbox = _home(plan), sandbox_for(places.runtime, plan, [Path(plan.project_root)])
    command = Command(argv, environment.inherited(plan, confined=True), str(home), True)
    version_managers.link_downloads(home)
    return confine(sandbox, plan, command, home, home, Path(found).absolute(), sealable=sealable)


def _home(plan: LaunchPlan) -> Path:
    return private_folder(role_home(Path(plan.data_root), plan.business, plan.role))
