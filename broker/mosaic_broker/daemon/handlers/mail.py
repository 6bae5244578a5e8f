"""The handlers for mail."""

from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.handlers.plain import for_agents, for_operator
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules import actions
from mosaic_broker.rules.callers import Holder
from mosaic_broker.rules.mail import delivery, messages
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.agent import Agent
from mosaic_schema.errors import DiskFull
from mosaic_schema.mail import Fetch, Messages
from mosaic_schema.operator import Operator


async def inbox(session: Session, request: Fetch) -> Messages:
    def fetch(tx: Ledger, caller: Holder) -> Messages | None:
        return messages.fetch(tx, caller, request)

    run = session.live_run().record
    try:
        if not request.wait_seconds:
            return await session.write(fetch) or Messages([])
        topic = delivery.mailbox(run.business, run.role)
        return await session.wait(topic, request.wait_seconds, fetch) or Messages([])
    except DiskFull:  # The delivery cannot be recorded, and the mail can still be read.
        tx = session.broker.read()
        return messages.peek(tx, session.holder(tx), request.after or 0, request.limit)


HANDLERS: Handlers = {
    Agent.inbox: inbox,
    **for_agents(
        {Agent.send: actions.send_mail, Agent.ack: messages.ack, Agent.thread: messages.thread}
    ),
    **for_operator(
        {
            Operator.send: messages.instruct,
            Operator.inbox: messages.look,
            Operator.ack: messages.ack_as_human,
            Operator.thread: lambda tx, _, request: messages.thread(tx, None, request),
        }
    ),
}
