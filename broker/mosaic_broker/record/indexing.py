"""Keeps the derived indexes up with the log, and runs searches once they are."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import apsw
import trio

from mosaic_broker.record import searching
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.derived import DAMAGE, is_damaged
from mosaic_broker.storage.store import Head
from mosaic_broker.storage.stores import Stores
from mosaic_schema.errors import DiskFull, StoreRefused
from mosaic_schema.finding import Hits, Search

log = logging.getLogger(__name__)

_QUIET_SECONDS = 5
_INDEX_SECONDS, _RETRY_SECONDS = 0.2, 5.0
_STEP = 5000


async def fill_search_index(broker: Broker) -> None:
    """A search catches the index up by itself. This only keeps that from taking long."""
    stores, index = broker.stores, broker.stores.search
    if await trio.to_thread.run_sync(is_damaged, index.path, abandon_on_cancel=True):
        await trio.to_thread.run_sync(index.start_afresh)
    while True:
        busy = broker.bus.next_commit()
        await trio.sleep(_QUIET_SECONDS)
        try:
            while not busy.is_set() and await _fill_some(stores, stores.ledger.head.seq):
                pass
        except apsw.Error as error:
            log.error("cannot fill the search index: %s", error)
        await busy.wait()


async def _fill_some(stores: Stores, goal: int) -> bool:
    """Takes in some more rows. False once the index has reached `goal`."""
    index = stores.search
    if index.seq >= goal:
        return False
    seq = min(index.seq + _STEP, goal)
    await trio.to_thread.run_sync(index.advance, Head(seq, stores.ledger.hash_at(seq) or b""))
    return True


async def advance_pending_index(broker: Broker) -> None:
    stores = broker.stores
    while True:
        changed = broker.bus.next_commit()
        try:
            await trio.to_thread.run_sync(stores.pending.advance, stores.ledger.head)
        except apsw.Error as error:  # Queries stay right without it, and only slow down.
            log.error("cannot advance the index: %s", error)
            await trio.sleep(_RETRY_SECONDS)
        await changed.wait()
        await trio.sleep(_INDEX_SECONDS)


async def search_mail(session: Session, request: Search) -> Hits:
    broker = session.broker
    caller = session.holder(broker.read())
    scope = broker.stores.bus_path, caller.business.id, caller.role
    return await _search(
        broker.stores, partial(session.compute, searching.in_own_mail, *scope, request, gives=Hits)
    )


async def search_all(session: Session, request: Search) -> Hits:
    find = partial(searching.anywhere, session.broker.stores.search, request=request)
    return await _search(session.broker.stores, partial(session.broker.read_long, find))


async def _search(stores: Stores, find: Callable[[], Awaitable[Hits]]) -> Hits:
    """Catches the index up first. A damaged one is rebuilt once, and the search made again."""
    index, goal, mended = stores.search, stores.ledger.head.seq, False
    while True:
        rebuilds = index.rebuilds
        try:
            while await _fill_some(stores, goal):
                pass
            found = await find()
            if index.rebuilds == rebuilds:
                return found
        except apsw.FullError:
            raise DiskFull("The disk is full, so new text cannot be searched. Make room.") from None
        except (*DAMAGE, StoreRefused):
            if index.rebuilds == rebuilds:
                if mended:
                    raise
                mended = True
                await trio.to_thread.run_sync(index.start_afresh)
