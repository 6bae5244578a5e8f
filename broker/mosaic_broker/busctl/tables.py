"""Tables and blocks for a terminal. Every cell is text: none is read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from mosaic_client import rendering
from mosaic_schema.inert import GUTTER, inert, one_line
from mosaic_schema.mail import Message

_UNLIMITED = 10_000


def console() -> Console:
    found = Console(markup=False, emoji=False, highlight=False)
    if not found.is_terminal:
        found.width = _UNLIMITED
    return found


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """A cell is one line of inert text, and wraps within its own column."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*(Text(one_line("-" if cell is None else str(cell))) for cell in row))
    out = console()
    if title:
        out.print(Text(title, style="bold"))
    with out.capture() as drawn:
        out.print(grid)
    print("\n".join(line.rstrip() for line in drawn.get().split("\n")), end="")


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
