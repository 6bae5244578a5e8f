"""The live view's own widgets: a panel, and the notice and the key hints at a screen's foot.

A panel is a list whose cursor stays on the thing that it was put on, however the list changes.
"""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Static

from mosaic_broker.tui.rows import Row, Thing
from mosaic_schema.inert import one_line

_GONE = Text("(That is no longer here. An arrow key moves on.)", "italic")


class Panel(Widget, can_focus=True):
    """When the selected row goes, a gap takes its place until the cursor moves.

    Otherwise its neighbour would slide under keys that were meant for it.
    """

    ALLOW_SELECT: ClassVar[bool] = False

    class Moved(Message):
        """The cursor is on another row, or in another panel."""

    def __init__(self, heading: str, *, id: str, follows_top: bool = False) -> None:
        super().__init__(id=id)
        self._heading, self._follows_top = heading, follows_top
        self._rows: list[Row] = []
        self._settled: set[str] = set()
        self._cursor = self._top = 0
        self._empty = ""

    @property
    def selected(self) -> Thing | None:
        return self._rows[self._cursor].thing if self._rows else None

    def show(self, rows: list[Row], empty: str) -> None:
        rows = [row for row in rows if row.key not in self._settled]
        if self._rows and not (self._follows_top and self._cursor == 0):
            held = self._rows[self._cursor].key
            keys = [row.key for row in rows]
            if held in keys:
                self._cursor = keys.index(held)
            else:
                self._cursor = min(self._cursor, len(rows))
                rows.insert(self._cursor, Row(held, None, _GONE))
        self._rows, self._empty = rows, empty
        self._redraw()

    def settle(self, key: str) -> None:
        """The operator has dealt with this row, so the cursor goes on to the next."""
        self._settled.add(key)
        self._drop([row for row in self._rows if row.key != key])

    def move(self, step: int) -> None:
        self._cursor = max(min(self._cursor + step, len(self._rows) - 1), 0)
        self._drop([row for row in self._rows if row.thing is not None])

    def _drop(self, kept: list[Row]) -> None:
        above = {row.key for row in self._rows[: self._cursor]}
        self._cursor = max(min(sum(row.key in above for row in kept), len(kept) - 1), 0)
        self._rows = kept
        self._redraw()
        self.post_message(self.Moved())

    def _redraw(self) -> None:
        count = len(self._rows)
        height = max(self.size.height, 1)
        self._top = max(min(self._top, self._cursor, count - height), self._cursor - height + 1, 0)
        part = f" {self._top + 1}-{self._top + height} of {count}" if count > height else ""
        self.border_title = Text.assemble(self._heading, (part, "not bold"))
        self.refresh()

    def render(self) -> Text:
        if all(row.thing is None for row in self._rows):
            return Text(f"  {one_line(self._empty)}", "dim")
        lines = []
        for index in range(self._top, min(self._top + self.size.height, len(self._rows))):
            text = self._rows[index].text
            chosen = self.has_focus and index == self._cursor
            line = Text(f"> {text.plain}", "reverse") if chosen else Text.assemble("  ", text)
            line.truncate(self.size.width, overflow="ellipsis", pad=True)
            lines.append(line)
        return Text("\n").join(lines)

    def on_resize(self) -> None:
        self._redraw()

    def on_focus(self) -> None:
        self.post_message(self.Moved())

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.move(self._top + offset.y - self._cursor)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)


class Notice(Static):
    """Takes no room while it has nothing to say."""

    def __init__(self) -> None:
        super().__init__(markup=False)
        self.display = False

    def say(self, words: str, style: str = "green") -> None:
        self.update(Text(one_line(words), style))
        self.display = bool(words)

    def refuse(self, words: str) -> None:
        self.say("! " + " ".join(words.split("\n")), "bold red")


class Hints(Static):
    def offer(self, hints: dict[str, str]) -> None:
        parts = (Text.assemble((key, "bold cyan"), " ", one_line(hints[key])) for key in hints)
        self.update(Text("  ").join(parts))
