"""Reads both stores as one timeline, ordered by time. Neither store learns of the other."""

import heapq
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec

from mosaic_broker.rules import lookup
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_broker.storage.store import timestamp
from mosaic_schema.errors import InvalidParameter
from mosaic_schema.timeline import Event, Events, ReadLog

_WINDOW = 2000

_REPORTS = """(
    SELECT sequence AS seq, timestamp AS at, nullif(substr(who, 1, slash - 1), '') AS business,
        'report.' || kind AS kind, substr(who, slash + 1) AS actor_role,
        event_json ->> '$.provenance.sessionId' AS actor_run, event_id AS subject,
        json_object('source', source, 'destination', destination,
            'severity', event_json ->> '$.message.severity',
            'impact', event_json ->> '$.message.impact', 'excerpt', substr(subject, 1, 200)) AS body
    FROM (SELECT *, event_json ->> '$.authority.id' AS who,
        instr(event_json ->> '$.authority.id', '/') AS slash FROM regulatory_events))
"""
_FILTERS = {
    "business": "business = :business",
    "role": "(actor_role = :role OR body ->> 'toRole' = :role)",
    "run": "substr(actor_run, 1, length(:run)) = :run",
    "subject": "substr(subject, 1, length(:subject)) = :subject",
    "since": "at >= :since",
    "until": "at < :until",
    "kinds": "EXISTS (SELECT 1 FROM json_each(:kinds) "
    "WHERE kind = value OR kind GLOB value || '.*')",
}


def read(ledger: Ledger, reports: ReportStore, request: ReadLog) -> Events:
    after, after_report = request.after or 0, request.after_report or 0
    found = scan(ledger, reports, request)
    if request.last:
        events, more = list(islice(found, request.last))[::-1], False
    else:
        events, more = lookup.page(found)
    if not more:
        return Events(events, ledger.head.seq, reports.head.seq)
    ends = {"bus": after, "reports": after_report} | {event.store: event.seq for event in events}
    return Events(events, ends["bus"], ends["reports"], more=True)


def scan(ledger: Ledger, reports: ReportStore, request: ReadLog) -> Iterator[Event]:
    """The matching events: oldest first, or newest first if the request asks for the `last`."""
    given: dict[str, Any] = {name: getattr(request, name) for name in _FILTERS}
    given["kinds"] = request.kinds and msgspec.json.encode(request.kinds).decode()
    given |= {name: _moment(given[name], name) for name in ("since", "until") if given[name]}
    where = "".join(f" AND {_FILTERS[name]}" for name, value in given.items() if value)
    backwards = bool(request.last)

    def events(name: str, store: Ledger | ReportStore, view: str, after: int) -> Iterator[Event]:
        # In windows, so that neither a sort nor a reply ever holds the whole log.
        starts = range(after, store.head.seq, _WINDOW)
        query = (
            "SELECT seq, at, business, kind, actor_role, actor_run, subject, body "
            f"FROM {view} WHERE seq > :low AND seq <= :high{where} ORDER BY seq"
        )
        for low in reversed(starts) if backwards else starts:
            rows = store.rows(query, given | {"low": low, "high": low + _WINDOW})
            for row in reversed(rows) if backwards else rows:
                body = {k: v for k, v in msgspec.json.decode(row[7]).items() if v is not None}
                yield Event(name, row[0], row[1], row[2], row[3], row[4], row[5], row[6], body)

    return heapq.merge(
        events("bus", ledger, "timeline", request.after or 0),
        events("reports", reports, _REPORTS, request.after_report or 0),
        key=lambda event: event.at,
        reverse=backwards,
    )


def _moment(text: str, parameter: str) -> str:
    """A time as the stores write it, since they compare times as text. With no zone, it is UTC."""
    try:
        moment = datetime.fromisoformat(text)
        return timestamp(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    except (ValueError, OverflowError):
        message = f"`{parameter}` is not a time. Give one such as 2026-12-24T18:00:00Z."
        raise InvalidParameter(message, parameter=parameter) from None
