"""What Rich draws: text wrapped to the terminal, never read as markup, and a progress bar."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from mosaic_client import rendering
from mosaic_schema.inert import GUTTER, inert
from mosaic_schema.mail import Message

_UNLIMITED = 10_000

#: Takes how much is done, and of how much.
Advance = Callable[[int, int], None]


def console() -> Console:
    found = Console(markup=False, emoji=False, highlight=False)
    if not found.is_terminal:
        found.width = _UNLIMITED
    return found


def wrapped_table(grid: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table, whose first row has the headings."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in grid[0]:
        table.add_column(heading, overflow="fold")
    for row in grid[1:]:
        table.add_row(*map(Text, row))
    out = console()
    with out.capture() as drawn:
        out.print(table)
    return [line.rstrip() for line in drawn.get().splitlines()]


def beside_gutter(width: int) -> int:
    return max(width - len(GUTTER), 10)


def quotation(text: str, width: int) -> Text:
    """`text` behind a gutter on every line as it is drawn, also where a long line wraps."""
    lines = Text(inert(text).rstrip("\n")).wrap(console(), beside_gutter(width))
    return Text("\n").join(Text.assemble((GUTTER, "dim"), line) for line in lines)


def mail(messages: list[Message], *, with_business: bool = False) -> None:
    out = console()
    for message in messages:
        header = rendering.header(message) + (f", in {message.business}" if with_business else "")
        out.print(Text(header, style="bold"), soft_wrap=True)
        out.print(quotation(message.body, out.width), end="\n\n", soft_wrap=True)


@contextmanager
def progress(label: str, *, wanted: bool = True) -> Iterator[Advance]:
    """A bar on stderr, if that is a terminal. Until it is first advanced, it only pulses."""
    with Progress(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (wanted and sys.stderr.isatty()),
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
