"""The short way for the commonest call: one small, valid send to one recipient.

It makes the checks that `dispatch` would. Whatever it does not recognise is left to `dispatch`.
"""

from collections.abc import Callable
from typing import Literal

import msgspec

from mosaic_broker.daemon.dispatch import LIGHT_BYTES
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules import actions
from mosaic_broker.rules.runs.lifecycle import require_holder
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.mail import Send, Sent
from mosaic_schema.wire import CALL_ID, EVERYONE, Id, Request


class _Call(Request):
    method: Literal["io.mosaicbus.Agent.Send"]
    parameters: Send
    call_id: Id | None = msgspec.field(name=CALL_ID, default=None)


_decode = msgspec.json.Decoder(_Call).decode


def work_for(session: Session, data: bytes) -> Callable[[Ledger], Sent] | None:
    """The caller is stamped now, so the work must run before any other task does."""
    if len(data) > LIGHT_BYTES or data[-1:] != b"\0":
        return None
    try:
        request = _decode(data[:-1]).parameters
    except (msgspec.DecodeError, UnicodeError):  # Several calls, too.
        return None
    if request.to == EVERYONE or session.is_over_its_share():
        return None
    sender = session.stamp(run := session.live_run())
    run.allowance.charge_write(sender.seat.settings, len(data))
    run.activity.saw("working")

    def work(tx: Ledger) -> Sent:
        require_holder(tx, sender)
        return actions.send_mail(tx, sender, request)

    # Only the search for a prefix of an id can take longer than a run is allowed for free.
    searches = request.in_reply_to or request.corrects or request.decision
    return session.timed(work) if searches else work
