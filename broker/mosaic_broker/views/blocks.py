"""Text that has to be wrapped to a terminal's width. None of it is read as markup."""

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


def folded(grid: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a table, whose first row has the headings."""
    table, out = Table(box=None, pad_edge=False, header_style="bold"), console()
    for heading in grid[0]:
        table.add_column(heading, overflow="fold")
    for row in grid[1:]:
        table.add_row(*map(Text, row))
    with out.capture() as drawn:
        out.print(table)
    return [line.rstrip() for line in drawn.get().splitlines()]


def quotation(text: str, width: int) -> Text:
    """`text` behind a gutter on every line as it is drawn, also where a long line wraps."""
    lines = Text(inert(text).rstrip("\n")).wrap(console(), max(width - len(GUTTER), 10))
    return Text("\n").join(Text.assemble((GUTTER, "dim"), line) for line in lines)


def mail(messages: list[Message], *, with_business: bool = False) -> None:
    out = console()
    for message in messages:
        header = rendering.header(message) + f", in {message.business}" * with_business
        out.print(Text(header, style="bold"), soft_wrap=True)
        out.print(quotation(message.body, out.width), end="\n\n", soft_wrap=True)


# A progress bar on stderr, for a person who is waiting. Anywhere else it shows nothing.


@contextmanager
def progress(label: str, *, wanted: bool = True) -> Iterator[Advance]:
    """Until it is first advanced, the bar only shows that work is going on."""
    with Progress(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (wanted and sys.stderr.isatty()),
    ) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
