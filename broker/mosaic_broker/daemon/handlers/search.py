"""The handlers that search the record."""

from collections.abc import Awaitable, Callable
from functools import partial

import apsw
import trio

from mosaic_broker.daemon.background import indexing
from mosaic_broker.daemon.broker import Broker
from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules.record import searching
from mosaic_broker.storage import derived
from mosaic_schema.agent import Agent
from mosaic_schema.errors import DiskFull, StoreRefused
from mosaic_schema.finding import Hits, Search
from mosaic_schema.operator import Operator


async def search_mail(session: Session, request: Search) -> Hits:
    broker = session.broker
    caller = session.holder(broker.read())
    scope = broker.stores.bus_path, caller.business.id, caller.role
    return await _search(
        broker, partial(session.compute, searching.in_own_mail, *scope, request, gives=Hits)
    )


async def search_all(session: Session, request: Search) -> Hits:
    find = partial(searching.anywhere, session.broker.stores.search, request=request)
    return await _search(session.broker, partial(session.broker.read_long, find))


async def _search(broker: Broker, find: Callable[[], Awaitable[Hits]]) -> Hits:
    index, goal, mended = broker.stores.search, broker.stores.ledger.head.seq, False
    while True:
        rebuilds = index.rebuilds
        try:
            while await indexing.step(broker, goal):
                pass
            found = await find()
            if index.rebuilds == rebuilds:
                return found
        except apsw.FullError:
            raise DiskFull("The disk is full, so new text cannot be searched. Make room.") from None
        except (*derived.DAMAGE, StoreRefused):
            if index.rebuilds == rebuilds:
                if mended:
                    raise
                mended = True
                await trio.to_thread.run_sync(index.start_afresh)


HANDLERS: Handlers = {Agent.search_mail: search_mail, Operator.search: search_all}
