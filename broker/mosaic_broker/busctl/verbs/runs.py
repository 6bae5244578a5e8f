"""The verbs that look in on a run, pause it and stop it."""

import os
import sys

import click

from mosaic_broker.busctl.verbs.declaring import (
    business_option,
    connection,
    only_business_option,
    role_argument,
    tell,
    verb,
)
from mosaic_broker.config import loading
from mosaic_broker.host.processes import await_exit
from mosaic_broker.launching.headless.transcript import Transcript
from mosaic_broker.launching.screens import Screen, last_shown
from mosaic_schema.errors import NotFound, RoleNotHeld
from mosaic_schema.runs import Halted, RoleStatus

_FIRST_LINES = 200
_FOLLOW_SECONDS = 0.2


@verb("attach coder")
@role_argument
@business_option
def attach(role: str, business: str | None) -> None:
    """Show a detached run's terminal, or follow a headless run's transcript.

    Ctrl-b d leaves a terminal, and Ctrl-C a transcript. The run goes on.
    """
    found = connection().role_status(role, business)
    if found.headless and found.pid:
        _follow(_transcript(found), found.pid)
        return
    if not found.detached:
        raise RoleNotHeld(f"No detached run holds {role}. Start one: `busctl launch {role} -d`.")
    command = Screen(connection().places, found.business, role).attach_command()
    os.environ.pop("TMUX", None)  # From within the operator's own tmux, too.
    os.execv(command[0], command)


def _transcript(found: RoleStatus) -> Transcript:
    return Transcript(loading.data_root(connection().places), found.business, found.role)


def _follow(transcript: Transcript, supervisor: int) -> None:
    added, over = transcript.follow(), False
    print(*(next(added) + next(added)).splitlines(keepends=True)[-_FIRST_LINES:], sep="", end="")
    while not over:
        sys.stdout.flush()
        over = await_exit(supervisor, _FOLLOW_SECONDS)
        print(next(added), end="")


@verb("logs coder", "logs coder -n 20")
@role_argument
@click.option("-n", "--lines", type=click.IntRange(1), help="Only the last ones.")
@business_option
def logs(role: str, lines: int | None, business: str | None) -> None:
    """Print what a role's latest detached or headless run has shown."""
    text = last_shown(connection().places, connection().role_status(role, business).business, role)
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
    _await(connection().stop(role, business=business))


@verb("down")
@only_business_option
def down(business: str | None) -> None:
    """Stop every run."""
    _await(connection().stop(business=business))


def _await(halted: Halted) -> None:
    for pid in halted.pids:
        await_exit(pid, 30)
    tell(halted, f"Stopped {', '.join(halted.roles) or 'nothing'}.")


@verb("pause coder")
@role_argument
@business_option
def pause(role: str, business: str | None) -> None:
    """Freeze every process of a role's run. It keeps the role."""
    tell(
        connection().pause(role, True, business=business),
        f"Paused. `busctl resume {role}` undoes it.",
    )


@verb("resume coder")
@role_argument
@business_option
def resume(role: str, business: str | None) -> None:
    """Let a paused run go on."""
    tell(connection().pause(role, False, business=business), "Resumed.")
