"""The screens that lie over the panels: one to read, one to write and one to confirm."""

from collections.abc import Callable, Iterable, Mapping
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

#: Gives the lines of a page, for a width.
Layout = Callable[[int], Iterable[Text]]
#: Changes something, and returns the words for what it did.
Call = Callable[[LocalBus], str]
_SCROLLING = {
    "down,j": "scroll(1)",
    "up,k": "scroll(-1)",
    "pagedown,space": "scroll(15)",
    "pageup": "scroll(-15)",
}


def bindings(actions: Mapping[str, str], *, priority: bool = True) -> list[BindingType]:
    """With priority, a key has had its effect before the next is routed, however fast it comes."""
    return [Binding(keys, action, "", priority=priority) for keys, action in actions.items()]


class Page(Widget):
    """Text that is laid out anew for each width, so that nothing else ever wraps it."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self._lay_out = layout
        self._drawn: dict[int, Text] = {}

    def replace(self, layout: Layout) -> None:
        self._lay_out = layout
        self._drawn.clear()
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
    """Shows `layout` at once, and the one from `fuller` when the daemon has given it.

    It is dismissed with words for what was done, or with nothing.
    """

    AUTO_FOCUS: ClassVar[str | None] = ""
    BINDINGS = bindings({"escape,q": "close"}) + bindings(_SCROLLING, priority=False)

    def __init__(
        self,
        places: Places,
        heading: str,
        layout: Layout,
        fuller: Callable[[LocalBus], Layout] | None = None,
    ) -> None:
        super().__init__()
        self.places, self._fuller = places, fuller
        self.busy = False
        self.page, self.notice = Page(layout), Notice()
        #: What each key does, and the widgets below the page. A subclass sets its own.
        self.hints = {"Esc": "close"}
        self.controls: list[Widget] = []
        self._scroller = VerticalScroll(self.page, can_focus=False)
        self._frame = Vertical(id="frame")
        self._frame.border_title = Text(one_line(heading))

    def compose(self) -> ComposeResult:
        hints = Hints()
        hints.offer(self.hints)
        with self._frame:
            yield self._scroller
            with Vertical(id="foot"):
                yield from self.controls
                yield self.notice
                yield hints

    def on_mount(self) -> None:
        for attribute in ("scroll_y", "virtual_size", "show_vertical_scrollbar"):
            self.watch(self._scroller, attribute, self._scrolled)
        if self._fuller:
            in_background(self, self.places, self._fuller, self.page.replace, self.notice.refuse)

    def _scrolled(self) -> None:
        self.call_after_refresh(self._mark_more)

    def _mark_more(self) -> None:
        more = self._scroller.scroll_y < self._scroller.max_scroll_y
        self._frame.border_subtitle = Text("↓ more below") if more else ""

    def carry_out(self, call: Call) -> None:
        """Closes with the call's words. On a refusal it stays, so that nothing typed is lost."""
        if not self.busy:
            self.busy = True
            in_background(self, self.places, call, self.finish, self._refused)

    async def hand_over(self, dialog: "Dialog") -> None:
        """Opens `dialog` over this one. If something is done there, both close."""
        await self.app.push_screen(dialog, self.finish)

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


class WriteDialog(Dialog):
    """Takes a text, and gives it to `send`."""

    def __init__(
        self, places: Places, heading: str, layout: Layout, send: Callable[[str, LocalBus], str]
    ) -> None:
        super().__init__(places, heading, layout)
        self._send = send
        self.draft = Draft(highlight_cursor_line=False)
        self.draft.cursor_blink = False
        self.controls = [self.draft]
        self.hints = {"Enter": "send", "Ctrl-j": "new line", "Esc": "cancel"}

    def on_mount(self) -> None:
        self.set_focus(self.draft)

    def on_draft_ended(self) -> None:
        if self.draft.text.strip():
            self.carry_out(partial(self._send, self.draft.text))


class ConfirmDialog(Dialog):
    BINDINGS = bindings({"y": "confirm", "n": "close"})

    def __init__(self, places: Places, question: str, consequence: str, call: Call) -> None:
        super().__init__(places, question, partial(pages.sentence, consequence))
        self._confirmed = call
        self.hints = {"y": "yes", "n": "no"}

    def action_confirm(self) -> None:
        self.carry_out(self._confirmed)
