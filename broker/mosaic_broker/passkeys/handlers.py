"""The handlers for passkeys, and for the calls that they sign."""

from typing import Any

import msgspec

from mosaic_broker.passkeys import keys, signatures
from mosaic_broker.server import events
from mosaic_broker.server.features import Handlers, OperatorRule, for_operator
from mosaic_broker.server.queries import is_spent
from mosaic_broker.server.sessions import Session
from mosaic_schema.decoding import decode_request
from mosaic_schema.methods import Method
from mosaic_schema.operator import Operator
from mosaic_schema.passkeys import Signed
from mosaic_schema.wire import Done


def around(others: Handlers) -> Handlers:
    """A signed call goes to the handler that it would have unsigned."""

    async def signed(session: Session, request: Signed) -> Done:
        statement, signature = signatures.check(session.broker.read(), request)
        method = signatures.SIGNABLE[statement.method]
        inner = decode_request(method.request, msgspec.json.encode(statement.parameters))
        handle: Any = handlers[method]
        session.signature = signature
        try:
            await handle(session, inner)
        finally:
            session.signature = None
        # A call that changed nothing has stored no signature, and could be made again later.
        if not is_spent(session.broker.read(), signature.nonce):
            await session.broker.bus.submit(lambda tx: events.keep_signature(tx, signature, None))
        return Done()

    own: dict[Method[..., Any], OperatorRule] = {
        Operator.draft: signatures.draft,
        Operator.find_signed: signatures.outcome,
        Operator.list_passkeys: keys.listing,
        Operator.invite: keys.invite,
        Operator.check_invitation: keys.check_invitation,
        Operator.enrol: keys.enrol,
        Operator.remove_passkey: keys.remove,
        Operator.relax: keys.relax,
    }
    handlers: Handlers = {**others, **for_operator(own), Operator.signed: signed}
    return handlers
