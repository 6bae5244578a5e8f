"""A project's tasks in its tracker: makes the stored changes there, and polls for a person's."""

import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from functools import partial

import trio

from mosaic_broker.config import credentials, variables
from mosaic_broker.config.model import Business, Project
from mosaic_broker.server.broker import CONFIGURATION, Broker
from mosaic_broker.server.callers import Actor
from mosaic_broker.server.effect_runner import Settle, TryAgain
from mosaic_broker.server.effects import Pending
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import as_refusal
from mosaic_broker.tasks import conflicts, intents, queries, settling
from mosaic_broker.tasks.cards import Card, Intent
from mosaic_broker.tasks.tracker import LocalTracker, Tracker
from mosaic_schema import errors
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import one_line
from mosaic_schema.wire import BUS, HUMAN

_TURN_SECONDS = 45

log = logging.getLogger(__name__)


class Board:
    """No transaction is open while the tracker is called, so a slow one delays only its tasks."""

    def __init__(self, broker: Broker, business: Business, project: Project) -> None:
        self.broker, self.business, self.project = broker, business, project
        self.is_local = project.settings.tracker_kind == "local"
        self.prefix = project.task_prefix
        self.lane = intents.lane_of(business.id, project.id)

    def ref(self, given: str) -> str:
        number = given.strip().removeprefix(self.prefix)
        number = number.removeprefix(self.prefix.partition(":")[2]).removeprefix("#")
        if not (number.isascii() and number.isdigit()):
            raise errors.NotFound(f"{given!r} is no task of {self.project.id}. Give its number.")
        return f"{self.prefix}{int(number)}"

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[Tracker]:
        """The tracker, for this task alone, with every earlier change carried out."""
        lock = self.broker.effects.lock(self.lane)
        with trio.move_on_after(_TURN_SECONDS) as timeout:
            await lock.acquire()
        if timeout.cancelled_caught:
            raise errors.TrackerUnavailable(
                "The tracker is slow, and calls are queued. Retry later."
            )
        try:
            async with aclosing(self.tracker()) as tracker:
                await self.drain(tracker)
                yield tracker
        finally:
            lock.release()

    async def current(self, tracker: Tracker, role: str, ref: str) -> Card:
        """The task as the tracker has it now. Anything a person did to it is recorded first."""
        try:
            card = await tracker.get(role, ref)
        except errors.NotFound:
            await self._observe(ref, None)
            raise
        await self._observe(ref, card)
        return card

    async def drain(self, tracker: Tracker, awaited: int | None = None) -> Card | None:
        """Carries out the stored changes in order. The caller hears how the `awaited` one went."""
        try:
            performer = TaskChanges(self.broker, tracker)
            card: Card | None = await self.broker.effects.drain(self.lane, performer, awaited)
        except TryAgain as failure:
            raise failure.refusal from None
        return card

    async def make(self, tracker: Tracker, intent: Intent, *, awaited: bool) -> Settle:
        try:
            card = await _apply(tracker, intent, first_try=awaited)
        except errors.TrackerUnavailable as refusal:
            outage = awaited or not await _answers(tracker, intent.role)
            raise TryAgain(refusal, outage=outage) from None
        except (errors.TrackerRefused, errors.NotFound):
            await self._absorb(tracker, intent)
            raise
        return partial(self._settle, intent=intent, card=card)

    async def poll(self) -> None:
        async with self.turn() as tracker:
            known = queries.board(self.broker.read(), self.business.id, self.prefix)
            cursor = {card.ref: card.updated for card in known}
            changed, deleted = await tracker.changes_since(self.watcher(), cursor)
            for card in changed:
                await self._observe(card.ref, card)
            for ref in deleted:
                await self._observe(ref, None)

    def _settle(self, tx: Ledger, intent: Intent, card: Card) -> Card:
        settling.settle(tx, Actor(self.business, intent.role, intent.run), intent, card)
        before, ours = intent.change.card, intent.change.touched()
        theirs = [name for name in before.differences(card) if name not in ours]
        if before.ref and theirs:
            conflicts.report(tx, self.business, self.project.id, card.ref, card, theirs)
        return card

    async def _absorb(self, tracker: Tracker, intent: Intent) -> None:
        """Part of a refused change may have been made, and must not come back as a person's."""
        before = intent.change.card
        if before.ref and not self.is_local:
            with suppress(errors.Refusal):
                card = await tracker.get(intent.role, before.ref)
                if set(before.differences(card)) <= intent.change.touched():
                    where = self.business.id, self.project.id
                    await self.broker.bus.submit(lambda tx: queries.store(tx, *where, card))

    async def _observe(self, ref: str, card: Card | None) -> None:
        if card != queries.latest(self.broker.read(), self.business.id, ref):
            await self.broker.bus.submit(
                lambda tx: conflicts.observe(tx, self.business, self.project.id, ref, card)
            )

    def tracker(self) -> Tracker:
        if self.is_local:
            return LocalTracker(self.broker.bus, self.business.id, self.project.id)
        from mosaic_broker.tasks.vikunja.tracker import VikunjaTracker  # Loads httpx.

        url, number = self.project.vikunja()
        return VikunjaTracker(url, number, self.project.tracker_users(), self._token)

    def _token(self, role: str) -> str:
        role = self.watcher() if role == BUS else role
        holder = self.project.seats.get(role, self.business if role == HUMAN else None)
        reference = holder.credentials.get("vikunja") if holder else None
        if not reference:
            raise errors.TrackerRefused(
                f"{role} has no `vikunja` credential. The operator runs `busctl tracker setup`."
            )
        return credentials.read(reference, f"vikunja of {role}", self.broker.config.worked_in())

    def watcher(self) -> str:
        """Whose token the bus itself uses: the delivery arbiter's, else any role's."""
        able = [role for role, seat in self.project.seats.items() if "vikunja" in seat.credentials]
        return self.business.lead if self.business.lead in able else next(iter(able), HUMAN)


