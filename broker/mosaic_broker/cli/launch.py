"""The verb that starts a run."""

from typing import Any

import click

from mosaic_broker.cli.verbs import business_option, desk, project_option, verb
from mosaic_broker.launching import launch as launching


@verb("launch coder -- bash")
@click.argument("role")
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@click.option("--unconfined", is_flag=True, help="No sandbox. The run is recorded as advisory.")
@business_option
@project_option
def launch(**options: Any) -> int:
    """Run a command as the holder of a role.

    It exits with the command's status.
    """
    return launching.launch(desk(), launching.Options(**options))
