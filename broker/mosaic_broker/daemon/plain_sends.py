"""The short way for the commonest call: one small, valid send to one recipient.

Its caller is admitted as in `dispatch`, and whatever it does not recognise is left to that.
"""

from collections.abc import Callable

import msgspec

from mosaic_broker.daemon.dispatch import LIGHT_BYTES
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules import actions
from mosaic_broker.rules.runs.lifecycle import require_holder
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.agent import Agent
from mosaic_schema.mail import Send, Sent
from mosaic_schema.wire import CALL_ID, EVERYONE, Id, Request

_SEND = Agent.send


class _Call(Request):
    method: str
    parameters: Send
    call_id: Id | None = msgspec.field(name=CALL_ID, default=None)


_decode = msgspec.json.Decoder(_Call).decode


def work_for(session: Session, data: bytes) -> Callable[[Ledger], Sent] | None:
    """The caller is stamped now, so the work must run before any other task does."""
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
        return actions.send_mail(tx, sender, request)

    # Only the search for a prefix of an id can take longer than a run is allowed for free.
    searches = request.in_reply_to or request.corrects or request.decision
    return session.timed(work) if searches else work
