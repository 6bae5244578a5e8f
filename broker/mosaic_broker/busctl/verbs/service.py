"""The verbs that hand the daemon to systemd, and take it back."""

import shlex
from pathlib import Path

import click

from mosaic_broker.busctl.setup.starting import install_service
from mosaic_broker.busctl.verbs.declaring import tell, verb
from mosaic_broker.host import service as units
from mosaic_broker.host.places import Places

_SYSTEMCTL = "systemctl --user"


@click.group(epilog="\b\nExamples:\n  busctl service install\n  busctl service uninstall")
def service() -> None:
    """Install or remove the systemd user service."""


@verb("service install", "service install --web", group=service)
@click.option("--web", is_flag=True, help="Also a unit for `busctl web`.")
def install(web: bool) -> None:
    """Write the units, and print the commands that start them.

    The daemon gets this shell's PATH, XDG_CONFIG_HOME and XDG_DATA_HOME. Install again when one
    of them changes.
    """
    written, steps = install_service(Places.from_environment(), web=web)
    commands = list(map(shlex.join, steps))
    _report("written", written, "Stop any mosaic-busd that you started by hand, then", commands)


@verb("service uninstall", group=service)
def uninstall() -> None:
    """Remove the units. Configuration and data stay."""
    folder = units.unit_folder(Places.from_environment())
    if removed := units.uninstall(folder):
        names = dict.fromkeys(path.name for path in removed)
        commands = [f"{_SYSTEMCTL} stop {' '.join(names)}", f"{_SYSTEMCTL} daemon-reload"]
        _report("removed", removed, "To stop the daemon,", commands)
    else:
        tell({"removed": [], "commands": []}, f"There is no unit of Mosaic Bus in {folder}.")


def _report(done: str, paths: list[Path], lead: str, commands: list[str]) -> None:
    lines = [f"{done} {path}" for path in paths]
    lines += [f"\n{lead} run:", *(f"  {command}" for command in commands)]
    tell({done: list(map(str, paths)), "commands": commands}, "\n".join(lines))
