"""The screens that lie over the panels: one to read, one to write and one to confirm."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.geometry import Size
from textual.message import Message
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import TextArea

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.tui import pages
from mosaic_broker.tui.feed import in_background
from mosaic_broker.tui.widgets import Hints, Notice
from mosaic_schema.inert import one_line

Layout = Callable[[int], Iterable[Text]]


class Page(Widget):
    """Text that is laid out anew for each width, so that nothing else ever wraps it."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self._lay_out = layout
        self._drawn: dict[int, Text] = {}

    def replace(self, layout: Layout) -> None:
        self._lay_out, self._drawn = layout, {}
        self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return self._at(width).plain.count("\n") + 1

    def render(self) -> Text:
        return self._at(self.size.width)

    def _at(self, width: int) -> Text:
        if width not in self._drawn:
            self._drawn[width] = Text("\n").join(self._lay_out(width))
        return self._drawn[width]


class Dialog(ModalScreen[str]):
    """Shows a page. It is dismissed with words for what was done, or with nothing."""

    AUTO_FOCUS: ClassVar[str | None] = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "close", "", priority=True),
        Binding("down,j", "scroll(1)", ""),
        Binding("up,k", "scroll(-1)", ""),
        Binding("pagedown,space", "scroll(15)", ""),
        Binding("pageup", "scroll(-15)", ""),
    ]

    def __init__(self, places: Places, heading: str, layout: Layout) -> None:
        super().__init__()
        self.places, self.busy = places, False
        self.page, self.notice = Page(layout), Notice()
        self._scroller = VerticalScroll(self.page, can_focus=False)
        self._frame = Vertical(id="frame")
        self._frame.border_title = Text(one_line(heading))

    def hints(self) -> dict[str, str]:
        return {"Esc": "close"}

    def controls(self) -> Iterable[Widget]:
        return ()

    def compose(self) -> ComposeResult:
        hints = Hints()
        hints.offer(self.hints())
        with self._frame:
            yield self._scroller
            with Vertical(id="foot"):
                yield from self.controls()
                yield self.notice
                yield hints

    def on_mount(self) -> None:
        for attribute in ("scroll_y", "virtual_size", "show_vertical_scrollbar"):
            self.watch(self._scroller, attribute, self._scrolled)

    def _scrolled(self) -> None:
        self.call_after_refresh(self._mark_more)

    def _mark_more(self) -> None:
        more = self._scroller.scroll_y < self._scroller.max_scroll_y
        self._frame.border_subtitle = Text("↓ more below") if more else ""

    def fill(self, read: Callable[[LocalBus], Layout]) -> None:
        """Replaces the page with a fuller one, once the daemon has given it."""
        in_background(self, self.places, read, self.page.replace, self.notice.refuse)

    def carry_out(self, call: Callable[[LocalBus], str]) -> None:
        """Closes with the call's words. On a refusal it stays, so that nothing typed is lost."""
        if not self.busy:
            self.busy = True
            in_background(self, self.places, call, self.finish, self._refused)

    def finish(self, words: str | None) -> None:
        if words and self.is_active:
            self.dismiss(words)

    def _refused(self, words: str) -> None:
        self.busy = False
        self.notice.refuse(words)

    def action_close(self) -> None:
        if not self.busy:  # Or the operator would never learn how the call ended.
            self.dismiss()

    def action_scroll(self, lines: int) -> None:
        self._scroller.scroll_relative(y=lines, animate=False)


class Draft(TextArea):
    """Enter ends it, and Ctrl-j starts a new line."""

    class Ended(Message):
        pass

    def on_key(self, event: events.Key) -> None:
        if event.key in ("enter", "ctrl+j"):
            event.prevent_default().stop()
            if event.key == "enter":
                self.post_message(self.Ended())
            else:
                self.insert("\n")


class Writing(Dialog):
    """Takes a text, and gives it to `send`."""

    def __init__(
        self, places: Places, heading: str, layout: Layout, send: Callable[[str, LocalBus], str]
    ) -> None:
        super().__init__(places, heading, layout)
        self._send = send
        self.draft = Draft(highlight_cursor_line=False)
        self.draft.cursor_blink = False

    def hints(self) -> dict[str, str]:
        return {"Enter": "send", "Ctrl-j": "new line", "Esc": "cancel"}

    def controls(self) -> Iterable[Widget]:
        return [self.draft]

    def on_mount(self) -> None:
        self.set_focus(self.draft)

    def on_draft_ended(self) -> None:
        if self.draft.text.strip():
            self.carry_out(partial(self._send, self.draft.text))


class Confirming(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "confirm", "", priority=True),
        Binding("n", "close", "", priority=True),
    ]

    def __init__(
        self, places: Places, question: str, consequence: str, call: Callable[[LocalBus], str]
    ) -> None:
        super().__init__(places, question, partial(pages.sentence, consequence))
        self._confirmed = call

    def hints(self) -> dict[str, str]:
        return {"y": "yes", "n": "no"}

    def action_confirm(self) -> None:
        self.carry_out(self._confirmed)
