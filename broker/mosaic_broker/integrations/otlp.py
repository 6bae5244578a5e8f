"""The timeline as OTLP/JSON. A run is a trace, and what it did are spans.

The two stores keep separate scopes, and meet only in the trace id, which is the run's. The
record is projected a batch at a time, so what outlasts a batch goes on in a further span.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from mosaic_schema import __version__
from mosaic_schema.timeline import Event

Span = dict[str, Any]

_INTERNAL, _ERROR = 1, 2
_FAMILIES = {"approval": "decision", "standing": "decision", "review": "task"}
_OPENS = ("message.sent", "decision.raised")
#: Under the 4 MiB that a collector takes by default over gRPC, which is less than over HTTP.
_BATCH_BYTES = 4_000_000
#: At most what an event's spans, and each fact's attribute, take beside the facts themselves.
_EVENT_BYTES, _FACT_BYTES = 1500, 60


def batches(events: Iterable[Event]) -> Iterator[dict[str, Any]]:
    """Each is one entry of `resourceSpans`. `events` are oldest first."""
    traces: set[str] = set()
    batch: list[Event] = []
    size = 0
    for event in events:
        cost = _EVENT_BYTES + 2 * (len(json.dumps(event.body)) + _FACT_BYTES * len(event.body))
        if batch and size + cost > _BATCH_BYTES:
            yield _project(batch, traces)
            batch, size = [], 0
        batch.append(event)
        size += cost
    yield _project(batch, traces)


def _project(events: list[Event], traces: set[str]) -> dict[str, Any]:
    """`traces` are those that earlier batches have begun. It adds its own."""
    part = (f"from {events[0].store} {events[0].seq}",) if traces else ()
    roots: dict[str, Span] = {}
    spans: dict[tuple[str, ...], Span] = {}
    scopes: dict[str, list[Span]] = {"bus": [], "reports": []}
    for event in events:
        # What the human and the bus do belongs to no run, and shares one trace a business.
        trace = event.actor_run or f"operator of {event.business}"
        if trace not in roots:
            name = f"run {event.actor_role}" if event.actor_run else "operator"
            roots[trace] = _span(trace, (trace,), name, event, {"run": event.actor_run})
            if trace in traces:
                first = roots[trace]["spanId"]
                roots[trace] |= {"spanId": _digest(f"{trace} {part}", 16), "parentSpanId": first}
            traces.add(trace)
            scopes["bus"].append(roots[trace])
        root = roots[trace]
        key = _key(event, trace)
        if key and key not in spans:
            family = event.kind if event.store == "reports" else key[0]
            facts = event.body if event.kind in _OPENS or event.store == "reports" else {}
            spans[key] = _span(trace, key + part, family, event, {"id": event.subject} | facts)
            spans[key]["parentSpanId"] = root["spanId"]
            scopes[event.store].append(spans[key])
        span = spans[key] if key else root
        _extend(span, event, root)
    resource = {"attributes": _attributes({"service.name": "mosaic-bus"}, prefix="")}
    scoped = [
        {"scope": {"name": f"mosaic.{store}", "version": __version__}, "spans": found}
        for store, found in scopes.items()
    ]
    return {"resource": resource, "scopeSpans": scoped}


def _key(event: Event, trace: str) -> tuple[str, ...] | None:
    """Which span the event belongs to. None for the run's own."""
    family = event.kind.partition(".")[0]
    family = _FAMILIES.get(family, family)
    if family == "task":  # Several runs work on one, so each has a span for its part.
        return family, event.subject or "", trace
    return (family, event.subject or "") if family in ("message", "decision", "report") else None


def _span(trace: str, key: tuple[str, ...], name: str, first: Event, facts: dict[str, Any]) -> Span:
    stamp = {"business": first.business, "role": first.actor_role}
    return {
        "traceId": trace.replace("-", "") if _is_uuid(trace) else _digest(trace, 32),
        "spanId": _digest(" ".join(key), 16),
        "name": name,
        "kind": _INTERNAL,
        "startTimeUnixNano": _nanoseconds(first.at),
        "attributes": _attributes(stamp | facts),
        "events": [],
        "links": [],
    }


def _extend(span: Span, event: Event, root: Span) -> None:
    at = span["endTimeUnixNano"] = root["endTimeUnixNano"] = _nanoseconds(event.at)
    facts = {"seq": event.seq, "role": event.actor_role} | event.body
    attributes = _attributes(facts)
    span["events"].append({"timeUnixNano": at, "name": event.kind, "attributes": attributes})
    link = {"traceId": root["traceId"], "spanId": root["spanId"]}
    if event.actor_run and link["traceId"] != span["traceId"] and link not in span["links"]:
        span["links"].append(link)  # The run that read the mail, or answered the decision.
    if event.kind == "session.ended" and event.body.get("exitCode") != 0:
        span["status"] = {"code": _ERROR, "message": event.body["reason"]}


def _attributes(facts: dict[str, Any], prefix: str = "mosaic.") -> list[dict[str, Any]]:
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    found = []
    for name, value in facts.items():
        if kind := kinds.get(type(value)):
            spelled = str(value) if kind == "intValue" else value
            found.append({"key": prefix + name, "value": {kind: spelled}})
    return found


def _nanoseconds(at: str) -> str:
    return str(round(datetime.fromisoformat(at).timestamp() * 1000) * 1_000_000)


def _is_uuid(text: str) -> bool:
    return len(text) == 36 and text.count("-") == 4 and set(text) <= set("0123456789abcdef-")


def _digest(text: str, digits: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:digits]
