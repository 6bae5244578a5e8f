"""Reads both stores as one timeline, ordered by time. Neither store learns of the other."""

import heapq
from collections.abc import Iterable, Iterator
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

_SELECT = "SELECT seq, at, business, kind, actor_role, actor_run, subject, body FROM"
_WHOLE = {
    "message.sent": "SELECT json_object('body', body) FROM messages WHERE seq = ?",
    "decision.raised": "SELECT json_object('question', question, 'options', json(options), "
    "'recommendation', recommendation) FROM decisions WHERE seq = ?",
    "decision.resolved": "SELECT json_object('note', note) FROM decision_events WHERE seq = ?",
}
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
    given: dict[str, Any] = {name: getattr(request, name) for name in _FILTERS}
    given["kinds"] = request.kinds and msgspec.json.encode(request.kinds).decode()
    given |= {name: moment(given[name], name) for name in ("since", "until")}
    where = "".join(f" AND {_FILTERS[name]}" for name, value in given.items() if value)
    backwards = bool(request.last)

    def events(name: str, store: Ledger | ReportStore, view: str, after: int) -> Iterator[Event]:
        # In windows, so that neither a sort nor a reply ever holds the whole log.
        starts = range(after, store.head.seq, _WINDOW)
        query = f"{_SELECT} {view} WHERE seq > :low AND seq <= :high{where} ORDER BY seq"
        for low in reversed(starts) if backwards else starts:
            rows = store.rows(query, given | {"low": low, "high": low + _WINDOW})
            for row in reversed(rows) if backwards else rows:
                yield _event(name, row)

    return heapq.merge(
        events("bus", ledger, "timeline", request.after or 0),
        events("reports", reports, _REPORTS, request.after_report or 0),
        key=lambda event: event.at,
        reverse=backwards,
    )


def at(ledger: Ledger, seqs: Iterable[int]) -> list[Event]:
    """The events that these rows of the bus stand for."""
    query = f"{_SELECT} timeline WHERE seq = ?"
    return [_event("bus", row) for seq in sorted(seqs) for row in ledger.rows(query, (seq,))]


def _event(store: str, row: Any) -> Event:
    body = {key: value for key, value in msgspec.json.decode(row[-1]).items() if value is not None}
    seq, at, business, kind, role, run, subject, _ = row
    return Event(store, seq, at, business, kind, role, run, subject, body)


def _whole(ledger: Ledger, reports: ReportStore, event: Event) -> Event:
    if event.store == "reports":
        event.body = next(reports.replay(event.seq - 1)).event
    elif event.kind in _WHOLE:
        event.body |= msgspec.json.decode(ledger.value(_WHOLE[event.kind], (event.seq,)))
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
