"""Checks the day's caps before each request to the model, and sees that each is counted.

The daemon keeps the totals. Before a request goes, the meter reserves an estimate of it there, and
waits if other requests have reserved all that is left. Afterwards the true count takes the
estimate's place. While the daemon is away, the meter keeps to the share that it was last given.

Each count is also a file in a spool, from before its request is sent until the daemon has it, so
that none is lost if either process dies.
"""

import math
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import trio

from mosaic_broker.host.spools import Spool
from mosaic_broker.host.waiting import first_of
from mosaic_broker.launcher.proxy.policies import Daemon, Refused
from mosaic_broker.launcher.proxy.usage import Reader
from mosaic_schema.egress import Account, Amount, Budget, Use
from mosaic_schema.operator import Operator

_MOST_IN_FLIGHT, _BATCH = 16, 500
#: The least that is reserved for a request, until one has had more. A short request can still
#: name a file or a conversation that the API keeps.
_LIKELY_INPUT, _LIKELY_OUTPUT = 200_000, 16_000
#: A whole context, for a request that gives no length, or before any reply has been measured.
_UNKNOWN_INPUT = 1_000_000
#: Past this, some models cost double.
_LONG_CONTEXT = 200_000
#: Fewer than text has, so that the estimate is too high.
_BYTES_PER_TOKEN = 3
_GATHER_SECONDS, _WAIT_SECONDS, _REPORT_SECONDS = 0.05, 0.2, 1
_AWAY = (
    "This run has used its share of today's cap, and the bus is away, so it cannot get more. "
    "Try again when the bus is back."
)


@dataclass
class MeteredRequest:
    """One request. The route fills it in."""

    request_bytes: int
    reader: Reader = field(default_factory=Reader)
    #: The reply was an error, or the request never left.
    free: bool = False
    whole: bool = False


