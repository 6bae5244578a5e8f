"""The operator's actions: review tasks, answer decisions and mail, steer roles."""

import os
import subprocess
from collections.abc import Callable
from functools import partial
from typing import Any

from textual.app import App
from textual.widgets import Input

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.launcher.detaching import detach
from mosaic_broker.launcher.preparation import Options
from mosaic_broker.launcher.screens import Screen, shown_by
from mosaic_broker.tui import pages
from mosaic_broker.tui.dialogs import ConfirmDialog, Dialog, Layout, WriteDialog, bindings
from mosaic_broker.tui.feed import Scope
from mosaic_broker.views import phrases
from mosaic_client import rendering
from mosaic_client.blocking import all_messages
from mosaic_schema.briefs import Listing
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.errors import RoleNotHeld
from mosaic_schema.git import Diff
from mosaic_schema.inert import one_line, short
from mosaic_schema.mail import Message
from mosaic_schema.runs import RoleStatus
from mosaic_schema.tasks import Task, Verdict
from mosaic_schema.wire import BUS


def diff_dialog(places: Places, read: Callable[[LocalBus], Diff]) -> Dialog:
    waiting = partial(pages.sentence, "Reading…")
    return Dialog(places, "The change", waiting, lambda bus: partial(pages.diff, read(bus)))


class TaskDialog(Dialog):
    """A task. Its verdict is for the candidate that was under review when it was opened."""

    BINDINGS = bindings({"d": "diff", "a": "approve", "c": "ask_for_changes"})

    def __init__(self, scope: Scope, task: Task) -> None:
        super().__init__(scope.places, f"Task {task.ref}", partial(pages.task, task), self._whole)
        self._shown = task
        self._where: dict[str, Any] = {"business": task.business, "project": scope.project}
        awaited = task.state == "in-review" and task.rounds and not task.rounds[-1].verdict
        self._candidate = task.rounds[-1].candidate if awaited else ""
        self.hints = {"d": "change"} if task.rounds else {}
        if self._candidate:
            self.hints |= {"a": "approve", "c": "ask for changes"}
        self.hints["Esc"] = "close"

    async def action_diff(self) -> None:
        if self._shown.rounds:
            ref = self._shown.ref
            await self.hand_over(diff_dialog(self.places, lambda bus: bus.diff(ref, **self._where)))

    async def action_approve(self) -> None:
        if self._candidate:
            words = f"Your verdict is for the candidate {one_line(self._candidate)}."
            approve = partial(self._give, "approve", None)
            await self.hand_over(ConfirmDialog(self.places, "Approve it?", words, approve))

    async def action_ask_for_changes(self) -> None:
        if self._candidate:
            layout = partial(pages.task, self._shown)
            send = partial(self._give, "changes")
            await self.hand_over(WriteDialog(self.places, "What must change?", layout, send))

    def _whole(self, bus: LocalBus) -> Layout:
        return partial(pages.task, bus.get_task(self._shown.ref, **self._where))

    def _give(self, verdict: Verdict, note: str | None, bus: LocalBus) -> str:
        bus.give_verdict(self._shown.ref, verdict, self._candidate, note, **self._where)
        return f"Verdict {verdict}: {one_line(self._shown.title, 100)}"


class DecisionDialog(Dialog):
    """Bound to one decision for life: a digit answers the one shown, whatever the list does."""

    BINDINGS = bindings({str(digit): f"answer({digit})" for digit in range(1, 10)})
    BINDINGS += bindings({"n": "note", "w": "write", "d": "diff"})

    def __init__(self, places: Places, decision: Decision) -> None:
        layout = partial(pages.decision, decision, ())
        super().__init__(places, f"Decision {short(decision.id)}", layout, self._open)
        self.decision = decision
        self._takes_words = decision.kind == "question"
        self._seen = False
        self._note = Input(placeholder="A note for whoever asked", select_on_focus=False)
        self._note.display = False
        self.controls = [self._note]
        self.hints = {}
        for digit, option in enumerate(decision.options, 1):
            advised = " (recommended)" if option.key == decision.recommendation else ""
            self.hints[str(digit)] = _option_name(decision, option, 24) + advised
        if decision.change:
            self.hints["d"] = "change"
        if self._takes_words:
            self.hints["w"] = "own words"
        self.hints |= {"n": "note", "Esc": "close"}

    def _open(self, bus: LocalBus) -> Layout:
        opened = bus.open(self.decision.id)
        self._seen = True
        related = phrases.without_notice(opened.related, self.decision.id)
        return partial(pages.decision, self.decision, related)

    def outdate(self) -> None:
        if not self.busy and not self.notice.display:
            self.notice.refuse("This decision is no longer open.")

    async def action_diff(self) -> None:
        if self.decision.change and not self.busy:
            id = self.decision.id
            await self.hand_over(diff_dialog(self.places, lambda bus: bus.diff(decision=id)))

    async def action_write(self) -> None:
        def send(text: str, bus: LocalBus) -> str:
            bus.answer(self.decision.id, text)
            return f"Answered {self.decision.raised_by_role} in your own words."

        if self._takes_words and not self.busy:
            layout = partial(pages.decision, self.decision, ())
            await self.hand_over(WriteDialog(self.places, "Your answer", layout, send))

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
        matter = rendering.gist(rendering.matter(self.decision), 100)
        return f"Answered {_option_name(self.decision, option, 60)}: {matter}"


