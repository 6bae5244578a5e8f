"""The verbs that look in on a run, pause it and stop it."""

import os

import click

from mosaic_broker.cli.verbs import (
    business_option,
    desk,
    role_argument,
    tell,
    verb,
)
from mosaic_broker.identity.processes import await_exit
from mosaic_broker.launching.detaching import Screen
from mosaic_schema.errors import NotFound, RoleNotHeld
from mosaic_schema.runs import Halted


@verb("attach coder")
@role_argument
@business_option
def attach(role: str, business: str | None) -> None:
    """Show a detached run's terminal. Ctrl-b d leaves it running."""
    found = desk().role_status(role, business)
    if not found.detached:
        raise RoleNotHeld(f"No detached run holds {role}. Start one: `busctl launch {role} -d`.")
    command = Screen(desk().places, found.business, role).attach_command()
    os.environ.pop("TMUX", None)  # From within the operator's own tmux, too.
    os.execv(command[0], command)


@verb("logs coder", "logs coder -n 20")
@role_argument
@click.option("-n", "--lines", type=click.IntRange(1), help="Only the last ones.")
@business_option
def logs(role: str, lines: int | None, business: str | None) -> None:
    """Print what a role's latest detached run has shown."""
    text = Screen(desk().places, desk().role_status(role, business).business, role).text()
    if text is None:
        raise NotFound(
            f"{role} has had no detached run. `busctl log --role {role}` has its events."
        )
    text = "\n".join(text.splitlines()[-(lines or 0) :])
    tell({"text": text}, text)


@verb("stop coder")
@role_argument
@business_option
def stop(role: str, business: str | None) -> None:
    """Stop a role's run: SIGTERM, and SIGKILL after five seconds."""
    _await(desk().stop(role, business=business))


@verb("down")
@business_option
def down(business: str | None) -> None:
    """Stop every run."""
    _await(desk().stop(business=business))


def _await(halted: Halted) -> None:
    for pid in halted.pids:
        await_exit(pid, 30)
    tell(halted, f"Stopped {', '.join(halted.roles) or 'nothing'}.")


@verb("pause coder")
@role_argument
@business_option
def pause(role: str, business: str | None) -> None:
    """Freeze every process of a role's run. It keeps the role."""
    tell(desk().pause(role, True, business=business), f"Paused. `busctl resume {role}` undoes it.")


@verb("resume coder")
@role_argument
@business_option
def resume(role: str, business: str | None) -> None:
    """Let a paused run go on."""
    tell(desk().pause(role, False, business=business), "Resumed.")
