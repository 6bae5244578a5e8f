"""What a live run was last seen doing. It is kept in memory only, and `runs.status` words it."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from mosaic_schema.activity import State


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
    #: Whether a sub-agent has been seen at work, and has not ended since.
    delegating: bool = False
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
