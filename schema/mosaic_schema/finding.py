"""Searching the record, and the whole story of one thing in it."""

from typing import Annotated, Any

from msgspec import Meta

from mosaic_schema.decisions import Decision
from mosaic_schema.mail import Message
from mosaic_schema.reports import Filed
from mosaic_schema.requirements import Requirement
from mosaic_schema.tasks import Task
from mosaic_schema.timeline import Event
from mosaic_schema.wire import Id, Limit, Line, Reply, Request, Scoped, Seq


class Search(Request):
    words: Annotated[Line, Meta(description="All must occur. End a word with * for a prefix.")]
    limit: Limit | None = None
    skip: Seq | None = None


class Hit(Reply):
    """A message, decision, requirement, task or report in which the words occur."""

    kind: str
    id: str
    at: str
    role: str | None
    excerpt: str


class Hits(Reply):
    hits: list[Hit]
    more: bool = False


class Show(Scoped):
    id: Id


class Story(Reply):
    """`kind` names the one field that holds the thing itself. `events` are the latest 500."""

    kind: str
    id: str
    events: list[Event]
    mail: list[Message]
    message: Message | None = None
    decision: Decision | None = None
    run: dict[str, Any] | None = None
    task: Task | None = None
    report: Filed | None = None
    requirement: Requirement | None = None
