"""Reads both stores as one timeline, ordered by time. Neither store learns of the other."""

import heapq
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec

from mosaic_broker.rules import lookup
from mosaic_broker.rules.record import queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_broker.storage.store import timestamp
from mosaic_schema.errors import InvalidParameter
from mosaic_schema.timeline import Event, Events, ReadLog

_WINDOW = 2000


def read(ledger: Ledger, reports: ReportStore, request: ReadLog) -> Events:
    after, after_report = request.after or 0, request.after_report or 0
    found = scan(ledger, reports, request)
    if request.whole:
        found = (_whole(ledger, reports, event) for event in found)
    end = ledger.head.seq + reports.head.seq
    if request.last:
        events, more = list(islice(found, request.last))[::-1], False
    else:
        events, more = lookup.page(found)
    if not more:
        return Events(events, ledger.head.seq, reports.head.seq, end=end)
    ends = {"bus": after, "reports": after_report} | {event.store: event.seq for event in events}
    return Events(events, ends["bus"], ends["reports"], more=True, end=end)


def scan(ledger: Ledger, reports: ReportStore, request: ReadLog) -> Iterator[Event]:
    """The matching events: oldest first, or newest first if the request asks for the `last`."""
    given: dict[str, Any] = {name: getattr(request, name) for name in queries.FILTERS}
    given["kinds"] = request.kinds and msgspec.json.encode(request.kinds).decode()
    given |= {name: moment(given[name], name) for name in ("since", "until")}
    backwards = bool(request.last)

    def events(store: Ledger | ReportStore, after: int) -> Iterator[Event]:
        # In windows, so that neither a sort nor a reply ever holds the whole log.
        end = (
            min(store.head.seq, request.before - 1)
            if request.before and store is ledger
            else store.head.seq
        )
        starts = range(after, end, _WINDOW)
        for low in reversed(starts) if backwards else starts:
            found = queries.between(store, low, min(low + _WINDOW, end), given)
            yield from reversed(found) if backwards else found

    return heapq.merge(
        events(ledger, request.after or 0),
        events(reports, request.after_report or 0),
        key=lambda event: event.at,
        reverse=backwards,
    )


def _whole(ledger: Ledger, reports: ReportStore, event: Event) -> Event:
    if event.store == "reports":
        event.body = next(reports.replay(event.seq - 1)).event
    elif texts := queries.whole_texts(ledger, event):
        event.body |= texts
        event.body.pop("excerpt", None)
    return event


def moment(text: str | None, parameter: str) -> str | None:
    """A time as the stores write it, since they compare times as text. With no zone, it is UTC."""
    if text is None:
        return None
    try:
        given = datetime.fromisoformat(text)
        return timestamp(given.replace(tzinfo=given.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        message = f"`{parameter}` is not a time. Give one such as 2026-12-24T18:00:00Z."
        raise InvalidParameter(message, parameter=parameter) from None
