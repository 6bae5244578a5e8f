"""The handlers for checkpoints, backups and adopted reports."""

import os
from collections.abc import AsyncGenerator, Iterable
from pathlib import Path

import trio

from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.host.waiting import first_of
from mosaic_broker.rules.record import reports
from mosaic_broker.storage import backup
from mosaic_broker.storage.chain import Checkpoint
from mosaic_broker.storage.writer import as_refusal
from mosaic_schema.errors import Refusal
from mosaic_schema.evidence import Adopted, Backup, Checkpointed, Copied
from mosaic_schema.operator import Operator
from mosaic_schema.wire import Nothing, Reply

_PROGRESS_SECONDS = 0.2


async def checkpoint(session: Session, _: Nothing) -> Checkpointed:
    stores = session.broker.stores
    return Checkpointed(str(Checkpoint(stores.ledger.head, stores.reports.head)))


async def back_up(session: Session, request: Backup) -> AsyncGenerator[Reply, None]:
    """The copy belongs to the daemon, and is finished also if its caller hangs up."""
    broker, directory = session.broker, Path(request.directory)
    files, over = (
        backup.pairs(broker.stores.bus_path, broker.stores.reports_path, directory),
        trio.Event(),
    )
    refusals: list[Refusal] = []

    async def copy() -> None:
        try:
            await trio.to_thread.run_sync(backup.copy, files, directory)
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


HANDLERS: Handlers = {
    Operator.adopt_reports: adopt_reports,
    Operator.checkpoint: checkpoint,
    Operator.backup: back_up,
}
