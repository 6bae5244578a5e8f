"""Carries out stored effects, until each has an outcome.

Each effect belongs to a lane, such as one run or one project's landings, and a lane's effects are
done one at a time, in order. The feature that stored an effect supplies its `Performer`. One that
fails is tried again a few times and then abandoned, and the human is told. In an outage it waits
instead. After a crash an effect with no outcome is performed again, so each must be safe to repeat.
"""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol
from weakref import WeakValueDictionary

import trio

from mosaic_broker.config.model import Business, Config
from mosaic_broker.host.backoff import Backoff
from mosaic_broker.server import effects
from mosaic_broker.server.effects import Effect, Pending
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Writer, as_refusal
from mosaic_schema import errors
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import one_line

log = logging.getLogger(__name__)

#: An effect that fails by itself is tried again this often, and then abandoned.
_RETRIES, _BACKOFF = 3, Backoff(1, 60)
#: While nothing at all can be done, an effect waits. The human is told, and at last it is given up.
_TELL_SECONDS, _GIVE_UP_SECONDS = 15 * 60, 24 * 3600
_STORE_FAILURES = (errors.DiskFull, errors.StoreRefused, errors.OutcomeUnknown)

#: Writes what follows from an effect, in the transaction that gives it its outcome.
Settle = Callable[[Ledger], Any]
#: Tells the human of a business, once for each key. It is given the key, and then the words.
Alert = Callable[[Ledger, Business, str, str], None]


class TryAgain(Exception):
    """A failure that another try may get past. In an `outage`, no other effect would do better."""

    def __init__(self, refusal: Refusal, *, outage: bool = False) -> None:
        self.refusal, self.outage = refusal, outage


class Performer(Protocol):
    async def perform(self, pending: Pending, *, awaited: bool) -> Settle | None:
        """It may have been begun before. Raises a `TryAgain`, or a `Refusal` to abandon it."""

    def abandon(self, tx: Ledger, pending: Pending, refusal: Refusal, *, awaited: bool) -> None:
        """Writes what follows from giving it up."""


class EffectRunner:
    def __init__(self, bus: Writer[Ledger], config: Callable[[], Config], alert: Alert) -> None:
        self._bus, self._config, self._alert = bus, config, alert
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._failures: Counter[int] = Counter()
        self._outage_began: dict[int, float] = {}

    async def run(self, performer_for: Callable[[Effect], Performer]) -> None:
        """Keeps a task on each lane that has effects waiting."""
        busy: set[str] = set()

        async def work(lane: str) -> None:
            backoff = replace(_BACKOFF)
            while waiting := effects.pending(self._bus.read(), lane):
                try:
                    async with self.lock(lane):
                        await self.drain(lane, performer_for(waiting[0].effect))
                except Exception as error:  # One lane's failure stops no other.
                    if not isinstance(error, TryAgain | Refusal):
                        log.exception("an effect failed")
                    await trio.sleep(backoff.next())
            busy.discard(lane)

        async with trio.open_nursery() as nursery:
            while True:
                stored = self._bus.next_commit(effects.EFFECTS)
                for lane in {each.effect.lane for each in effects.pending(self._bus.read())} - busy:
                    busy.add(lane)
                    nursery.start_soon(work, lane)
                await stored.wait()

    def lock(self, lane: str) -> trio.Lock:
        """Whoever drains the lane holds it."""
        return self._locks.setdefault(lane, trio.Lock())

    async def drain(self, lane: str, performer: Performer, awaited: int | None = None) -> Any:
        """Does the lane's effects, or those up to the `awaited` one, and returns what that gave.

        Raises a `TryAgain` if the awaited one meets one, or in an outage. Raises the `Refusal` for
        which the awaited one was abandoned, or for which an outcome could not be stored.
        """
        while waiting := effects.pending(self._bus.store, lane):
            pending = waiting[0]
            is_awaited = pending.seq == awaited
            try:
                settle = await self._attempt(pending, performer, is_awaited)
            except _STORE_FAILURES:
                raise
            except Refusal as refusal:
                await self._finish(
                    pending, partial(self._abandon, pending, performer, refusal, is_awaited)
                )
                if is_awaited:
                    raise
            else:
                result = await self._finish(pending, partial(_complete, pending, settle))
                if is_awaited:
                    return result
        return None

    async def _attempt(
        self, pending: Pending, performer: Performer, is_awaited: bool
    ) -> Settle | None:
        while True:
            try:
                return await performer.perform(pending, awaited=is_awaited)
            except TryAgain as failure:
                if is_awaited or failure.outage:
                    await self._note_outage(pending, failure.refusal)
                    raise
                if self._failures[pending.seq] == _RETRIES:
                    raise failure.refusal from None
                self._failures[pending.seq] += 1
                await trio.sleep(_BACKOFF.after(self._failures[pending.seq]))
            except Exception as error:
                raise as_refusal(error) from None

    async def _note_outage(self, pending: Pending, refusal: Refusal) -> None:
        """Tells the human of a long one. Raises the refusal once it is time to give up."""
        now = trio.current_time()
        waited = now - self._outage_began.setdefault(pending.seq, now)
        if waited > _GIVE_UP_SECONDS:
            raise refusal
        if waited > _TELL_SECONDS:
            await self._bus.submit(partial(self._tell, pending, "is still trying", refusal))

    async def _finish(self, pending: Pending, outcome: Settle) -> Any:
        result = await self._bus.submit(outcome)
        del self._failures[pending.seq]
        self._outage_began.pop(pending.seq, None)
        return result

    def _abandon(
        self, pending: Pending, performer: Performer, refusal: Refusal, is_awaited: bool, tx: Ledger
    ) -> None:
        effects.abandon(tx, pending, refusal)
        performer.abandon(tx, pending, refusal, awaited=is_awaited)
        if not is_awaited:  # Otherwise its caller is there to be told.
            log.error("abandoned %s: %s", one_line(pending.effect.matter), refusal.name)
            self._tell(pending, "has given up", refusal, tx)

    def _tell(self, pending: Pending, how: str, refusal: Refusal, tx: Ledger) -> None:
        business = self._config().even_if_removed(pending.business)
        body = f"The bus {how} {pending.effect.matter}, which failed.\n{refusal.message}"
        self._alert(tx, business, f"effect/{pending.seq}/{how}", body)


def _complete(pending: Pending, settle: Settle | None, tx: Ledger) -> Any:
    effects.complete(tx, pending)
    return settle(tx) if settle else None
