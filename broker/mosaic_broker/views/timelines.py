"""A full page of the timeline. Most events are routine, so it reads back until it has its lines."""

from typing import NamedTuple

from msgspec.structs import replace

from mosaic_broker.views import sentences
from mosaic_client.operator import OperatorClient
from mosaic_schema import limits
from mosaic_schema.operator import Operator
from mosaic_schema.timeline import Event, ReadLog

#: A page that this many calls have not filled is given as it is, with the way to the one before.
_CALLS = 50


class Page(NamedTuple):
    #: Both are oldest first.
    lines: list[sentences.Line]
    events: list[Event]
    #: With these cursors the same request gives the page before. None at the start of the record.
    older: dict[str, int] | None
    #: With these, `Follow` goes on from where a first page ends.
    newer: tuple[int, int]


def latest(bus: OperatorClient, count: int, request: ReadLog) -> Page:
    """The last `count` lines that the request's filters and its `before` cursors leave."""
    request = replace(request, last=min(4 * count, limits.LIST_ITEMS))
    found = bus.call(Operator.log, request)
    events = found.events
    ends = {
        "before": request.before or found.after + 1,
        "before_report": request.before_report or found.after_report + 1,
    }
    has_more = len(events) == request.last
    lines = list(sentences.folded(events))
    for _ in range(_CALLS):
        if len(lines) > count or not has_more:
            break
        earlier = replace(request, last=limits.LIST_ITEMS, **_before(events, ends))
        batch = bus.call(Operator.log, earlier).events
        has_more = len(batch) == limits.LIST_ITEMS
        events = batch + events
        lines = list(sentences.folded(events))
    if len(lines) > count:
        has_more = True
        lines = lines[-count:]
        events = events[events.index(lines[0].event) :]
    older = _before(events, ends) if has_more else None
    return Page(lines, events, older, newer=(found.after, found.after_report))


def _before(events: list[Event], ends: dict[str, int]) -> dict[str, int]:
    """The cursors of the oldest event from each store, and `ends` for a store that gave none."""
    names = {"bus": "before", "reports": "before_report"}
    return ends | {names[event.store]: event.seq for event in reversed(events)}
