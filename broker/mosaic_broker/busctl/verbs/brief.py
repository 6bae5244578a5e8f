"""The verb that sums up a night."""

import shutil
import sys

import click

from mosaic_broker.busctl.verbs.declaring import (
    connection,
    moment,
    only_business_option,
    tell,
    verb,
)
from mosaic_client import briefing

_UNLIMITED = 400


@verb("brief", "brief --since 10h")
@click.option("--since", type=moment, help="Such as 10h, or 2026-12-24T18:00.  [default: 1d]")
@only_business_option
def brief(since: str | None, business: str | None) -> None:
    """Show what needs you, what landed, what is stuck and what it cost."""
    found = connection().brief(since, business=business)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNLIMITED
    tell(found, "\n".join(briefing.lines(found, width)))
