"""The handlers for mail, and the fast path for a small send."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec
import trio

from mosaic_broker.mail import delivery, messages
from mosaic_broker.server.callers import Holder, require_holder
from mosaic_broker.server.dispatch import LIGHT_BYTES
from mosaic_broker.server.features import Feature, for_agents, for_operator
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.agent import Agent
from mosaic_schema.errors import DiskFull
from mosaic_schema.mail import Ack, Fetch, Messages, Send, Sent
from mosaic_schema.operator import Operator
from mosaic_schema.wire import CALL_ID, EVERYONE, Done, Id, Request

T = TypeVar("T")
#: Finds and spends the right to send, for a role that needs an approval. Or it raises.
Authorise = Callable[[Ledger, Holder, Send], object]

#: A call that writes a row for each message writes this many in one transaction.
_AT_A_TIME = 40

_SEND = Agent.send


async def send(authorise: Authorise, session: Session, request: Send) -> Sent:
    if request.to == EVERYONE:
        run = session.live_run()
        sender = session.stamp(run)
        more = messages.size_of_copies(sender, request) - len(request.body.encode())
        run.allowance.charge_bytes(sender.seat.settings, more)
        run.allowance.charge_time(0, more)  # The copies are synced too, and no frame shows them.
    return await session.write(lambda tx, caller: _send(authorise, tx, caller, request))


def _send(authorise: Authorise, tx: Ledger, caller: Holder, request: Send) -> Sent:
    # Within the role, the message's own row is the record that the action was allowed.
    if caller.seat.class_of("message.send") == "within-role":
        return messages.send(tx, caller, request)
    return messages.send(tx, caller, request, partial(authorise, tx, caller, request))


async def inbox(session: Session, request: Fetch) -> Messages:
    run = session.live_run().record
    fetch = partial(messages.fetch, request=request, marked=_AT_A_TIME)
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
        tx = session.broker.read()
        check = partial(messages.seqs_to_ack, reader=session.holder(tx), ids=batch)
        session.timed(check)(tx)
        await trio.lowlevel.checkpoint()
    for number, batch in enumerate(batches):
        if number:
            await trio.lowlevel.checkpoint()
        await session.write(partial(messages.ack, request=Ack(batch)))
    return Done()


def _batches(items: list[T]) -> list[list[T]]:
    return [items[at : at + _AT_A_TIME] for at in range(0, len(items), _AT_A_TIME)]


class _Call(Request):
    method: str
    parameters: Send
    call_id: Id | None = msgspec.field(name=CALL_ID, default=None)


_decode = msgspec.json.Decoder(_Call).decode


def fast_send(
    authorise: Authorise, session: Session, data: bytes
) -> Callable[[Ledger], Sent] | None:
    """The short way for the commonest call: one small, valid send to one recipient.

    Whatever it does not recognise is left to `dispatch`. The caller is stamped now, so the work
    must run before any other task does.
    """
    if len(data) > LIGHT_BYTES or data[-1:] != b"\0":
        return None
    try:
        call = _decode(data[:-1])
    except (msgspec.DecodeError, UnicodeError):  # Several calls, too.
        return None
    request = call.parameters
    if call.method != _SEND.qualified or request.to == EVERYONE or session.is_over_its_share():
        return None
    sender = session.stamp(session.admit_run(_SEND, len(data)))

    def work(tx: Ledger) -> Sent:
        require_holder(tx, sender)
        return _send(authorise, tx, sender, request)

    # Only the search for a prefix of an id can take longer than a run is allowed for free.
    searches = request.in_reply_to or request.corrects or request.decision
    return session.timed(work) if searches else work


def feature(authorise: Authorise) -> Feature:
    return Feature(
        {
            Agent.inbox: inbox,
            Agent.send: partial(send, authorise),
            Agent.ack: ack,
            **for_agents({Agent.thread: messages.thread}),
            **for_operator(
                {
                    Operator.inbox: messages.look,
                    Operator.ack: messages.ack_as_human,
                    Operator.thread: messages.open_thread,
                }
            ),
        }
    )
