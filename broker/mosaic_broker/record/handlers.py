"""The handlers that file reports, read the record, and keep it safe."""

import os
from collections.abc import AsyncGenerator, Iterable
from functools import partial
from pathlib import Path

import msgspec
import trio

from mosaic_broker.host.waiting import first_of
from mosaic_broker.record import indexing, reports, timeline
from mosaic_broker.repositories import git
from mosaic_broker.server import lookup
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.features import Feature, Handler, on_a_snapshot
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage import stores
from mosaic_broker.storage.store import Checkpoint
from mosaic_broker.storage.writer import as_refusal
from mosaic_schema.agent import Agent
from mosaic_schema.errors import Refusal
from mosaic_schema.evidence import Adopted, Backup, Checkpointed, Copied
from mosaic_schema.finding import Show, Story
from mosaic_schema.methods import Method
from mosaic_schema.operator import Operator
from mosaic_schema.reports import Receipt, Replay, Replayed, Report
from mosaic_schema.timeline import Events, ReadLog
from mosaic_schema.wire import Nothing, Reply

#: A stream sends no more often than this, so that a busy bus gives it full pages.
_STREAM_SECONDS = 0.05
_REPORTS = (Agent.propose_policy_change, Agent.report_audit_finding, Agent.report_uncertainty)

#: A crash between a finding's commit and its notice leaves it among the last few reports.
_REPORTS_RECHECKED = 200
_PROGRESS_SECONDS = 0.2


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
    return await session.broker.read_long(partial(timeline.story_of, request=request))


async def follow(session: Session, request: ReadLog) -> AsyncGenerator[Reply, None]:
    broker, first = session.broker, True
    while True:
        changes = broker.bus.next_commit(), broker.reports.next_commit()
        page = await read_log(session, request)
        if page.events or first:
            yield page
        first = False
        request = msgspec.structs.replace(
            request, after=page.after, after_report=page.after_report, last=None
        )
        if not page.more:
            await first_of(*changes)
            await trio.sleep(_STREAM_SECONDS)


async def watch_findings(broker: Broker) -> None:
    store = broker.stores.reports
    after = max(store.head.seq - _REPORTS_RECHECKED, 0)
    while True:
        filed = broker.reports.next_commit()
        grave = list(filter(reports.is_grave_finding, store.replay(after)))
        after = store.head.seq
        for finding in grave:
            await broker.insist(
                partial(reports.alert_of_finding, config=broker.config, filed=finding)
            )
        await filed.wait()


async def checkpoint(session: Session, _: Nothing) -> Checkpointed:
    opened = session.broker.stores
    return Checkpointed(str(Checkpoint(opened.ledger.head, opened.reports.head)))


async def back_up(session: Session, request: Backup) -> AsyncGenerator[Reply, None]:
    """The copy belongs to the daemon, and is finished also if its caller hangs up."""
    broker, directory = session.broker, Path(request.directory)
    files = stores.backup_files(broker.stores.bus_path, broker.stores.reports_path, directory)
    over = trio.Event()
    refusals: list[Refusal] = []

    async def copy() -> None:
        try:
            await trio.to_thread.run_sync(stores.back_up, files, directory, broker.config.data_root)
        except Exception as error:
            refusals.append(as_refusal(error))
        over.set()

    broker.nursery.start_soon(copy)
    while not over.is_set():
        yield Copied(_size(files.values()), _size(files))
        await first_of(over, seconds=_PROGRESS_SECONDS)
    if refusals:
        raise refusals[0]
    yield Copied(_size(files.values()), _size(files.values()), finished=True)


def _size(files: Iterable[Path]) -> int:
    return sum(os.path.getsize(file) for file in files if os.path.exists(file))


async def adopt_reports(session: Session, _: Nothing) -> Adopted:
    broker, human = session.broker, session.human()
    foreign = await broker.read_long(lambda _, store: store.foreign_rows())
    adopted = await broker.bus.submit(lambda tx: reports.adopt(tx, human, foreign))
    await broker.reports.submit(lambda store: store.chain_up_to(max(foreign, default=0)))
    return adopted


FEATURE = Feature(
    {
        **{method: reporter(method) for method in _REPORTS},
        Operator.reports: replay,
        Operator.log: read_log,
        Operator.follow: follow,
        Operator.show: show,
        Operator.measure: on_a_snapshot(timeline.measure),
        Operator.adopt_reports: adopt_reports,
        Operator.checkpoint: checkpoint,
        Operator.backup: back_up,
        Operator.search: indexing.search_all,
        Agent.search_mail: indexing.search_mail,
    },
    [indexing.advance_pending_index, indexing.fill_search_index, watch_findings],
)
