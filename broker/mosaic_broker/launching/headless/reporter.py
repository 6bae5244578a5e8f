"""A headless run's calls to the daemon. Those that matter outlast a restart of it."""

import math
import time
from contextlib import suppress
from typing import Any

import msgspec

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_client.blocking import Client
from mosaic_schema import limits
from mosaic_schema.activity import Failure, Holdings, Signal
from mosaic_schema.agent import Agent
from mosaic_schema.errors import NotARun, NotTheHolder, Refusal
from mosaic_schema.methods import Method
from mosaic_schema.wire import Request

_AGAIN_SECONDS = 1
_SIGNAL_SECONDS = 0.5


class Reporter:
    """Each call has a connection of its own, so any thread may make one."""

    def __init__(self, places: Places) -> None:
        self._places, self._socket = places, str(places.agent_socket)
        self._signalled: tuple[Signal | None, float] = None, 0

    def wake(self, failure: Failure | None, *, first: bool) -> str | None:
        """Blocks until there is a turn to give, and returns its text. None if the role is lost."""
        held: Holdings | None = None
        with Client(self._socket, patience=math.inf) as bus:
            while True:
                try:
                    if failure:
                        bus.call(Agent.fail_turn, failure)
                        failure = None
                    if first and (held := bus.holdings()).unfinished:
                        return _joined(held.text, bus.nudge("turn-start").text)
                    if mail := bus.nudge("idle", limits.WAIT_SECONDS).text:
                        break
                except (NotARun, NotTheHolder):
                    return None
                except Refusal:  # A full disk, or the run's rate.
                    time.sleep(_AGAIN_SECONDS)
            with suppress(Refusal):  # The wait may have been long, and the mail is why it ended.
                held = bus.holdings() if first else None
            return _joined(held.text if held else None, mail)

    def fail(self, failure: Failure) -> None:
        with suppress(Refusal), Client(self._socket) as bus:
            bus.call(Agent.fail_turn, failure)

    def signal(self, signal: Signal) -> None:
        last, at = self._signalled
        if signal != last or time.monotonic() > at + _SIGNAL_SECONDS:
            self._signalled = signal, time.monotonic()
            with suppress(Refusal), Client(self._socket, patience=0) as bus:
                bus.call(Agent.signal, signal)

    def record(self, method: Method[..., Any], request: Request) -> None:
        with (
            suppress(Refusal, msgspec.EncodeError),
            LocalBus(self._places, patience=math.inf) as bus,
        ):
            bus.call(method, request)


def _joined(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))
