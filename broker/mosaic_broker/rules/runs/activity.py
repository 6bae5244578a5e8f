"""A live run's state. Its signs of life stay in memory, and what lasts comes from the record."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from mosaic_broker.config import variables
from mosaic_broker.config.model import Seat
from mosaic_broker.rules.callers import Run
from mosaic_broker.rules.decisions import queries as decision_queries
from mosaic_broker.rules.egress import caps
from mosaic_broker.rules.runs import retries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.activity import State

#: A harness runs no hook until its trust and sign-in prompts are answered.
_PROMPT_SECONDS = 10


@dataclass
class Activity:
    state: State = "starting"
    note: str | None = None
    at: float = field(default_factory=time.time)
    #: Whether the model has answered since a turn last failed.
    progressed: bool = False
    #: One entry for each call of the run's that is blocked in the daemon.
    waits: list[State] = field(default_factory=list)
    #: When it last did something other than ask for its mail.
    worked_at: float = field(default_factory=time.time)
    #: When the tool call that is open began.
    tool_since: float | None = None
    #: Whether it works although it waits for mail: in a sub-agent, or in a turn that nobody gave.
    in_background: bool = False
    #: Digests of its latest tool calls.
    calls: deque[str] = field(default_factory=lambda: deque(maxlen=32))
    #: Why supervision finds it stalled, although it is not silent at work.
    stall: str | None = None

    def saw(self, state: State, note: str | None = None, *, polling: bool = False) -> None:
        self.state, self.note, self.at = state, note, time.time()
        if state == "working" and not polling:
            self.worked_at, self.stall = self.at, None

    @contextmanager
    def blocked(self, state: State) -> Iterator[None]:
        self.waits.append(state)
        try:
            yield
        finally:
            self.waits.remove(state)


def state_of(
    tx: Ledger, run: Run, seat: Seat, activity: Activity, *, headless: bool
) -> tuple[State, str | None]:
    """The state of a run that is not paused, and the reason for it where there is one."""
    if why := caps.reached(tx, run.business, seat):
        return "limited", why
    if retry := retries.pending(tx, run):
        return retry.state, retry.note
    state, silence = next(reversed(activity.waits), activity.state), tx.time - activity.at
    patience = variables.seconds(seat.settings.stall_after)
    if state == "idle" and activity.in_background and silence <= patience:
        state = "working"
    if state in ("idle", "waiting") and not activity.note:
        if decision_queries.count_open(tx, run.business, run.role):
            return "waiting", "for the answer to a decision"
    if activity.stall:
        return "stalled", activity.stall
    has_prompts = run.harness != "command" and not headless
    if state == "starting" and has_prompts and silence > _PROMPT_SECONDS:
        return "waiting", f"probably at a prompt, which `busctl attach {run.role}` shows"
    if state in ("starting", "working") and silence > patience:
        return "stalled", "no sign of life"
    return state, activity.note
