"""Handlers for the methods that are one rule. A method's declaration says how its rule is run."""

from collections.abc import Callable
from typing import Any

from mosaic_broker.daemon.dispatch import Handler, Handlers
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules.callers import Holder, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.methods import Method
from mosaic_schema.wire import Reply

AgentRule = Callable[[Ledger, Holder, Any], Reply]
OperatorRule = Callable[[Ledger, Human, Any], Reply]


def for_agents(rules: dict[Method[..., Any], AgentRule]) -> Handlers:
    def stamp(method: Method[..., Any]) -> Callable[[Session, Ledger], Holder]:
        return Session.holder if method.who == "holder" else lambda session, _: session.stamp()

    return {method: _handler(method, stamp(method), rule) for method, rule in rules.items()}


def for_operator(rules: dict[Method[..., Any], OperatorRule]) -> Handlers:
    return {
        method: _handler(method, lambda session, _: session.human(), rule)
        for method, rule in rules.items()
    }


def _handler(
    method: Method[..., Any],
    stamp: Callable[[Session, Ledger], Any],
    rule: AgentRule | OperatorRule,
) -> Handler:
    async def handle(session: Session, request: Any) -> Reply:
        @session.timed
        def work(tx: Ledger) -> Reply:
            return rule(tx, stamp(session, tx), request)

        if method.effect == "read":
            return work(session.broker.read())
        return await session.broker.bus.submit(work)

    return handle
