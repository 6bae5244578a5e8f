"""The handlers for passkeys, and for the calls that they sign."""

from typing import Any

import msgspec

from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.handlers.plain import OperatorRule, for_operator
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules.signatures import keys, statements
from mosaic_schema.decoding import decode_request
from mosaic_schema.methods import Method
from mosaic_schema.operator import Operator
from mosaic_schema.passkeys import Signed
from mosaic_schema.wire import Done


def around(others: Handlers) -> Handlers:
    """A signed call goes to the handler that it would have unsigned."""

    async def signed(session: Session, request: Signed) -> Done:
        statement, signature = statements.check(session.broker.read(), request)
        method = statements.SIGNABLE[statement.method]
        inner = decode_request(method.request, msgspec.json.encode(statement.parameters))
        handle: Any = handlers[method]
        session.signature = signature
        try:
            await handle(session, inner)
        finally:
            session.signature = None
        return Done()

    own: dict[Method[..., Any], OperatorRule] = {
        Operator.draft: statements.draft,
        Operator.list_passkeys: keys.listing,
        Operator.invite: keys.invite,
        Operator.enrol: keys.enrol,
        Operator.remove_passkey: keys.remove,
        Operator.relax: keys.relax,
    }
    handlers: Handlers = {**others, **for_operator(own), Operator.signed: signed}
    return handlers
