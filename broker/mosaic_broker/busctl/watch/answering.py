"""The screens on which the human answers a decision, or a message."""

from collections.abc import Iterable
from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.widget import Widget
from textual.widgets import Input

from mosaic_broker.busctl.watch import pages
from mosaic_broker.busctl.watch.dialogs import Dialog, Layout, Writing
from mosaic_broker.busctl.watch.reviewing import Diffing
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_client import rendering
from mosaic_client.paging import all_messages
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.inert import one_line, short
from mosaic_schema.mail import Message
from mosaic_schema.wire import BUS


class Deciding(Dialog):
    """Bound to one decision for life: a digit answers the one shown, whatever the list does."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(digit), f"answer({digit})", "", priority=True) for digit in range(1, 10)),
        Binding("n", "note", "", priority=True),
        Binding("w", "write", "", priority=True),
        Binding("d", "diff", "", priority=True),
    ]

    def __init__(self, places: Places, decision: Decision) -> None:
        layout = partial(pages.decision, decision, ())
        super().__init__(places, f"Decision {short(decision.id)}", layout)
        self.decision, self._seen = decision, False
        self._note = Input(placeholder="A note for whoever asked", select_on_focus=False)
        self._note.display = False

    def hints(self) -> dict[str, str]:
        advised = {self.decision.recommendation: " (recommended)"}
        answers = {
            str(digit): option.key + advised.get(option.key, "")
            for digit, option in enumerate(self.decision.options, 1)
        }
        answers |= {"d": "change"} if self.decision.change else {}
        answers |= {"w": "own words"} if self._takes_words else {}
        return answers | {"n": "note", "Esc": "close"}

    def controls(self) -> Iterable[Widget]:
        return [self._note]

    def on_mount(self) -> None:
        self.fill(self._open)

    def _open(self, bus: LocalBus) -> Layout:
        opened = bus.open(self.decision.id)
        self._seen = True
        # The daemon's notice of this very decision would only repeat the page.
        related = [
            message
            for message in opened.related
            if (message.class_, message.decision) != ("DECISION", self.decision.id)
        ]
        return partial(pages.decision, self.decision, related)

    def outdate(self) -> None:
        if not self.busy and not self.notice.display:
            self.notice.refuse("This decision is no longer open.")

    async def action_diff(self) -> None:
        if self.decision.change and not self.busy:
            id = self.decision.id
            await self.app.push_screen(Diffing(self.places, lambda bus: bus.diff(decision=id)))

    @property
    def _takes_words(self) -> bool:
        return self.decision.kind == "question"

    async def action_write(self) -> None:
        def send(text: str, bus: LocalBus) -> str:
            bus.answer(self.decision.id, text)
            return f"Answered {self.decision.raised_by_role} in your own words."

        if self._takes_words and not self.busy:
            layout = partial(pages.decision, self.decision, ())
            await self.app.push_screen(
                Writing(self.places, "Your answer", layout, send), self.finish
            )

    def action_note(self) -> None:
        self._note.display = True
        self._note.border_title = "Enter keeps the note"
        self.set_focus(self._note)

    def on_input_submitted(self) -> None:
        self.set_focus(None)
        self._note.border_title = "Now a digit answers with this note"

    def action_close(self) -> None:
        if self.focused is self._note:
            self.on_input_submitted()
        else:
            super().action_close()

    def action_answer(self, digit: int) -> None:
        if digit <= len(self.decision.options):
            option = self.decision.options[digit - 1]
            self.carry_out(partial(self._resolve, option, self._note.value.strip() or None))

    def _resolve(self, option: Option, note: str | None, bus: LocalBus) -> str:
        if not self._seen:  # A quick second key must not overtake the record of the first.
            bus.open(self.decision.id)
        bus.resolve(self.decision.id, option.key, note)
        return f"Answered {option.key}: {one_line(rendering.matter(self.decision), 100)}"


class Reading(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "reply", "", priority=True),
        Binding("a", "acknowledge", "", priority=True),
    ]

    def __init__(self, places: Places, message: Message) -> None:
        layout = partial(pages.letter, message, ())
        super().__init__(places, f"Mail from {message.from_role}", layout)
        self._message = message

    def hints(self) -> dict[str, str]:
        return mail_hints(self._message) | {"Esc": "close"}

    def on_mount(self) -> None:
        self.fill(self._thread)

    def _thread(self, bus: LocalBus) -> Layout:
        thread = all_messages(partial(bus.thread, self._message.id))
        return partial(pages.letter, self._message, thread)

    async def action_reply(self) -> None:
        if not self.busy and self._message.from_role != BUS:
            await self.app.push_screen(replying(self.places, self._message), self.finish)

    def action_acknowledge(self) -> None:
        self.carry_out(partial(acknowledge, self._message))


def mail_hints(message: Message) -> dict[str, str]:
    """Nobody would read a reply to the daemon's own notice."""
    return ({} if message.from_role == BUS else {"r": "reply"}) | {"a": "acknowledge"}


def acknowledge(message: Message, bus: LocalBus) -> str:
    bus.ack([message.id])
    return f"Acknowledged the mail from {message.from_role}."


def replying(places: Places, message: Message) -> Writing:
    def send(text: str, bus: LocalBus) -> str:
        to, business = message.from_role, message.business
        bus.send(to, text, class_="REPLY", in_reply_to=message.id, business=business)
        return f"Replied to {to}."

    return Writing(places, f"Reply to {message.from_role}", partial(pages.mail, [message]), send)
