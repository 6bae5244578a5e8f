"""The verbs that start runs, log their harnesses in, look in on them, pause them and stop them."""

import os
import shlex
import sys
from typing import Any

import click

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import connection, tell, verb
from mosaic_broker.config import loading
from mosaic_broker.config.variables import T3, settings_of
from mosaic_broker.host.places import Places
from mosaic_broker.host.processes import await_exit
from mosaic_broker.launcher.detaching import detach
from mosaic_broker.launcher.egress import login_of
from mosaic_broker.launcher.environment import credential_variable
from mosaic_broker.launcher.harness_commands import log_role_in, log_team_in
from mosaic_broker.launcher.harnesses import HARNESSES
from mosaic_broker.launcher.launch import launch
from mosaic_broker.launcher.preparation import Options, Preparation
from mosaic_broker.launcher.saved_launch import as_last_time
from mosaic_broker.launcher.screens import Screen, last_shown
from mosaic_broker.launcher.transcript import Transcript
from mosaic_schema.errors import LaunchRefused, NotFound, Refusal, RoleNotHeld
from mosaic_schema.inert import short
from mosaic_schema.runs import Halted, LaunchPlan, Prepare

_unconfined_option = click.option(
    "--unconfined", is_flag=True, help="No sandbox. The run is recorded as advisory."
)
_fresh_option = click.option(
    "--fresh", is_flag=True, help="A headless run starts a new conversation."
)

_FIRST_LINES = 200
_FOLLOW_SECONDS = 0.2


@verb(
    "launch coder",
    "launch coder -- bash",
    "launch reviewer --detach",
    "launch pm --dry-run",
    name="launch",
)
@params.role
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@click.option("-d", "--detach", "detached", is_flag=True, help="In the background. Needs tmux.")
@click.option("--dry-run", is_flag=True, help="Print what would run. Needs no daemon.")
@click.option("--again", is_flag=True, help="As its last detached run was launched.")
@_unconfined_option
@_fresh_option
@click.option("--clone", is_flag=True, help="A COMMAND works where the harness would.")
@click.option("--cwd", metavar="DIR", help="Start here, within the workspace.")
@click.option("--unit", help="The unit of work, for the run's reports.")
@click.option("--source-revision", metavar="REV", help="For the run's reports, in place of HEAD.")
@click.option("--address", help="Where the role's delivery command is to deliver.")
@click.option("--requested-by", hidden=True)
@click.option("--effect", type=int, hidden=True)
@params.business_and_project
def launch_role(detached: bool, dry_run: bool, again: bool, **given: Any) -> int:
    """Start a role's harness, or a command, as the role's holder.

    The harness works in the role's own clone, and a COMMAND in the project root, unless
    --clone is given. In the foreground, the exit status is the command's.
    """
    options = Options(**given)
    if again:
        bus = connection()
        options.business = bus.role_status(options.role, options.business).business
        options = as_last_time(loading.data_root(bus.places), options)
    if dry_run:
        _tell_dry_run(options, detached)
    elif detached:
        run = detach(connection(), options)
        hint = f"`busctl attach {options.role}` shows it."
        tell({"run": run}, f"The run {short(run)} holds {options.role}. {hint}")
    else:
        return launch(connection(), options)
    return 0


def _plan_from_files(places: Places, options: Options) -> LaunchPlan:
    from mosaic_broker.config import plans

    asked = Prepare(options.role, options.project, business=options.business)
    return plans.plan_for(loading.load(places), asked, [])


def _tell_dry_run(options: Options, detached: bool) -> None:
    places = Places.from_environment()
    plan = _plan_from_files(places, options)
    preparation = Preparation(places, plan, options, detached=detached)
    command, run_files = preparation.command, preparation.run_files
    # Only what the launcher itself sets is shown. An inherited value could be a secret.
    secrets = set(map(credential_variable, plan.credentials | plan.routed))
    ours = ("MOSAIC_", "GIT_CONFIG_", "HOME", "PATH")
    env = {
        name: value if name.startswith(ours) and name not in secrets else "(not shown)"
        for name, value in sorted(command.env.items())
    }
    sandbox = command.argv[: -len(preparation.inner)]
    lines = [
        f"Directory:   {command.cwd}",
        f"Command:     {shlex.join(preparation.inner)}",
        f"Sandbox:     {shlex.join(sandbox) or 'none, so the run is advisory'}",
        "Environment:",
        *(f"  {name}={value}" for name, value in env.items()),
        *(f"\n{run_files.folder / name}:\n{text}" for name, text in run_files.files.items()),
    ]
    described = {"cwd": command.cwd, "command": preparation.inner, "sandbox": sandbox, "env": env}
    tell(described | {"files": run_files.files}, "\n".join(lines))


@verb("up", "up pm coder")
@click.argument("roles", nargs=-1)
@_unconfined_option
@_fresh_option
@params.business_and_project
def up(roles: tuple[str, ...], **given: Any) -> None:
    """Launch every unheld role, or those named, detached."""
    bus = connection()
    business = given.pop("business")
    team = bus.status(business=business).roles
    held = {role.role for role in team if role.run}
    started = {}
    problems = []
    for role in roles or dict.fromkeys(found.role for found in team):
        try:
            settings = settings_of(bus.plan(role, given["project"], business=business).variables)
            if settings.harness == T3 and not (settings.command or roles):
                continue  # Its mail starts it.
            if role not in held:
                started[role] = detach(bus, Options(role=role, business=business, **given))
        except Refusal as refusal:
            problems.append(f"{role}: {refusal.message}")
    words = f"Started {', '.join(started)}." if started else "Started nothing."
    if problems:
        raise LaunchRefused("\n".join([words, *problems]))
    tell({"runs": started}, f"{words} `busctl attach ROLE` shows a run.")


