"""Takes each unacknowledged message along a route until it arrives. The log is the only queue."""

import logging
from collections import deque

import trio

from mosaic_broker.host.waiting import first_of
from mosaic_broker.notifications.routes import Arrived, Route
from mosaic_broker.rules.mail import delivery
from mosaic_broker.rules.mail import queries as mail_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Writer
from mosaic_schema.errors import Refusal

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 900.0
_PAGE = 50


async def carry(bus: Writer[Ledger], route: Route) -> None:
    """Runs until cancelled. A message whose arrival was not yet recorded then is sent again.

    New mail is tried at once. What has failed takes turns, with growing pauses, so a message that
    can never arrive holds up no other.
    """
    tx, after, pause, retry_at = bus.store, 0, FIRST_PAUSE, 0.0
    fresh, failed = deque[int](), deque[int]()
    while True:
        await trio.lowlevel.checkpoint()
        arrived = bus.next_commit(delivery.mailbox(route.business, route.role))
        if not fresh:
            fresh += (
                m.seq for m in mail_queries.unread(tx, route.business, route.role, after, _PAGE)
            )
            after = max(fresh, default=after)
        wait = retry_at - trio.current_time() if failed else None
        if not fresh and (wait is None or wait > 0):
            await first_of(arrived, seconds=wait)
            continue
        seq = (fresh or failed).popleft()
        if mail_queries.needs_no_delivery(tx, seq, route.way):
            continue
        if await _deliver(bus, route, seq):
            pause, retry_at = FIRST_PAUSE, 0.0  # The route works, so the others may try now.
        else:
            failed.append(seq)
            retry_at, pause = trio.current_time() + pause, min(pause * 2, LONGEST_PAUSE)


async def _deliver(bus: Writer[Ledger], route: Route, seq: int) -> bool:
    outcome = await route.attempt(bus.store, mail_queries.at(bus.store, seq))
    problem = outcome if isinstance(outcome, str) else None
    arrived = outcome if isinstance(outcome, Arrived) else None

    def record(tx: Ledger) -> None:
        op, detail = "failed" if problem else "delivered", arrived.detail if arrived else problem
        tx.append("deliveries", message=seq, op=op, detail=detail, **route.way)
        if arrived:
            arrived.settle(tx)

    try:
        await bus.submit(record)
    except Refusal as refusal:
        problem = refusal.name
    if problem:
        log.warning("%s for %s failed: %s", route.transport, route.role, problem)
    return not problem
