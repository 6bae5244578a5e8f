"""Tables for a terminal. One that fits and is all ASCII is drawn without Rich."""

import os
import sys
from collections.abc import Iterable, Sequence

import click

from mosaic_schema.inert import one_line

_GAP = "  "


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", empty: str = ""
) -> None:
    """A cell is one line of inert text, and wraps in its column. `empty` stands for no rows."""
    grid = [headings, *([one_line("-" if c is None else str(c)) for c in row] for row in rows)]
    if empty and len(grid) == 1:
        print(empty)
        return
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [_GAP.join(map(str.ljust, row, widths)).rstrip() for row in grid]
    if all(map(str.isascii, lines)) and _fits(max(map(len, lines))):
        lines[0] = click.style(lines[0], bold=True)
    else:
        from mosaic_broker.views import blocks  # Rich takes as long to load as all the rest.

        lines = blocks.wrapped_table(grid)
    if title:
        click.secho(title, bold=True)
    click.echo("\n".join(lines))


def _fits(width: int) -> bool:
    return not sys.stdout.isatty() or width <= os.get_terminal_size().columns
