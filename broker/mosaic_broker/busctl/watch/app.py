"""Joins the feed to the screens."""

from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.message import Message

from mosaic_broker.busctl.watch.answering import Deciding
from mosaic_broker.busctl.watch.feed import Feed, Snapshot
from mosaic_broker.busctl.watch.overview import Overview
from mosaic_broker.busctl.watch.scope import Scope

_AGE_SECONDS = 5


class Watch(App[None]):
    TITLE = "busctl watch"
    CSS_PATH = "watch.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", "", priority=True)]

    class Changed(Message):
        """The feed has a newer snapshot."""

    def __init__(self, scope: Scope) -> None:
        # The terminal's own palette suits light and dark alike, and NO_COLOR then leaves none.
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self._scope = scope
        self._feed = Feed(scope, lambda: self.post_message(self.Changed()))
        self._shown: Snapshot | None = None

    def get_default_screen(self) -> Overview:
        self._overview = Overview(self._scope)
        return self._overview

    def on_ready(self) -> None:
        self._feed.start()
        self._show()
        self.set_interval(_AGE_SECONDS, self._show)

    def on_unmount(self) -> None:
        self._feed.close()

    def on_watch_changed(self) -> None:
        if self._feed.snapshot is not self._shown:
            self._show()

    def _show(self) -> None:
        self._shown = now = self._feed.snapshot
        self._overview.show(now)
        top = self.screen
        if isinstance(top, Deciding) and top.decision.id not in {d.id for d in now.decisions}:
            top.outdate()
