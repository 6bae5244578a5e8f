"""The one view over everything that happened."""

from typing import Annotated, Any

from msgspec import Meta

from mosaic_schema.wire import Id, Limit, Reply, Scoped, Seq


class Event(Reply):
    """Something that happened. `seq` counts within `store`, which is `bus` or `reports`."""

    store: str
    seq: int
    at: str
    business: str | None
    kind: str
    actor_role: str | None
    actor_run: str | None
    subject: str | None
    body: dict[str, Any]


class ReadLog(Scoped):
    after: Annotated[Seq, Meta(description="Continue after this row of the bus.")] | None = None
    after_report: Annotated[Seq, Meta(description="And after this report.")] | None = None
    last: Annotated[Limit, Meta(description="Start this many from the end instead.")] | None = None
    kinds: Annotated[list[Id], Meta(description="Kinds, or their first parts.")] | None = None
    role: Id | None = None
    run: Id | None = None
    subject: Id | None = None
    since: Id | None = None
    until: Id | None = None
    whole: Annotated[bool, Meta(description="Whole texts in place of excerpts.")] | None = None
    before: Annotated[Seq, Meta(description="Only rows of the bus before this.")] | None = None
    before_report: Annotated[Seq, Meta(description="And only reports before this.")] | None = None


class Events(Reply):
    events: list[Event]
    after: int
    after_report: int
    more: bool = False
    end: Annotated[int, Meta(description="What the two cursors add up to at the end.")] = 0
