"""How a feature plugs into the server.

Each feature's `handlers.py` ends with a `Feature`: the handler of each of its methods, the tasks
that it keeps running, and the performer of each kind of effect that it stores. Most methods are
one rule, and `for_agents` and `for_operator` make their handlers. The method's declaration says
whether that rule reads or writes.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

import trio

from mosaic_broker.config.model import Business, Config, Project
from mosaic_broker.host.waiting import first_of
from mosaic_broker.server.broker import CONFIGURATION, Broker
from mosaic_broker.server.callers import Holder, Human
from mosaic_broker.server.effect_runner import Performer
from mosaic_broker.server.effects import Effect
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import Refusal
from mosaic_schema.methods import Method
from mosaic_schema.wire import Reply

Handler = Callable[[Session, Any], Awaitable[Reply] | AsyncGenerator[Reply, None]]
Handlers = dict[Method[..., Any], Handler]
AgentRule = Callable[[Ledger, Holder, Any], Reply]
OperatorRule = Callable[[Ledger, Human, Any], Reply]
#: It returns the seconds until it is to run again, if time alone calls for that.
TimedRule = Callable[[Ledger, Config], float | None]
Background = Callable[[Broker], Awaitable[None]]

_BETWEEN_SECONDS, _RETRY_SECONDS = 0.2, 5.0
#: trio's clock stands still while the machine is suspended, and a deadline's does not.
_LONGEST_SLEEP = 60.0


class Feature(NamedTuple):
    handlers: Handlers
    background: Sequence[Background] = ()
    performers: Mapping[type[Effect], Callable[[Broker], Performer]] = {}


def for_agents(rules: dict[Method[..., Any], AgentRule]) -> Handlers:
    return {method: _handler(method, rule) for method, rule in rules.items()}


def for_operator(rules: dict[Method[..., Any], OperatorRule]) -> Handlers:
    return {method: _handler(method, rule) for method, rule in rules.items()}


def on_a_snapshot(rule: OperatorRule) -> Handler:
    """For a read of the operator's that may take long."""

    async def handle(session: Session, request: Any) -> Reply:
        human = session.human()
        return await session.broker.read_long(lambda tx, _: rule(tx, human, request))

    return handle


def repeating(rule: TimedRule, *topics: str) -> Background:
    """Runs a rule whenever one of the topics is touched, and when its own time has come."""

    async def repeat(broker: Broker) -> None:
        while True:
            changes = [broker.bus.next_commit(topic) for topic in topics]
            try:
                wait = await broker.bus.submit(lambda tx: rule(tx, broker.config))
            except Refusal:
                wait = _RETRY_SECONDS
            await first_of(*changes, seconds=wait and min(wait + 0.001, _LONGEST_SLEEP))
            await trio.sleep(_BETWEEN_SECONDS)

    return repeat


def for_each_project(
    task: Callable[[Broker, Config, Business, Project], Awaitable[None]],
) -> Background:
    """Each has a task of its own, so that a slow one holds up no other. A reload starts new ones,
    and the old are to end by themselves once their `Config` is no longer the broker's."""

    async def start(broker: Broker) -> None:
        config = None
        while True:
            reloaded = broker.bus.next_commit(CONFIGURATION)
            if config is not broker.config:
                config = broker.config
                for business in config.businesses.values():
                    for project in business.projects.values():
                        broker.spawn(task, broker, config, business, project, again=True)
            await reloaded.wait()

    return start


def _handler(method: Method[..., Any], rule: Callable[[Ledger, Any, Any], Reply]) -> Handler:
    async def handle(session: Session, request: Any) -> Reply:
        @session.timed
        def work(tx: Ledger) -> Reply:
            if method.who == "operator":
                return rule(tx, session.human(), request)
            if method.who == "holder":
                return rule(tx, session.holder(tx), request)
            return rule(tx, session.stamp(), request)

        if method.effect == "read":
            return work(session.broker.read())
        return await session.broker.bus.submit(work)

    return handle