def _option_name(decision: Decision, option: Option, width: int) -> str:
    """The key of an action's option is the bus's own word. Any other key may say nothing."""
    return option.key if decision.action else one_line(option.text, width)


class MailDialog(Dialog):
    """Once the thread is shown, its keys act on all of that, and a reply is to its newest mail."""

    BINDINGS = bindings({"r": "reply", "a": "acknowledge"})

    def __init__(self, places: Places, message: Message) -> None:
        layout = partial(pages.letter, message, ())
        super().__init__(places, f"Mail from {message.from_role}", layout, self._thread)
        self._message, self._shown = message, [message]
        self.hints = mail_hints(message) | {"Esc": "close"}

    def _thread(self, bus: LocalBus) -> Layout:
        self._shown = all_messages(partial(bus.thread, self._message.id))
        return partial(pages.letter, self._message, self._shown)

    async def action_reply(self) -> None:
        sender = self._message.from_role
        if not self.busy and sender != BUS:
            newest = [each for each in self._shown if each.from_role == sender][-1]
            await self.hand_over(reply_dialog(self.places, newest))

    def action_acknowledge(self) -> None:
        def acknowledge_shown(bus: LocalBus) -> str:
            bus.ack_up_to(thread_up_to=self._shown[-1].id)
            return f"Acknowledged the mail from {self._message.from_role}."

        self.carry_out(acknowledge_shown)


def clear_mail_dialog(scope: Scope, plain: Listing) -> ConfirmDialog:
    def clear(bus: LocalBus) -> str:
        done = bus.ack_up_to(plain_up_to=plain.items[0].id, business=scope.business)
        return f"Acknowledged {done.count:,}."

    words = f"That is all {plain.total:,} that ask nothing of you. What needs you stays."
    return ConfirmDialog(scope.places, "Acknowledge your other mail?", words, clear)


def mail_hints(message: Message) -> dict[str, str]:
    """Nobody would read a reply to the daemon's own notice."""
    if message.from_role == BUS:
        return {"a": "acknowledge"}
    return {"r": "reply", "a": "acknowledge"}


def acknowledge(message: Message, bus: LocalBus) -> str:
    bus.ack([message.id])
    return f"Acknowledged the mail from {message.from_role}."


def reply_dialog(places: Places, message: Message) -> WriteDialog:
    def send(text: str, bus: LocalBus) -> str:
        to, business = message.from_role, message.business
        bus.send(to, text, class_="REPLY", in_reply_to=message.id, business=business)
        return f"Replied to {to}."

    return WriteDialog(
        places, f"Reply to {message.from_role}", partial(pages.mail, [message]), send
    )


def launch(scope: Scope, role: RoleStatus, bus: LocalBus) -> str:
    options = Options(
        role=role.role, business=role.business, project=scope.project, unconfined=scope.unconfined
    )
    detach(bus, options)
    return f"Launched {role.role}."


def pause_or_resume(role: RoleStatus, bus: LocalBus) -> str:
    bus.pause(role.role, not role.paused, business=role.business)
    return f"{'Resumed' if role.paused else 'Paused'} {role.role}."


def attach(app: App[None], places: Places, role: RoleStatus) -> str:
    """Gives the terminal to the run, and returns when the operator leaves it."""
    if not role.detached:
        raise RoleNotHeld(f"No detached run holds {role.role}, so there is no terminal to show.")
    command = Screen(places, role.business, role.role).attach_command()
    env = {name: value for name, value in os.environ.items() if name != "TMUX"}
    failure: OSError | None = None
    with app.suspend():
        try:
            ended = subprocess.run(command, env=env, stderr=subprocess.PIPE)
        except OSError as error:  # Textual would not take the terminal back if this escaped.
            failure = error
    if failure:
        raise failure
    if complaint := ended.stderr.decode(errors="replace").strip():
        raise OSError(f"tmux could not attach: {complaint}")
    return f"Back from {role.role}."


def describe(role: RoleStatus, bus: LocalBus) -> Layout:
    unread = bus.waiting_mail(role.role, role.business)
    return partial(pages.role, role, unread, shown_by(bus.places, role))


def send_dialog(places: Places, business: str, to: str) -> WriteDialog:
    def send(text: str, bus: LocalBus) -> str:
        bus.send(to, text, business=business)
        return f"Sent to {to}."

    about = f"From you to {to} of {business}. It waits until it is acknowledged."
    return WriteDialog(places, f"Write to {to}", partial(pages.sentence, about), send)


def stop_dialog(places: Places, role: RoleStatus) -> ConfirmDialog:
    def stop(bus: LocalBus) -> str:
        if role.run and bus.role_status(role.role, role.business).run not in (None, role.run):
            raise RoleNotHeld(f"That run of {role.role} has ended already.")
        bus.stop(role.role, business=role.business)
        return f"Told {role.role} to stop."

    end = "Its run ends" if role.run else "It is not started again"
    consequence = f"{end}, and its unread mail waits for the next holder."
    return ConfirmDialog(places, f"Stop {role.role}?", consequence, stop)
