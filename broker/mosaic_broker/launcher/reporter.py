"""A headless run's calls to the daemon: it asks for turns, and reports what became of them."""

import math
import time
from contextlib import suppress
from typing import Any

import msgspec
import trio

from mosaic_broker.host.places import Places
from mosaic_client.awaiting import AsyncLink
from mosaic_schema import limits
from mosaic_schema.activity import AwaitTurn, Failure, Signal, TurnOrder
from mosaic_schema.agent import Agent
from mosaic_schema.errors import NotARun, NotTheHolder, Refusal
from mosaic_schema.methods import Method
from mosaic_schema.operator import Operator
from mosaic_schema.wire import Request

_RETRY_SECONDS = 1
#: The same signal is not sent again within this time.
_SIGNAL_SECONDS = 0.5
_SHARED = "Your workspace is shared, so the bus has not fetched, and has left its branch as it is."


class Reporter:
    """A call for a turn or for the record waits for an absent daemon. A signal does not."""

    def __init__(self, places: Places, *, fresh: bool, has_clone: bool) -> None:
        #: How many the run has ended, in all its processes.
        self.turns = 0
        self._places, self._fresh, self._has_clone = places, fresh, has_clone
        self._socket = str(places.agent_socket)
        self._signalled: tuple[Signal | None, float] = None, 0
        self._last: int | None = None

    async def due_turn(self) -> TurnOrder | None:
        """The one that is due now. This waits neither for work nor for an absent daemon."""
        with suppress(Refusal):
            return await self._ask(None, patience=0)
        return None

    async def next_turn(self, failure: Failure | None) -> TurnOrder | None:
        """Waits until there is a turn to give. None if the role is lost."""
        while True:
            try:
                if failure:
                    async with AsyncLink(self._socket, patience=math.inf) as link:
                        await link.call(Agent.fail_turn, failure)
                    failure = None
                if turn := await self._ask(limits.WAIT_SECONDS, patience=math.inf):
                    return turn
            except (NotARun, NotTheHolder):
                return None
            except Refusal:  # A full disk, or the run's rate.
                await trio.sleep(_RETRY_SECONDS)

    async def _ask(self, seconds: float | None, patience: float) -> TurnOrder | None:
        self._places.check_runtime()
        async with AsyncLink(str(self._places.operator_socket), patience=patience) as link:
            request = AwaitTurn(self._last, self._fresh, seconds)
            turn = (await link.call(Operator.next_turn, request)).turn
        if turn:
            self._last = turn.id
            if turn.git and not self._has_clone:
                turn.git, turn.heading = None, f"{turn.heading}\n{_SHARED}"
        return turn

    async def fail(self, failure: Failure) -> None:
        await _tell(AsyncLink(self._socket), Agent.fail_turn, failure)

    async def signal(self, signal: Signal) -> None:
        last, at = self._signalled
        if signal != last or time.monotonic() > at + _SIGNAL_SECONDS:
            self._signalled = signal, time.monotonic()
            await _tell(AsyncLink(self._socket, patience=0), Agent.signal, signal)

    async def record(self, method: Method[..., Any], request: Request) -> None:
        with suppress(Refusal, msgspec.EncodeError):
            self._places.check_runtime()
            link = AsyncLink(str(self._places.operator_socket), patience=math.inf)
            await _tell(link, method, request)


async def _tell(link: AsyncLink, method: Method[..., Any], request: Request) -> None:
    with suppress(Refusal):
        async with link:
            await link.call(method, request)
