"""The handlers for mail."""

from functools import partial
from typing import TypeVar

import trio

from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.handlers.plain import for_agents, for_operator
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules import actions
from mosaic_broker.rules.mail import delivery, messages
from mosaic_schema.agent import Agent
from mosaic_schema.errors import DiskFull
from mosaic_schema.mail import Ack, Fetch, Messages, Send, Sent
from mosaic_schema.operator import Operator
from mosaic_schema.wire import EVERYONE, Done

T = TypeVar("T")

#: A call that writes a row for each message writes this many in one transaction.
_AT_A_TIME = 40


async def send(session: Session, request: Send) -> Sent:
    if request.to == EVERYONE:
        sender = session.stamp(run := session.live_run())
        more = messages.size_of_copies(sender, request) - len(request.body.encode())
        run.allowance.charge_bytes(sender.seat.settings, more)
        run.allowance.charge_time(0, more)  # The copies are synced too, and no frame shows them.
    return await session.write(partial(actions.send_mail, request=request))


async def inbox(session: Session, request: Fetch) -> Messages:
    run, fetch = (
        session.live_run().record,
        partial(messages.fetch, request=request, marked=_AT_A_TIME),
    )
    try:
        if request.wait_seconds:
            found = await session.wait(
                delivery.mailbox(run.business, run.role), request.wait_seconds, fetch
            )
        else:
            found = await session.write(fetch)
        for batch in _batches(found.messages[_AT_A_TIME:] if found else []):
            await session.write(partial(messages.mark_fetched, found=batch))
            await trio.lowlevel.checkpoint()
        return found or Messages([])
    except DiskFull:  # The delivery cannot be recorded, and the mail can still be read.
        tx = session.broker.read()
        return messages.peek(tx, session.holder(tx), request.after or 0, request.limit)


async def ack(session: Session, request: Ack) -> Done:
    """A wrong id refuses them all, so a long list is checked before any of it is written."""
    batches = _batches(request.ids) or [[]]
    for batch in batches[1:]:
        check = partial(messages.own, reader=session.holder(session.broker.read()), ids=batch)
        session.timed(check)(session.broker.read())
        await trio.lowlevel.checkpoint()
    for number, batch in enumerate(batches):
        if number:
            await trio.lowlevel.checkpoint()
        await session.write(partial(messages.ack, request=Ack(batch)))
    return Done()


def _batches(items: list[T]) -> list[list[T]]:
    return [items[at : at + _AT_A_TIME] for at in range(0, len(items), _AT_A_TIME)]


HANDLERS: Handlers = {
    Agent.inbox: inbox,
    Agent.send: send,
    Agent.ack: ack,
    **for_agents({Agent.thread: messages.thread}),
    **for_operator(
        {
            Operator.send: messages.instruct,
            Operator.inbox: messages.look,
            Operator.ack: messages.ack_as_human,
            Operator.thread: lambda tx, _, request: messages.thread(tx, None, request),
        }
    ),
}
