"""Answers searches, and fills their index while the bus is quiet."""

import heapq
import logging
import re
from collections.abc import Callable, Iterable
from typing import Any

import apsw
import trio

from mosaic_broker.serving.broker import Broker
from mosaic_broker.serving.sessions import Session
from mosaic_broker.storage import search
from mosaic_broker.storage.chain import Head
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_schema.errors import DiskFull
from mosaic_schema.finding import Hit, Hits, Search

log = logging.getLogger(__name__)

_QUIET_SECONDS = 5
_STEP = 5000
_HITS, _EXCERPT = 20, 160


async def search_mail(session: Session, request: Search) -> Hits:
    broker = session.broker
    caller = session.holder(broker.read())
    scope = request.words, caller.business.id, caller.role
    return await _search(broker, request, lambda _: search.own_mail(broker.stores.search, *scope))


async def search_all(session: Session, request: Search) -> Hits:
    index, words = session.broker.stores.search, request.words

    def rows(reports: ReportStore) -> Iterable[Any]:
        both = search.in_reports(index, reports, words), search.in_bus(index, words)
        return heapq.merge(*both, key=lambda row: row[2], reverse=True)

    return await _search(session.broker, request, rows)


async def fill_index(broker: Broker) -> None:
    """A search catches the index up by itself. This only keeps that from taking long."""
    while True:
        busy = broker.bus.next_commit()
        await trio.sleep(_QUIET_SECONDS)
        try:
            while not busy.is_set() and await _step(broker, broker.stores.ledger.head.seq):
                pass
        except apsw.Error as error:
            log.error("cannot fill the search index: %s", error)
        await busy.wait()


async def _step(broker: Broker, goal: int) -> bool:
    """Takes in some more rows. False once the index has reached `goal`."""
    index = broker.stores.search
    if index.seq >= goal:
        return False
    seq = min(index.seq + _STEP, goal)
    await trio.to_thread.run_sync(index.advance, Head(seq, broker.read().hash_at(seq) or b""))
    return True


async def _search(
    broker: Broker, request: Search, rows: Callable[[ReportStore], Iterable[Any]]
) -> Hits:
    def find(_: Ledger, reports: ReportStore) -> Hits:
        hits: dict[str, Hit] = {}
        with broker.stores.search.lock:
            for kind, id, at, role, text in rows(reports):
                hits.setdefault(id, Hit(kind, id, at, role, _excerpt(text, request.words)))
                if len(hits) == (request.limit or _HITS):
                    break
        return Hits(list(hits.values()))

    goal = broker.stores.ledger.head.seq
    try:
        while await _step(broker, goal):
            pass
        return await broker.read_long(find)
    except apsw.FullError:
        raise DiskFull("The disk is full, so new text cannot be searched. Make room.") from None


def _excerpt(text: str, words: str) -> str:
    found = re.search("|".join(map(re.escape, re.findall(r"\w+", words))), text, re.IGNORECASE)
    start = max(found.start() - _EXCERPT // 4, 0) if found else 0
    return "…" * bool(start) + text[start : start + _EXCERPT] + "…" * (len(text) > start + _EXCERPT)
