"""Checks the day's cap before each request to the model, and sees that each is counted.

The daemon keeps the total. Far from the cap, requests go side by side and their counts follow in
batches. Close to it, they go one at a time. Each count is also a file in a spool, from before its
request is sent until the daemon has it, so that none is lost if either process dies.
"""

import math
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import trio

from mosaic_broker.host.spools import Spool
from mosaic_broker.launcher.proxy.policies import Daemon, Refused
from mosaic_broker.launcher.proxy.usage import Reader
from mosaic_schema.egress import Account, Budget, Use
from mosaic_schema.operator import Operator

_IN_FLIGHT, _BATCH = 16, 500
#: What a request is taken to cost, until one has cost more.
_LIKELY_TOKENS = 200_000
_GATHER_SECONDS, _AGAIN_SECONDS = 0.05, 1
_AWAY = "Today's cap on tokens is reached, and the bus is away, so nobody can raise it now."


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
        self._unsent: list[Use] = []
        self._in_flight = 0
        self._largest = _LIKELY_TOKENS
        self._settled = trio.Event()
        self._admitting = trio.Lock()

    async def report(self, *, asking: bool = False) -> None:
        """Far from the cap, a request that is `asking` does not wait for counts to be stored."""
        sent = [] if asking and self._is_far else self._unsent[:_BATCH]
        if budget := await self._daemon.ask(Operator.account, Account(sent, asking)):
            self._budget = budget
            self._unsent = [use for use in self._unsent if use not in sent]
            for use in sent:
                with suppress(OSError):  # A file that stays must not end the run.
                    self._spool.remove(use.id)

    async def keep_reporting(self) -> None:
        while True:
            settled = self._settled
            if self._unsent:
                if self._is_far:
                    await trio.sleep(_GATHER_SECONDS)
                await self.report()
            with trio.move_on_after(_AGAIN_SECONDS if self._unsent else math.inf):
                await settled.wait()

    @asynccontextmanager
    async def counted(self, request_bytes: int) -> AsyncIterator[MeteredRequest]:
        """Raises Refused at the cap. However the block ends, the request is counted."""
        await self._admit()
        id = str(uuid.uuid4())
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
            with suppress(OSError):
                if metered.free:
                    self._spool.remove(id)
                else:
                    use = metered.reader.use(id, at, metered.request_bytes, whole=metered.whole)
                    self._unsent.append(use)
                    self._largest = max(self._largest, use.tokens)
                    self._spool.put(use)
            self._in_flight -= 1
            self._settled.set()
            self._settled = trio.Event()

    @property
    def _left(self) -> float:
        left = self._budget.left if self._budget else 0
        return math.inf if left is None else left - sum(use.tokens for use in self._unsent)

    @property
    def _is_far(self) -> bool:
        return self._left > _IN_FLIGHT * self._largest

    async def _admit(self) -> None:
        """Near the cap, requests go one at a time. So the last one is the only one to pass it."""
        async with self._admitting:
            while True:
                settled = self._settled
                await self.report(asking=True)
                if self._left <= 0 and self._unsent:  # So that the daemon asks the human.
                    await self.report(asking=True)
                if not (budget := self._budget):
                    raise Refused(503, "The bus is away. Try again later.", "api_error")
                left = self._left
                if left <= 0:
                    raise Refused(429, budget.refusal or _AWAY, "insufficient_quota")
                if self._in_flight < _IN_FLIGHT and left > self._in_flight * self._largest:
                    self._in_flight += 1
                    return
                await settled.wait()