@verb("login", "login coder -- --device-auth", "login coder --inside")
@click.argument("role", required=False, shell_complete=params.complete_roles)
@click.argument("more", nargs=-1, type=click.UNPROCESSED, metavar="[-- ARGUMENT...]")
@click.option("--inside", is_flag=True, help="In ROLE's own home, where its agent can read it.")
@params.business_and_project
def login(role: str | None, more: tuple[str, ...], inside: bool, **given: Any) -> int:
    """Log the team in to a subscription, outside any run.

    It runs the own login of each harness that the team uses without a key, or of ROLE's harness.
    The login runs confined, and each ARGUMENT is passed on to it. It needs no daemon. A run that
    started before there was any login has to be started again afterwards.
    """
    if role and role.startswith("-"):  # No role was named before the `--`.
        more = (role, *more)
        role = None
    places = Places.from_environment()
    if inside and not role:
        raise LaunchRefused("`--inside` is for one role. Run `busctl login ROLE --inside`.")
    roles = [role] if role else _one_role_for_each_harness(places, **given)
    if more and len(roles) > 1:
        raise LaunchRefused("The team uses several harnesses. Name the role whose login is meant.")
    for each in roles:
        plan = _plan_from_files(places, Options(role=each, **given))
        if inside:
            return log_role_in(places, plan, list(more))
        if status := log_team_in(places, plan, list(more)):
            return status
        if role and (kept := login_of(plan, settings_of(plan.variables).agent)):
            kept.set_inside(False)
    return 0


def _one_role_for_each_harness(
    places: Places, business: str | None, project: str | None
) -> list[str]:
    """Of the roles that need a login. Those whose harness cannot borrow one come last."""
    seats = loading.load(places).business(business).project(project).seats.values()
    roles: dict[str, str] = {}
    for seat in seats:
        if not ("model" in seat.credentials or seat.settings.model_base_url):
            roles.setdefault(seat.settings.agent, seat.role)
    if not roles:
        raise LaunchRefused(
            "Each role has a `model` credential or a `model.baseUrl`, so none would use a login. "
            "Remove those first."
        )
    lent = [name for name, kind in HARNESSES.items() if kind.subscription]
    return [roles[name] for name in sorted(roles, key=lambda name: name not in lent)]


@verb("attach coder")
@params.role
@params.business
def attach(role: str, business: str | None) -> None:
    """Show a detached run's terminal, or follow a headless run's transcript.

    Ctrl-b d leaves a terminal, and Ctrl-C a transcript. The run goes on.
    """
    bus = connection()
    found = bus.role_status(role, business)
    if found.headless and found.pid:
        _follow(Transcript(loading.data_root(bus.places), found.business, found.role), found.pid)
        return
    if not found.detached:
        raise RoleNotHeld(f"No detached run holds {role}. Start one: `busctl launch {role} -d`.")
    command = Screen(bus.places, found.business, role).attach_command()
    os.environ.pop("TMUX", None)  # From within the operator's own tmux, too.
    os.execv(command[0], command)


def _follow(transcript: Transcript, supervisor: int) -> None:
    added = transcript.follow()
    so_far = next(added) + next(added)  # The part that was set aside, and the present file.
    print("".join(so_far.splitlines(keepends=True)[-_FIRST_LINES:]), end="")
    over = False
    while not over:
        sys.stdout.flush()
        over = await_exit(supervisor, _FOLLOW_SECONDS)
        print(next(added), end="")


@verb("logs coder", "logs coder -n 20")
@params.role
@click.option("-n", "--lines", type=click.IntRange(1), help="Only the last ones.")
@params.business
def logs(role: str, lines: int | None, business: str | None) -> None:
    """Print what a role's latest detached or headless run has shown."""
    bus = connection()
    text = last_shown(bus.places, bus.role_status(role, business).business, role)
    if text is None:
        raise NotFound(
            f"{role} has had no detached run. `busctl log --role {role}` has its events."
        )
    shown = text.splitlines()
    text = "\n".join(shown[-lines:] if lines else shown)
    tell({"text": text}, text)


@verb("stop coder")
@params.role
@params.business
def stop(role: str, business: str | None) -> None:
    """Stop a role's run: SIGTERM, and SIGKILL after five seconds."""
    _await_stopped(connection().stop(role, business=business))


@verb("down")
@params.only_business
def down(business: str | None) -> None:
    """Stop every run."""
    _await_stopped(connection().stop(business=business))


def _await_stopped(halted: Halted) -> None:
    for pid in halted.pids:
        await_exit(pid, 30)
    tell(halted, f"Stopped {', '.join(halted.roles) or 'nothing'}.")


@verb("pause coder")
@params.role
@params.business
def pause(role: str, business: str | None) -> None:
    """Freeze every process of a role's run. It keeps the role."""
    paused = connection().pause(role, True, business=business)
    tell(paused, f"Paused. `busctl resume {role}` undoes it.")


@verb("resume coder")
@params.role
@params.business
def resume(role: str, business: str | None) -> None:
    """Let a paused run go on."""
    tell(connection().pause(role, False, business=business), "Resumed.")
