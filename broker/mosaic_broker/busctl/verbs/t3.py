"""The verbs that seat roles in T3 Code."""

import os
import re
import shlex
import shutil
import time
from contextlib import suppress
from pathlib import Path

import click
import trio

from mosaic_broker.busctl.setup.starting import remember_shell
from mosaic_broker.busctl.verbs.declaring import (
    business_option,
    connection,
    project_option,
    tell,
    verb,
)
from mosaic_broker.config import editing, loading, plans
from mosaic_broker.config.model import Business, Project, Seat
from mosaic_broker.config.t3 import Seats
from mosaic_broker.config.variables import T3
from mosaic_broker.host import programs
from mosaic_broker.host.places import Places, private_folder
from mosaic_broker.host.processes import run_mark
from mosaic_broker.launching.harnesses.interface import ANY_MODEL
from mosaic_broker.launching.launch import launch
from mosaic_broker.launching.preparation import Options
from mosaic_broker.launching.remembering import Shell
from mosaic_broker.launching.supervisor import Supervisor
from mosaic_broker.launching.unseated import probe_command
from mosaic_schema.errors import DaemonUnreachable, InvalidConfiguration
from mosaic_schema.runs import Prepare

#: T3 starts the next process a moment after it has told the last to stop.
_HANDOVER_SECONDS = 10


@click.group(epilog="\b\nExamples:\n  busctl t3 setup")
def t3() -> None:
    """Seat roles in T3 Code."""


@verb("t3 setup", "t3 setup --program ~/t3/t3 --home ~/.t3", group=t3)
@click.option("--program", default="t3", metavar="PATH", help="T3's executable.")
@click.option("--home", type=Path, default="~/.t3", envvar="T3CODE_HOME", help="Its data folder.")
@click.option("--accept-version", "version", metavar="N", help="Try one that is not known.")
@business_option
@project_option
def setup(
    program: str, home: Path, version: str | None, business: str | None, project: str | None
) -> None:
    """Pair with a running T3, and give each role that has `harness: t3` a thread.

    Run it again within 30 days, which renews the pairing. Threads are kept.
    """
    from mosaic_broker.notifications import t3_server

    places, home = Places.from_environment(), home.expanduser().resolve()
    seats = Seats(config := loading.load(places))
    place = (team := config.business(business)).project(project)
    if not (seated := [seat for seat in place.seats.values() if seat.settings.harness == T3]):
        raise InvalidConfiguration(
            f'No role of {team.id} has `harness` set to "t3". Set it for one.'
        )
    if not (found := shutil.which(os.path.expanduser(program))):
        raise InvalidConfiguration(f"There is no program {program!r}. Name T3's with --program.")

    async def seat_all() -> None:
        async with t3_server.reach(home, None, version) as server:
            seats.pair(pairing := await server.pair(found, version))
        async with t3_server.reach(home, pairing) as server:
            for seat in seated:
                folder, settings = seats.folder(team.id, seat.role), seat.settings
                instance = re.sub(
                    r"[^a-z0-9]", "-", f"mosaic-{team.id}-{seat.role}-{settings.agent}"
                )
                server.add_provider(
                    instance, settings.agent, _wrapper(places, folder, team, place, seat)
                )
                thread = seats.thread(team.id, seat.role)
                if not thread or await server.instance_of(thread) != instance:
                    # T3 runs git in its project's folder, unconfined. So that is an empty one.
                    empty, model = private_folder(folder / "empty"), settings.model or ANY_MODEL
                    thread = await server.add_thread(
                        f"{team.id}: {seat.role}", empty, instance, model
                    )
                    editing.replace(folder / "thread", thread.encode())

    trio.run(seat_all)
    remember_shell(places)
    with suppress(DaemonUnreachable):
        connection().reload()
    threads = {seat.role: seats.thread(team.id, seat.role) for seat in seated}
    tell({"threads": threads}, f"Seated {', '.join(threads)} in T3. Mail now starts a turn there.")


def _wrapper(
    places: Places, folder: Path, business: Business, project: Project, seat: Seat
) -> Path:
    """What T3 takes for the harness's own program."""
    folders = {
        "CONFIG_HOME": places.config,
        "DATA_HOME": places.data,
        "RUNTIME_DIR": places.runtime,
    }
    command = ["env", *(f"XDG_{name}={path.parent}" for name, path in folders.items())]
    command += [*programs.BUSCTL, "t3", "agent"]
    command += [business.id, project.id, seat.role, "--"]
    editing.replace(
        file := folder / "agent", f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'.encode()
    )
    file.chmod(0o700)
    return file


@verb("t3 agent acme shop pm -- --version", group=t3)
@click.argument("business")
@click.argument("project")
@click.argument("role")
@click.argument("given", nargs=-1, type=click.UNPROCESSED, metavar="[-- ARGUMENT...]")
def agent(business: str, project: str, role: str, given: tuple[str, ...]) -> int:
    """What T3 runs in the harness's place. It is not for people."""
    bus = connection()
    config = loading.load(bus.places)
    os.environ.update(Shell.recall(config.data_root).env)
    if not any("t3-code" in word for word in given):  # Only a session names T3's own tools.
        plan = plans.plan_for(config, Prepare(role, project, business=business), [])
        return Supervisor().run(probe_command(bus.places, plan, list(given)), run_mark()).exit_code
    bus.patience, gives_up = _HANDOVER_SECONDS, time.monotonic() + _HANDOVER_SECONDS
    while bus.role_status(role, business).run and time.monotonic() < gives_up:
        time.sleep(0.1)
    thread = Seats(config).thread(business, role)
    where = Options(
        role=role, business=business, project=project, address=thread, requested_by=T3, hosted=given
    )
    return launch(bus, where)
