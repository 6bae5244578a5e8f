"""Keeps the derived indexes up with the log."""

import logging

import apsw
import trio

from mosaic_broker.daemon.broker import Broker
from mosaic_broker.storage.chain import Head
from mosaic_broker.storage.derived import is_damaged

log = logging.getLogger(__name__)

_QUIET_SECONDS = 5
_INDEX_SECONDS, _RETRY_SECONDS = 0.2, 5.0
_STEP = 5000


async def fill_search_index(broker: Broker) -> None:
    """A search catches the index up by itself. This only keeps that from taking long."""
    index = broker.stores.search
    if await trio.to_thread.run_sync(is_damaged, index.path, abandon_on_cancel=True):
        await trio.to_thread.run_sync(index.start_afresh)
    while True:
        busy = broker.bus.next_commit()
        await trio.sleep(_QUIET_SECONDS)
        try:
            while not busy.is_set() and await step(broker, broker.stores.ledger.head.seq):
                pass
        except apsw.Error as error:
            log.error("cannot fill the search index: %s", error)
        await busy.wait()


async def step(broker: Broker, goal: int) -> bool:
    """Takes in some more rows. False once the index has reached `goal`."""
    index = broker.stores.search
    if index.seq >= goal:
        return False
    seq = min(index.seq + _STEP, goal)
    await trio.to_thread.run_sync(index.advance, Head(seq, broker.read().hash_at(seq) or b""))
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
