"""The handlers that search the record."""

import heapq
import re
from collections.abc import Callable, Iterable
from typing import Any

import apsw

from mosaic_broker.daemon.background import indexing
from mosaic_broker.daemon.broker import Broker
from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.storage import search
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_schema.agent import Agent
from mosaic_schema.errors import DiskFull
from mosaic_schema.finding import Hit, Hits, Search
from mosaic_schema.operator import Operator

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
        while await indexing.step(broker, goal):
            pass
        return await broker.read_long(find)
    except apsw.FullError:
        raise DiskFull("The disk is full, so new text cannot be searched. Make room.") from None


def _excerpt(text: str, words: str) -> str:
    found = re.search("|".join(map(re.escape, re.findall(r"\w+", words))), text, re.IGNORECASE)
    start = max(found.start() - _EXCERPT // 4, 0) if found else 0
    return "…" * bool(start) + text[start : start + _EXCERPT] + "…" * (len(text) > start + _EXCERPT)


HANDLERS: Handlers = {Agent.search_mail: search_mail, Operator.search: search_all}
