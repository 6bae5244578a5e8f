"""The handlers that file reports and read the record."""

from collections.abc import AsyncGenerator
from functools import partial

import msgspec
import trio

from mosaic_broker.daemon.dispatch import Handler, Handlers
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.host import git
from mosaic_broker.host.waiting import first_of
from mosaic_broker.rules import lookup
from mosaic_broker.rules.record import measures, reports, stories, timeline
from mosaic_schema.agent import Agent
from mosaic_schema.finding import Show, Story
from mosaic_schema.measures import Measure, Measures
from mosaic_schema.methods import Method
from mosaic_schema.operator import Operator
from mosaic_schema.reports import Receipt, Replay, Replayed, Report
from mosaic_schema.timeline import Events, ReadLog
from mosaic_schema.wire import Reply

#: A stream sends no more often than this, so that a busy bus gives it full pages.
_STREAM_SECONDS = 0.05
_REPORTS = (Agent.propose_policy_change, Agent.report_audit_finding, Agent.report_uncertainty)


def reporter(method: Method[..., Receipt]) -> Handler:
    async def handle(session: Session, report: Report) -> Receipt:
        broker = session.broker
        caller = session.holder(broker.read())
        reports.source_for(caller.seat.grant, report)
        revision = caller.run.source_revision or await git.head(caller.run.cwd)
        tool = method.tool or ""
        return await broker.reports.submit(
            lambda tx: reports.file(
                tx, session.holder(broker.read()), report, tool, session.call_id, revision
            )
        )

    return handle


async def replay(session: Session, request: Replay) -> Replayed:
    return await session.broker.read_long(
        lambda _, reports: Replayed(*lookup.page(reports.replay(request.after or 0), request.limit))
    )


async def read_log(session: Session, request: ReadLog) -> Events:
    return await session.broker.read_long(partial(timeline.read, request=request))


async def show(session: Session, request: Show) -> Story:
    return await session.broker.read_long(partial(stories.tell, request=request))


async def measure(session: Session, request: Measure) -> Measures:
    return await session.broker.read_long(lambda tx, _: measures.measure(tx, request))


async def follow(session: Session, request: ReadLog) -> AsyncGenerator[Reply, None]:
    broker, first = session.broker, True
    while True:
        changes = broker.bus.next_commit(), broker.reports.next_commit()
        page = await read_log(session, request)
        if page.events or first:
            yield page
        cursor = {"after": page.after, "after_report": page.after_report, "last": None}
        request, first = msgspec.structs.replace(request, **cursor), False
        if not page.more:
            await first_of(*changes)
            await trio.sleep(_STREAM_SECONDS)


HANDLERS: Handlers = {
    **{method: reporter(method) for method in _REPORTS},
    Operator.reports: replay,
    Operator.log: read_log,
    Operator.follow: follow,
    Operator.show: show,
    Operator.measure: measure,
}