class Meter:
    def __init__(self, daemon: Daemon, spool: Spool) -> None:
        self._daemon, self._spool = daemon, spool
        self._budget: Budget | None = None
        #: The estimates, by their ids.
        self._in_flight: dict[str, Use] = {}
        self._unsent: list[Use] = []
        #: Whether the daemon may hold a reservation of ours.
        self._has_reserved = False
        self._most_input, self._most_output = _LIKELY_INPUT, _LIKELY_OUTPUT
        #: The highest price that the daemon has given for a measured use.
        self._rate: float | None = None
        self._changed = trio.Event()
        self._admitting = trio.Lock()
        #: Each report replaces the one before, so none may overtake another.
        self._reporting = trio.Lock()

    async def report(self) -> None:
        async with self._reporting:
            await self._account(self._unsent[:_BATCH])

    async def keep_reporting(self) -> None:
        """Also while a request is in flight, so that its reservation outlasts a restart."""
        while True:
            is_open = self._has_reserved or self._unsent
            with trio.move_on_after(_REPORT_SECONDS if is_open else math.inf) as waited:
                await self._changed.wait()
            if waited.cancelled_caught and self._in_flight:
                await self.report()
            while self._unsent or (self._has_reserved and not self._in_flight):
                if self._is_far_from_cap:
                    await trio.sleep(_GATHER_SECONDS)
                async with self._reporting:
                    if not await self._account(self._unsent[:_BATCH]):
                        break

    @asynccontextmanager
    async def counted(
        self, request_bytes: int, has_left: Callable[[], bool]
    ) -> AsyncIterator[MeteredRequest]:
        """Raises Refused at a cap. However the block ends, the request is counted."""
        id = str(uuid.uuid4())
        await self._admit(id, request_bytes, has_left)
        at = time.time()
        metered = MeteredRequest(request_bytes)
        try:
            try:  # What counts if this process is killed.
                self._spool.put(Reader().use(id, at, request_bytes, whole=False))
            except OSError as error:
                metered.free = True
                message = f"The request could not be counted ({error.strerror}). Tell the human."
                raise Refused(503, message, "api_error") from None
            yield metered
        finally:
            use = metered.reader.use(id, at, metered.request_bytes, whole=metered.whole)
            with suppress(OSError):
                if metered.free or not use.tokens:
                    self._spool.remove(id)
                else:
                    self._unsent.append(use)
                    self._most_input = max(self._most_input, use.tokens - use.output_tokens)
                    self._most_output = max(self._most_output, use.output_tokens)
                    self._spool.put(use)
            del self._in_flight[id]
            self._note_change()

    async def _admit(self, id: str, request_bytes: int, has_left: Callable[[], bool]) -> None:
        """A request whose client has given up while it waited is not paid for."""
        began = trio.current_time()
        async with self._admitting:
            while True:
                if trio.current_time() >= began + _WAIT_SECONDS and has_left():
                    message = "The connection was closed while its request waited. Keep it open."
                    raise Refused(408, message, "api_error")
                changed = self._changed
                if len(self._in_flight) < _MOST_IN_FLIGHT and await self._reserve(
                    id, request_bytes
                ):
                    return
                await first_of(changed, seconds=_WAIT_SECONDS)

    async def _reserve(self, id: str, request_bytes: int) -> bool:
        """False if the request has to wait for others. Raises Refused if that would not help."""
        async with self._reporting:
            estimate = self._estimate(id, request_bytes)
            # Far from the caps, a request does not wait for earlier counts to be stored.
            budget = await self._account(
                [] if self._is_far_from_cap else self._unsent[:_BATCH], estimate
            )
            if budget:
                if budget.refusal:
                    raise Refused(429, budget.refusal, "insufficient_quota")
                admitted = budget.admitted
            elif not self._budget:
                raise Refused(503, "The bus is away. Try again later.", "api_error")
            elif not self._is_within_share(self._unsent):
                raise Refused(429, self._budget.refusal or _AWAY, "insufficient_quota")
            else:
                admitted = self._is_within_share(self._uncounted)
            if admitted:
                self._in_flight[id] = estimate
                self._note_change()
            return admitted

    async def _account(self, sent: list[Use], wanted: Use | None = None) -> Budget | None:
        """Hands in the counts `sent`, and asks to reserve `wanted`. None if the daemon is away."""
        ids = {use.id for use in sent}
        kept = [use for use in self._uncounted if use.id not in ids]
        asked = self._amount([wanted] if wanted else [])
        self._has_reserved |= wanted is not None  # Also if the reply is lost.
        request = Account(sent, wanted is not None, self._amount(kept), asked)
        if not (budget := await self._daemon.ask(Operator.account, request)):
            return None
        self._budget, self._has_reserved = budget, bool(kept) or budget.admitted
        if any(use.source == "measured" for use in sent):
            self._rate = max(self._rate or 0, budget.rate)
        self._unsent = [use for use in self._unsent if use.id not in ids]
        for id in ids:
            with suppress(OSError):  # A file that stays must not end the run.
                self._spool.remove(id)
        return budget

    def _note_change(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    def _estimate(self, id: str, request_bytes: int) -> Use:
        """Nothing is taken to be cached, since a cache can always miss."""
        tokens = max(request_bytes // _BYTES_PER_TOKEN, self._most_input)
        if self._rate is None or not request_bytes:
            tokens = max(tokens, _UNKNOWN_INPUT)
        return Use(id, 0, "cut", input_tokens=tokens, output_tokens=self._most_output)

    def _amount(self, uses: list[Use]) -> Amount:
        tokens, size = sum(use.capped_tokens for use in uses), sum(use.size for use in uses)
        if self._rate is None:
            return Amount(tokens, size * self._budget.rate if self._budget else 0)
        size += sum(use.size for use in uses if use.tokens - use.output_tokens > _LONG_CONTEXT)
        return Amount(tokens, size * self._rate)

    def _is_within_share(self, uses: list[Use]) -> bool:
        if not (budget := self._budget):
            return False
        amount = self._amount(uses)
        has_tokens = budget.left is None or amount.tokens < budget.left
        return has_tokens and (budget.dollars_left is None or amount.dollars < budget.dollars_left)

    @property
    def _uncounted(self) -> list[Use]:
        return [*self._in_flight.values(), *self._unsent]

    @property
    def _is_far_from_cap(self) -> bool:
        """The run's share has room for a further request, and its model's price is known."""
        further = self._estimate("", 1)
        return self._rate is not None and self._is_within_share([*self._uncounted, further])
