"""A launch from start to finish: plan, check, record, run, report."""

import os
import shutil
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mosaic_broker.desk import Desk
from mosaic_broker.launching.supervisor import Command, Outcome, Supervisor
from mosaic_schema.errors import LaunchRefused, Refusal


@dataclass(frozen=True)
class Options:
    role: str
    command: tuple[str, ...] = ()
    business: str | None = None
    project: str | None = None
    unconfined: bool = False


def launch(desk: Desk, options: Options) -> int:
    """Runs the role's command to its end, and returns its exit code."""
    plan = desk.plan(options.role, options.project, business=options.business)
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    env = os.environ | {"MOSAIC_BUS_SOCKET": str(desk.places.agent_socket), "PATH": path}
    argv = list(options.command or plan.variables.get("command", ()))
    if not argv or not shutil.which(
        str(Path(plan.project_root, argv[0])) if "/" in argv[0] else argv[0], path=path
    ):
        raise LaunchRefused("There is no such command. Give one after `--`.")
    command = Command(argv, env, plan.project_root, confined=False)

    supervisor = Supervisor()
    launched = desk.launch(
        plan.role,
        plan.digest,
        command.cwd,
        command.cwd,
        confined=False,
        harness="command",
        project=plan.project,
        business=plan.business,
    )
    outcome = Outcome(127, stopped=False)
    try:
        outcome = supervisor.run(command, launched.mark)
    finally:
        with suppress(Refusal):  # Then the daemon records the end when it sees us gone.
            desk.finish(outcome.exit_code, outcome.stopped)
    return outcome.exit_code
