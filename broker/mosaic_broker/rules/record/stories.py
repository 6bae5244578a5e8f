"""The whole story of one message, decision, run, task or report."""

from typing import Literal

import msgspec

from mosaic_broker.rules import lookup
from mosaic_broker.rules.decisions import queries as decision_queries
from mosaic_broker.rules.mail import messages
from mosaic_broker.rules.mail import queries as mail_queries
from mosaic_broker.rules.record import queries, timeline
from mosaic_broker.rules.runs import queries as run_queries
from mosaic_broker.rules.tasks import queries as task_queries
from mosaic_broker.rules.tasks import queue
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.reports import ReportStore
from mosaic_schema.finding import Show, Story
from mosaic_schema.mail import Message, ReadThread
from mosaic_schema.timeline import ReadLog

_EVENTS = 500


def tell(tx: Ledger, reports: ReportStore, request: Show) -> Story:
    if tasks := _tasks_called(tx, request):
        lookup.only([f"{ref} of {business}" for business, ref in tasks], request.id, "task", "")
        return _task(tx, *tasks[0])
    kinds = queries.kinds_named(tx, reports, request.id)
    id = lookup.only(list(kinds), request.id, "message, decision, run, task or report", "the log")
    story = Story(kinds[id], id, [], [])
    if story.kind == "report":
        story.report = queries.report(reports, id)
    elif story.kind == "run":
        run = run_queries.run_record(tx, id)
        story.run = msgspec.to_builtins(run, order="sorted")
        done = timeline.read(tx, reports, ReadLog(after=run.seq, run=id, last=_EVENTS)).events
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
        story.task = queue.view(tx, business, card)
        story.task.comments = lookup.page(task_queries.comments(tx, business, ref))[0]
    return story


def _mail(tx: Ledger, link: Literal["decision", "task_ref"], id: str) -> list[Message]:
    return lookup.page(mail_queries.about(tx, link, id))[0]
