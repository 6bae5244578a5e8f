"""Finds text: a role in its own mail, and the operator anywhere."""

import heapq
import re
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from mosaic_broker.storage import database, search
from mosaic_broker.storage.derived import Derived
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_schema import limits
from mosaic_schema.finding import Hit, Hits, Search

_DEFAULT_HITS, _EXCERPT, _LONGEST_ENDING = 20, 160, 5


def in_own_mail(bus: Path, business: str, role: str, request: Search) -> Hits:
    with closing(search.connect(bus)) as db:
        return _hits(search.own_mail(db, request.words, business, role), request)


def anywhere(index: Derived, tx: Ledger, reports: ReportStore, request: Search) -> Hits:
    search.take_in_reports(index, reports)
    with (
        closing(search.connect(Path(tx.db.filename))) as db,
        database.deadline(limits.OPERATOR_SECONDS, db),
    ):
        both = search.in_reports(db, reports, request.words), search.in_bus(db, request.words)
        return _hits(heapq.merge(*both, key=lambda row: row[2], reverse=True), request)


def _hits(rows: Iterable[Any], request: Search) -> Hits:
    seen: set[str] = set()
    hits: list[Hit] = []
    for kind, id, at, role, text in rows:
        if id in seen:
            continue
        if len(hits) == (request.limit or _DEFAULT_HITS):
            return Hits(hits, more=True)
        seen.add(id)
        if len(seen) > (request.skip or 0):
            hits.append(Hit(kind, id, at, role, _excerpt(text, request.words)))
    return Hits(hits)


def _excerpt(text: str, words: str) -> str:
    """Around the first of the words, which the text may have with another ending."""
    wanted = re.findall(r"\w+", words)
    for cut in range(_LONGEST_ENDING + 1):
        starts = (re.escape(word[: max(len(word) - cut, 3)]) for word in wanted)
        if found := re.search("|".join(starts), text, re.IGNORECASE):
            break
    start = max(found.start() - _EXCERPT // 4, 0) if found else 0
    end = start + _EXCERPT
    return ("…" if start else "") + text[start:end] + ("…" if len(text) > end else "")
