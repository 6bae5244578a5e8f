"""The application, and its main screen: four panels, and the keys that act on what is selected."""

from collections.abc import Callable
from functools import partial

from rich.text import Text
from textual.app import App, ComposeResult
from textual.containers import Container
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Static

from mosaic_broker.tui import actions, pages, rows
from mosaic_broker.tui.dialogs import Call, Dialog, bindings
from mosaic_broker.tui.feed import HUNG, Feed, Scope, Snapshot, explain, in_background
from mosaic_broker.tui.widgets import Hints, Notice, Panel
from mosaic_client import briefing
from mosaic_schema import mail
from mosaic_schema.briefs import Listed
from mosaic_schema.decisions import Decision
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import one_line
from mosaic_schema.runs import RoleStatus
from mosaic_schema.tasks import Task
from mosaic_schema.timeline import Event
from mosaic_schema.wire import BUS

_FAR = 1_000_000
_MOST_ROLES = 4
_AGE_SECONDS = 5
_KEYS = {
    "tab": "app.focus_next",
    "shift+tab": "app.focus_previous",
    "down,j": "move(1)",
    "up,k": "move(-1)",
    "pagedown": "move(10)",
    "pageup": "move(-10)",
    "home": f"move(-{_FAR})",
    "end": f"move({_FAR})",
    "enter": "open",
    "W": "write_to_all",
    "A": "acknowledge_plain_mail",
    "question_mark": "explain_keys",
    "q": "app.quit",
    **{letter: f"act('{letter}')" for letter in "ralpsw"},
}


