"""Talks to the daemon from background threads, so that the view never waits for it.

`Feed` keeps a `Snapshot` of the bus current, and `in_background` makes a single call.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from textual.events import Callback
from textual.message_pump import MessagePump

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.views import phrases, sentences, timelines
from mosaic_client.blocking import all_decisions
from mosaic_schema.briefs import Listing
from mosaic_schema.decisions import Decision
from mosaic_schema.errors import DaemonUnreachable, Refusal, UnknownName
from mosaic_schema.mail import Message
from mosaic_schema.operator import Operator
from mosaic_schema.runs import RoleStatus
from mosaic_schema.tasks import Task
from mosaic_schema.timeline import Event, ReadLog

T = TypeVar("T")

_FIRST_LINES = 100
_KEPT_EVENTS = 600
_FIRST_ITEMS = 50
_RETRY_SECONDS = 0.5
#: However busy the team is, the daemon is asked for its state no more often than this.
_REFRESH_SECONDS = 0.2
_STATE_SECONDS = 1.0
#: How often the daemon is asked whether it answers at all, and how long it has for that.
_PULSE_SECONDS, _HUNG_SECONDS = 2.0, 5.0

AWAY = "The daemon is away. Waiting for it; `busctl doctor` says why."
HUNG = "The daemon does not answer, so this may be out of date. If that lasts, restart it."


@dataclass(frozen=True)
class Scope:
    places: Places
    business: str | None = None
    project: str | None = None
    #: Whether runs launched from the view go without a sandbox.
    unconfined: bool = False


def _nothing() -> Listing:
    return Listing([], 0, False)


@dataclass(frozen=True)
class Snapshot:
    roles: Sequence[RoleStatus] = ()
    #: The start of each of the daemon's lists, and the open decisions and the mail that they name.
    needs_you: Listing = field(default_factory=_nothing)
    stuck: Listing = field(default_factory=_nothing)
    plain_mail: Listing = field(default_factory=_nothing)
    decisions: Sequence[Decision] = ()
    mail: Mapping[str, Message] = field(default_factory=dict)
    tasks: Sequence[Task] = ()
    events: Sequence[Event] = ()
    reload_needed: bool = False
    #: False until the daemon has answered once: an empty list then says nothing.
    known: bool = False
    board_refusal: str | None = None
    stream_trouble: str | None = None
    state_trouble: str | None = None
    is_hung: bool = False


def explain(error: Exception) -> str:
    if isinstance(error, Refusal):
        return error.message
    return str(error) if isinstance(error, OSError) else f"A defect, please report it: {error!r}"


def in_background(
    owner: MessagePump,
    places: Places,
    call: Callable[[LocalBus], T],
    done: Callable[[T], None],
    refused: Callable[[str], None],
) -> None:
    """Either `done` or `refused` then runs in the view's thread, unless `owner` has closed."""

    def run() -> None:
        try:
            with LocalBus(places) as bus:
                outcome = partial(done, call(bus))
        except Exception as error:
            outcome = partial(refused, explain(error))
        owner.post_message(Callback(outcome))

    # Not one of Textual's workers, which the app waits for as it quits.
    threading.Thread(target=run, daemon=True).start()


