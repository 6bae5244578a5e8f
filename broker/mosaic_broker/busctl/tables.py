"""Tables for a terminal. Every cell is text: none is read as markup."""

import os
import sys
from collections.abc import Iterable, Sequence

import click

from mosaic_schema.inert import one_line

_GAP = "  "


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """A cell is one line of inert text, and wraps within its own column."""
    grid = [headings, *([one_line("-" if c is None else str(c)) for c in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [_GAP.join(map(str.ljust, row, widths)).rstrip() for row in grid]
    if all(map(str.isascii, lines)) and _fits(max(map(len, lines))):
        lines[0] = click.style(lines[0], bold=True)
    else:
        from mosaic_broker.busctl import blocks  # Rich takes as long to load as all the rest.

        lines = blocks.folded(grid)
    if title:
        click.secho(title, bold=True)
    click.echo("\n".join(lines))


def _fits(width: int) -> bool:
    return not sys.stdout.isatty() or width <= os.get_terminal_size().columns