class Overview(Screen[None]):
    BINDINGS = bindings(_KEYS)

    def __init__(self, scope: Scope, list_more: Callable[[], None]) -> None:
        super().__init__()
        self._scope, self._list_more = scope, list_more
        self._now = Snapshot()
        self._banner = Static(id="banner")
        self._notice = Notice()
        self._hints = Hints()
        self._waiting = Panel("Waiting", id="waiting")
        self._roles = Panel("Roles", id="roles")
        self._board = Panel("Tasks", id="board")
        self._timeline = Panel("Timeline", id="timeline", follows_top=True)

    def compose(self) -> ComposeResult:
        yield self._banner
        yield self._waiting
        yield Container(self._roles, self._board, id="team")
        yield self._timeline
        yield self._notice
        yield self._hints

    def show(self, now: Snapshot) -> None:
        def empty(words: str) -> str:
            return words if now.known else "Not known yet."

        self._banner.update(_banner(now))
        self._waiting.show(rows.waiting(now), empty("Nothing is waiting for you."))
        self._roles.show(rows.roles(now), empty("There is no role."))
        self._roles.styles.min_height = min(len(now.roles), _MOST_ROLES) + 1
        self._board.show(rows.board(now), now.board_refusal or empty("There is no task."))
        if now.events is not self._now.events or not now.events:
            self._timeline.show(rows.timeline(now), empty("Nothing has happened."))
        self._now = now
        self.on_panel_moved()

    @property
    def _selected(self) -> rows.Thing | None:
        return self.focused.selected if isinstance(self.focused, Panel) else None

    def _subject(self, thing: rows.Thing | None) -> rows.Thing | None:
        """The role or the task that an entry of a list is about, if the view has it."""
        if isinstance(thing, Listed):
            about = self._now.roles if thing.kind == "role" else self._now.tasks
            for each in about:
                if rows.key(each) == f"{thing.business}/{thing.id}":
                    return each
        return thing

    def on_panel_moved(self) -> None:
        match self._subject(self._selected):
            case Decision():
                hints = {"Enter": "open, then a digit answers"}
            case mail.Message() as message:
                hints = {"Enter": "read"} | actions.mail_hints(message)
            case RoleStatus(run=None) as role:
                hints = {"Enter": "look", "w": "write", "l": "launch"}
                if role.can_be_stopped:
                    hints["s"] = "stop"
            case RoleStatus(paused=paused):
                hints = {"Enter": "look", "w": "write", "a": "attach"}
                hints |= {"p": "resume" if paused else "pause", "s": "stop"}
            case None:
                hints = {}
            case _:
                hints = {"Enter": "open"}
        self._hints.offer(hints | {"Tab": "panel", "?": "keys", "q": "quit"})

    def action_move(self, step: int) -> None:
        self._notice.say("")
        if isinstance(self.focused, Panel):
            self.focused.move(step)

    async def action_open(self) -> None:
        places = self._scope.places
        match thing := self._subject(self._selected):
            case rows.More():
                self._list_more()
            case Listed():
                words = partial(pages.sentence, briefing.words(thing))
                await self._open_dialog(Dialog(places, one_line(thing.id), words))
            case Decision():
                await self._open_dialog(actions.DecisionDialog(places, thing), settles=thing.id)
            case mail.Message():
                await self._open_dialog(actions.MailDialog(places, thing), settles=thing.id)
            case RoleStatus():
                brief = partial(pages.role, thing, (), None)
                await self._open_dialog(
                    Dialog(places, thing.role, brief, partial(actions.describe, thing))
                )
            case Task():
                await self._open_dialog(actions.TaskDialog(self._scope, thing))
            case Event():
                await self._open_dialog(Dialog(places, "Event", partial(pages.event, thing)))

    async def action_act(self, letter: str) -> None:
        places = self._scope.places
        match self._subject(self._selected), letter:
            case mail.Message() as message, "r" if message.from_role != BUS:
                await self._open_dialog(actions.reply_dialog(places, message), settles=message.id)
            case mail.Message() as message, "a":
                self._call(partial(actions.acknowledge, message), settles=message.id)
            case RoleStatus() as role, "w":
                await self._open_dialog(actions.send_dialog(places, role.business, role.role))
            case RoleStatus() as role, "l":
                self._notice.say(f"Launching {role.role}…", "")
                self._call(partial(actions.launch, self._scope, role))
            case RoleStatus(can_be_stopped=True) as role, "s":
                await self._open_dialog(actions.stop_dialog(places, role))
            case RoleStatus(run=None) as role, "a" | "p" | "s":
                self._notice.refuse(f"No run holds {role.role}. The key l launches one.")
            case RoleStatus() as role, "p":
                self._call(partial(actions.pause_or_resume, role))
            case RoleStatus() as role, "a":
                try:
                    self._notice.say(actions.attach(self.app, places, role))
                except (Refusal, OSError) as error:
                    self._notice.refuse(explain(error))
            case _, "w" | "l" | "p" | "s":
                self._notice.say("That key acts on a role. Tab goes to Roles.", "")

    async def action_write_to_all(self) -> None:
        role = self._roles.selected
        if isinstance(role, RoleStatus):
            await self._open_dialog(actions.send_dialog(self._scope.places, role.business, "all"))

    async def action_acknowledge_plain_mail(self) -> None:
        if self._now.plain_mail.items:
            await self._open_dialog(actions.clear_mail_dialog(self._scope, self._now.plain_mail))
        else:
            self._notice.say("You have no mail that asks nothing.", "")

    async def action_explain_keys(self) -> None:
        await self._open_dialog(Dialog(self._scope.places, "Keys", pages.keys))

    async def _open_dialog(self, dialog: Dialog, settles: str | None = None) -> None:
        """If something is done there, the row whose key is `settles` leaves the Waiting panel."""

        def closed(words: str | None) -> None:
            self._hints.visible = True
            self._done(settles, words)

        self._notice.say("")
        self._hints.visible = False  # The dialog has other keys.
        await self.app.push_screen(dialog, closed)

    def _call(self, call: Call, settles: str | None = None) -> None:
        done = partial(self._done, settles)
        in_background(self, self._scope.places, call, done, self._notice.refuse)

    def _done(self, settles: str | None, words: str | None) -> None:
        if words:
            self._notice.say(words)
            if settles:
                self._waiting.settle(settles)


def _banner(now: Snapshot) -> Text:
    if trouble := now.stream_trouble or (HUNG if now.is_hung else now.state_trouble):
        return Text(f" ! {one_line(trouble)} ", "bold reverse red")
    line = Text(" Mosaic Bus", "bold")
    if not now.known:
        return line
    needs, stuck, plain = now.needs_you.total, now.stuck.total, now.plain_mail.total
    businesses = ", ".join(dict.fromkeys(role.business for role in now.roles))
    return Text.assemble(
        line,
        f"  {one_line(businesses)}  ",
        (f"{needs:,} for you", "bold yellow" if needs else "dim"),
        (f"  {stuck:,} stuck", "bold red" if stuck else "dim"),
        (f"  {plain:,} to read", "bold blue" if plain else "dim"),
        ("  Files changed: `busctl reload`" if now.reload_needed else "", "magenta"),
    )


class Watch(App[None]):
    TITLE = "busctl watch"
    CSS_PATH = "watch.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (120, "-wide")]  # noqa: RUF012
    BINDINGS = bindings({"ctrl+c": "quit"})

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
        self._overview = Overview(self._scope, self._feed.list_more)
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
        still_open = {decision.id for decision in now.decisions}
        if isinstance(top, actions.DecisionDialog) and top.decision.id not in still_open:
            top.outdate()