class Feed:
    """One thread follows the stream, and another reads the state whenever it has moved. A
    daemon that hangs keeps both waiting, so a third asks whether it answers.

    `changed` is called from each. They are daemon threads, so that quitting never waits for a
    socket; each owns its `LocalBus`.
    """

    def __init__(self, scope: Scope, changed: Callable[[], object]) -> None:
        self.snapshot = Snapshot()
        self._scope, self._changed = scope, changed
        self._listed = _FIRST_ITEMS
        self._lock = threading.Lock()
        self._stale, self._closed = threading.Event(), threading.Event()

    def start(self) -> None:
        for job in (self._follow, self._refresh, self._check_pulse):
            threading.Thread(target=job, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._stale.set()

    def list_more(self) -> None:
        self._listed *= 2
        self._stale.set()

    def _check_pulse(self) -> None:
        with LocalBus(self._scope.places) as bus:
            bus.reply_seconds = _HUNG_SECONDS
            while not self._closed.wait(_PULSE_SECONDS):
                began = time.monotonic()
                is_hung = False
                try:
                    bus.checkpoint()
                except Refusal:  # One that is away fails at once, and the other threads say so.
                    is_hung = time.monotonic() - began >= _HUNG_SECONDS or self.snapshot.is_hung
                if is_hung != self.snapshot.is_hung:
                    self._publish(is_hung=is_hung)

    def _publish(self, **fields: Any) -> None:
        with self._lock:
            self.snapshot = replace(self.snapshot, **fields)
        if not self._closed.is_set():
            self._changed()

    def _follow(self) -> None:
        business = self._scope.business
        request: ReadLog | None = None
        while not self._closed.is_set():
            trouble = AWAY
            first = True
            try:
                if request is None:
                    with LocalBus(self._scope.places) as bus:
                        past = timelines.latest(bus, _FIRST_LINES, ReadLog(business=business))
                    request = ReadLog(*past.newer, business=business)
                    self._publish(events=_kept(past.events))
                for page in LocalBus(self._scope.places).stream(Operator.follow, request):
                    request = ReadLog(page.after, page.after_report, business=business)
                    events = _kept([*self.snapshot.events, *page.events])
                    self._publish(events=events, stream_trouble=None)
                    # A refusal changes nothing, and one of our own would set off the next.
                    if first or any(event.kind != "action.refused" for event in page.events):
                        self._stale.set()
                    first = False
            except Exception as error:  # A dead thread would leave a view that only looks live.
                trouble = _trouble(error)
            if trouble != self.snapshot.stream_trouble:
                self._publish(stream_trouble=trouble)
            self._closed.wait(_RETRY_SECONDS)

    def _refresh(self) -> None:
        with LocalBus(self._scope.places) as bus:
            while not self._closed.is_set():
                # A run's state changes without an event, so it is asked for while any run lives.
                live = any(role.run for role in self.snapshot.roles)
                moved = self._stale.wait(_STATE_SECONDS if live else None)
                if self._closed.is_set():
                    return
                try:
                    if moved:
                        self._stale.clear()
                        self._read(bus)
                    else:
                        self._read_roles(bus)
                except Exception as error:
                    self._publish(state_trouble=_trouble(error))
                    if isinstance(error, DaemonUnreachable):
                        self._stale.set()
                self._closed.wait(_REFRESH_SECONDS)

    def _read_roles(self, bus: LocalBus) -> None:
        roles = bus.status(business=self._scope.business).roles
        if [role.state for role in roles] != [role.state for role in self.snapshot.roles]:
            self._stale.set()  # What is stuck may have changed with it.
        self._publish(roles=roles)

    def _read(self, bus: LocalBus) -> None:
        business, project = self._scope.business, self._scope.project
        team = bus.status(business=business)
        needs = bus.listed(Operator.needs_you, business, self._listed)
        stuck = bus.listed(Operator.stuck, business, self._listed)
        plain = bus.listed(Operator.plain_mail, business, self._listed)
        letters = (i.id for i in (*needs.items, *plain.items) if i.kind in ("mail", "notice"))
        mail = {id: self.snapshot.mail.get(id) or bus.message(id) for id in letters}
        decisions = all_decisions(bus.open_decisions)
        try:
            tasks, board_refusal = bus.boards(business, project), None
        except UnknownName as refusal:  # The other panels still serve.
            tasks, board_refusal = [], refusal.message
        self._publish(
            roles=team.roles,
            decisions=[each for each in decisions if business in (None, each.business)],
            needs_you=needs,
            stuck=stuck,
            plain_mail=plain,
            mail=mail,
            tasks=phrases.in_board_order(tasks),
            reload_needed=team.reload_needed,
            known=True,
            board_refusal=board_refusal,
            state_trouble=None,
        )


def _kept(events: list[Event]) -> list[Event]:
    """Old routine events go first, so that a flood of them leaves the timeline its lines."""
    if len(events) <= _KEPT_EVENTS:
        return events
    recent = _KEPT_EVENTS // 2
    old = [event for event in events[:-recent] if not sentences.is_routine(event)]
    return (old + events[-recent:])[-_KEPT_EVENTS:]


def _trouble(error: Exception) -> str:
    return AWAY if isinstance(error, DaemonUnreachable) else explain(error)
