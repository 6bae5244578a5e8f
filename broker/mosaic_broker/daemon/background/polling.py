"""Polls each project's outside tracker for what a person has changed there."""

import logging

import trio

from mosaic_broker.config import variables
from mosaic_broker.daemon.background.boards import Board
from mosaic_broker.daemon.broker import CONFIGURATION, Broker
from mosaic_broker.storage.writer import as_refusal
from mosaic_schema.inert import one_line

log = logging.getLogger(__name__)


async def watch_trackers(broker: Broker) -> None:
    while True:
        reloaded = broker.bus.next_commit(CONFIGURATION)
        async with trio.open_nursery() as nursery:
            for business in broker.config.businesses.values():
                for project in business.projects.values():
                    if not (board := Board(broker, business, project)).is_local:
                        nursery.start_soon(_watch, board)
            await reloaded.wait()
            nursery.cancel_scope.cancel()


async def _watch(board: Board) -> None:
    interval = variables.seconds(board.project.settings.poll_interval)
    problem = None
    while True:
        try:
            await board.poll()
            problem = None
        except Exception as error:  # Whatever a tracker answers, mail goes on.
            refusal = as_refusal(error)
            if problem != refusal.name:
                log.warning("tracker of %s: %s", board.project.id, one_line(refusal.message))
            problem = refusal.name
        await trio.sleep(interval)
