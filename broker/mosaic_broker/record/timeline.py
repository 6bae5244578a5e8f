"""Reads the record: both stores as one timeline, the story of one thing, and measures of it all."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

import msgspec

from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.mail import messages
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.record import queries
from mosaic_broker.requirements import queries as requirement_queries
from mosaic_broker.requirements import reading as requirements
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.server import lookup
from mosaic_broker.server.callers import Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks import queue
from mosaic_schema.finding import Show, Story
from mosaic_schema.mail import Message, ReadThread
from mosaic_schema.measures import HumanInput, Measure, Measures, Settled
from mosaic_schema.timeline import Event, Events, ReadLog

#: How many rows of a store one query covers.
_WINDOW = 2000
#: How many of its latest events a story shows.
_EVENTS = 500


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
    given |= {name: lookup.moment(given[name], name) for name in ("since", "until")}
    backwards = bool(request.last)

    def events(store: Ledger | ReportStore, after: int) -> Iterator[Event]:
        # In windows, so that neither a sort nor a reply ever holds the whole log.
        before = request.before if store is ledger else request.before_report
        end = min(store.head.seq, before - 1) if before else store.head.seq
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


def story_of(tx: Ledger, reports: ReportStore, request: Show) -> Story:
    if tasks := _tasks_called(tx, request):
        lookup.only([f"{ref} of {business}" for business, ref in tasks], request.id, "task", "")
        return _task(tx, *tasks[0])
    businesses = requirement_queries.businesses_with(tx, request.id.strip())
    if having := [each for each in businesses if request.business in (None, each)]:
        lookup.only([f"{request.id} of {each}" for each in having], request.id, "requirement", "")
        return _requirement(tx, having[0], request.id)
    kinds = queries.kinds_named(tx, reports, request.id)
    id = lookup.only(list(kinds), request.id, "message, decision, run, task or report", "the log")
    story = Story(kinds[id], id, [], [])
    if story.kind == "report":
        story.report = queries.report(reports, id)
    elif story.kind == "run":
        run = run_queries.run_record(tx, id)
        story.run = msgspec.to_builtins(run, order="sorted")
        done = read(tx, reports, ReadLog(after=run.seq, run=id, last=_EVENTS)).events
        about = queries.events_about(tx, "run", id, _EVENTS)
        both = {(event.at, event.store, event.seq): event for event in (*done, *about)}
        story.events = [both[key] for key in sorted(both)]
    else:
        story.events = queries.events_about(tx, story.kind, id, _EVENTS)
        if story.kind == "message":
            story.message = messages.find(tx, None, id)
            story.mail = messages.thread(tx, None, ReadThread(id)).messages
        else:
            story.decision, story.mail = decision_queries.get(tx, id), _mail(tx, "decision", id)
    return story


def _tasks_called(tx: Ledger, request: Show) -> list[tuple[str, str]]:
    """A short number is taken for a task before it is taken for the start of an id."""
    name = request.id.strip().removeprefix("#")
    if "/" not in name and not (name.isdigit() and len(name) < 8):
        return []
    return queries.tasks_named(tx, name, request.business)


def _task(tx: Ledger, business: str, ref: str) -> Story:
    events = [e for e in queries.events_about(tx, "task", ref, _EVENTS) if e.business == business]
    letters = [message for message in _mail(tx, "task_ref", ref) if message.business == business]
    story = Story("task", ref, events, letters)
    if card := task_queries.latest(tx, business, ref):
        story.task = queue.view(tx, business, card, evidence=True)
        story.task.comments = lookup.page(task_queries.comments(tx, business, ref))[0]
    return story


def _requirement(tx: Ledger, business: str, ref: str) -> Story:
    found = requirements.in_full(tx, business, ref)
    about = queries.events_about(tx, "requirement", found.ref, _EVENTS)
    events = [event for event in about if event.business == business]
    return Story("requirement", found.ref, events, [], requirement=found)


def _mail(tx: Ledger, link: Literal["decision", "task_ref"], id: str) -> list[Message]:
    return lookup.page(mail_queries.about(tx, link, id))[0]


def measure(tx: Ledger, _: Human, request: Measure) -> Measures:
    scope = {"business": request.business, "since": lookup.moment(request.since, "since") or ""}
    total, by_day = HumanInput(), defaultdict[str, HumanInput](HumanInput)
    for day, kind, count in queries.human_input(tx, scope):
        setattr(by_day[day], kind, count)
        setattr(total, kind, getattr(total, kind) + count)

    settled = queries.settled_by(tx, scope)
    role, arbiter, human = (settled.get(who, 0) for who in ("role", "arbiter", "human"))
    alone = (role + arbiter) / (role + arbiter + human) if settled else None
    return Measures(
        total,
        dict(by_day),
        Settled(role, arbiter, human, alone),
        queries.spread(tx, "human answers", scope),
        queries.spread(tx, "arbiter answers", scope),
        queries.spread(tx, "deliveries", scope),
        dict.fromkeys(("credential", "verb", "hook"), 0) | queries.refusals_by_layer(tx, scope),
        queries.spread(tx, "rounds", scope),
    )
