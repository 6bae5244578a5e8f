"""The verbs that seat roles in T3 Code, and start their runs when T3 asks."""

import os
import re
import shlex
import shutil
import time
from pathlib import Path

import click
import trio

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import connection, tell, verb, verb_group
from mosaic_broker.config import editing, loading, plans
from mosaic_broker.config.t3 import Seats
from mosaic_broker.config.variables import T3
from mosaic_broker.host.places import Places, private_folder
from mosaic_broker.host.processes import BUSCTL
from mosaic_broker.launcher.harness_commands import probe
from mosaic_broker.launcher.harnesses.interface import ANY_MODEL
from mosaic_broker.launcher.launch import launch
from mosaic_broker.launcher.preparation import Options
from mosaic_broker.launcher.saved_launch import Shell
from mosaic_broker.setup.starting import reload_daemon, remember_shell
from mosaic_schema.errors import InvalidConfiguration
from mosaic_schema.runs import Prepare

#: T3 starts the next process a moment after it has told the last to stop.
_HANDOVER_SECONDS = 10


t3 = verb_group("t3", "Seat roles in T3 Code.", "t3 setup")


@verb("t3 setup", "t3 setup --program ~/t3/t3 --home ~/.t3", group=t3)
@click.option("--program", default="t3", metavar="PATH", help="T3's executable.")
@click.option("--home", type=Path, default="~/.t3", envvar="T3CODE_HOME", help="Its data folder.")
@click.option("--accept-version", "version", metavar="N", help="Try one that is not known.")
@params.business_and_project
def setup(
    program: str, home: Path, version: str | None, business: str | None, project: str | None
) -> None:
    """Pair with a running T3, and give each role that has `harness: t3` a thread.

    Run it again within 30 days, which renews the pairing. Threads are kept.
    """
    from mosaic_broker.integrations.t3 import reach

    places = Places.from_environment()
    home = home.expanduser().resolve()
    config = loading.load(places)
    seats = Seats(config)
    team = config.business(business)
    place = team.project(project)
    seated = [seat for seat in place.seats.values() if seat.settings.harness == T3]
    if not seated:
        problem = f'No role of {team.id} has `harness` set to "t3". Set it for one.'
        raise InvalidConfiguration(problem)
    if not (found := shutil.which(os.path.expanduser(program))):
        raise InvalidConfiguration(f"There is no program {program!r}. Name T3's with --program.")

    async def seat_all() -> None:
        async with reach(home, None, version) as server:
            pairing = await server.pair(found, version)
            seats.pair(pairing)
        async with reach(home, pairing) as server:
            for seat in seated:
                folder = seats.folder(team.id, seat.role)
                agent = seat.settings.agent
                instance = re.sub(r"[^a-z0-9]", "-", f"mosaic-{team.id}-{seat.role}-{agent}")
                _write_wrapper(places, folder / "agent", team.id, place.id, seat.role)
                server.add_provider(instance, agent, folder / "agent")
                thread = seats.thread(team.id, seat.role)
                if not thread or await server.instance_of(thread) != instance:
                    # T3 runs git in its project's folder, unconfined. So that is an empty one.
                    empty = private_folder(folder / "empty")
                    title = f"{team.id}: {seat.role}"
                    model = seat.settings.model or ANY_MODEL
                    thread = await server.add_thread(title, empty, instance, model)
                    editing.replace(folder / "thread", thread.encode())

    trio.run(seat_all)
    remember_shell(places)
    reload_daemon(places)
    threads = {seat.role: seats.thread(team.id, seat.role) for seat in seated}
    tell({"threads": threads}, f"Seated {', '.join(threads)} in T3. Mail now starts a turn there.")


def _write_wrapper(places: Places, file: Path, business: str, project: str, role: str) -> None:
    """A script that T3 takes for the harness's own program."""
    xdg = {"CONFIG_HOME": places.config, "DATA_HOME": places.data, "RUNTIME_DIR": places.runtime}
    command = ["env", *(f"XDG_{name}={path.parent}" for name, path in xdg.items())]
    command += [*BUSCTL, "t3", "agent", business, project, role, "--"]
    editing.replace(file, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'.encode())
    file.chmod(0o700)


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
        return probe(bus.places, plan, list(given))
    bus.patience = _HANDOVER_SECONDS
    gives_up = time.monotonic() + _HANDOVER_SECONDS
    while bus.role_status(role, business).run and time.monotonic() < gives_up:
        time.sleep(0.1)
    thread = Seats(config).thread(business, role)
    options = Options(
        role=role, business=business, project=project, address=thread, requested_by=T3, hosted=given
    )
    return launch(bus, options)
