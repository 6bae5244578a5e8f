"""Takes each unacknowledged message along a route until it arrives. The log is the only queue."""

import logging
from collections import Counter
from functools import partial

import trio

from mosaic_broker.notifications.routes import Route
from mosaic_broker.rules.mail import delivery
from mosaic_broker.rules.mail import queries as mail_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Writer
from mosaic_schema.errors import Refusal

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 900.0
#: A message that has failed this often lets the next ones try.
_TURNS = 5
_IN_HAND = 50


async def carry(bus: Writer[Ledger], route: Route) -> None:
    """Runs until cancelled. A message whose arrival was not yet recorded then is sent again."""
    tx, after, pause = bus.store, 0, FIRST_PAUSE
    way: dict[str, str | int | None] = {
        "transport": route.transport,
        "address": route.address,
        "holder_run": route.holder_run,
    }
    failures: Counter[int] = Counter()
    in_hand: list[int] = []
    while True:
        arrived = bus.next_commit(delivery.mailbox(route.business, route.role))
        fresh = [
            m.seq
            for m in mail_queries.unread(
                tx, route.business, route.role, after, _IN_HAND - len(in_hand)
            )
        ]
        after = max(fresh, default=after)
        in_hand = [
            seq for seq in in_hand + fresh if not mail_queries.needs_no_delivery(tx, seq, way)
        ]
        await trio.lowlevel.checkpoint()
        if not in_hand:
            if not fresh:
                await arrived.wait()
            continue

        seq = min(in_hand, key=lambda each: failures[each] // _TURNS)
        message = mail_queries.at(tx, seq)
        problem = await route.attempt(tx, message)
        op = "failed" if problem else "delivered"
        try:
            await bus.submit(
                partial(_record, row=way | {"message": seq, "op": op, "detail": problem})
            )
        except Refusal as refusal:
            problem = refusal.name
        if problem:
            log.warning("%s for %s failed: %s", route.transport, route.role, problem)
            failures[seq] += 1
            await trio.sleep(pause)
        else:
            del failures[seq]
        pause = min(pause * 2, LONGEST_PAUSE) if problem else FIRST_PAUSE


def _record(tx: Ledger, row: dict[str, str | int | None]) -> None:
    tx.append("deliveries", **row)