class TaskChanges:
    """Performs the stored changes to tasks. With no `tracker` given, it opens one for each."""

    def __init__(self, broker: Broker, tracker: Tracker | None = None) -> None:
        self._broker, self._tracker = broker, tracker

    async def perform(self, pending: Pending, *, awaited: bool) -> Settle:
        intent = _intent(self._broker.read(), pending)
        business = self._broker.config.business(pending.business)
        board = Board(self._broker, business, business.project(intent.project))
        async with (
            nullcontext(self._tracker) if self._tracker else aclosing(board.tracker()) as tracker
        ):
            return await board.make(tracker, intent, awaited=awaited)

    def abandon(self, tx: Ledger, pending: Pending, refusal: Refusal, *, awaited: bool) -> None:
        intent = _intent(tx, pending)
        by = Actor(self._broker.config.even_if_removed(pending.business), intent.role, intent.run)
        settling.abandon(tx, by, intent, refusal, awaited=awaited)


def _intent(tx: Ledger, pending: Pending) -> Intent:
    assert isinstance(pending.effect, intents.ChangeTask)
    return queries.intent(tx, pending.effect.intent)


async def _answers(tracker: Tracker, role: str) -> bool:
    with suppress(errors.TrackerUnavailable):
        await tracker.check(role)
        return True
    return False


async def _apply(tracker: Tracker, intent: Intent, *, first_try: bool) -> Card:
    change, role, card = intent.change, intent.role, intent.change.card
    if not card.ref:
        return await tracker.create(role, card, intent.id)
    # On a later try, the task may differ because the first one changed it.
    expected = card.updated if first_try else None
    if change.patch:
        card = await tracker.update(role, card.ref, change.patch, expected)
        expected = card.updated
    if change.assignee:
        card = await tracker.assign(role, card.ref, change.assignee, expected)
        expected = card.updated
    if change.state:
        card = await tracker.transition(role, card.ref, change.state, expected)
    if change.comment:
        await tracker.comment(role, card.ref, change.comment, intent.id)
    return card


async def watch_trackers(broker: Broker) -> None:
    while True:
        reloaded = broker.bus.next_commit(CONFIGURATION)
        async with trio.open_nursery() as nursery:
            for business in broker.config.businesses.values():
                for project in business.projects.values():
                    if not (board := Board(broker, business, project)).is_local:
                        nursery.start_soon(_watch, board)
            await reloaded.wait()
            nursery.cancel_scope.cancel()


async def _watch(board: Board) -> None:
    interval = variables.seconds(board.project.settings.poll_interval)
    problem = None
    while True:
        try:
            await board.poll()
            problem = None
        except Exception as error:  # Whatever a tracker answers, mail goes on.
            refusal = as_refusal(error)
            if problem != refusal.name:
                log.warning("tracker of %s: %s", board.project.id, one_line(refusal.message))
            problem = refusal.name
        await trio.sleep(interval)
