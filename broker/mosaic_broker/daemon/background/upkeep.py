"""Runs the rules that time alone sets off. Each sleeps until there is something to do."""

from collections.abc import Callable
from functools import partial

import trio

from mosaic_broker.config.model import Config
from mosaic_broker.daemon.broker import CONFIGURATION, Broker
from mosaic_broker.host.waiting import first_of
from mosaic_broker.rules.decisions import answering, routing
from mosaic_broker.rules.record import refusals
from mosaic_broker.rules.reservations import reserving
from mosaic_broker.rules.runs import claims, crashes, outside, retries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import Refusal

_BETWEEN_SECONDS = 0.2
_RETRY_SECONDS = 5.0
#: trio's clock stands still while the machine is suspended, and a deadline's does not.
LONGEST_SLEEP = 60.0


#: It returns the seconds until it is to run again, if time alone calls for that.
Rule = Callable[[Ledger, Config], float | None]
#: Each with the topics that set it off.
_RULES: dict[Rule, tuple[str, ...]] = {
    answering.expire: (routing.DECISIONS,),
    answering.alert_if_stuck: (routing.DECISIONS, claims.CLAIMS, CONFIGURATION),
    crashes.restart_due: (claims.CLAIMS, CONFIGURATION),
    outside.give_again: (retries.FAILURES,),
    reserving.tell_freed: (reserving.RESERVATIONS, claims.CLAIMS),
}


async def keep_rules(broker: Broker) -> None:
    for rule in _RULES:
        broker.spawn(_repeat, broker, rule, again=True)


async def _repeat(broker: Broker, rule: Rule) -> None:
    while True:
        changes = [broker.bus.next_commit(topic) for topic in _RULES[rule]]
        try:
            wait = await broker.bus.submit(lambda tx: rule(tx, broker.config))
        except Refusal:
            wait = _RETRY_SECONDS
        await first_of(*changes, seconds=wait and min(wait + 0.001, LONGEST_SLEEP))
        await trio.sleep(_BETWEEN_SECONDS)


async def count_refusals(broker: Broker) -> None:
    while True:
        await trio.sleep(refusals.WINDOW_SECONDS)
        await flush_refusals(broker)


async def flush_refusals(broker: Broker) -> None:
    if counts := broker.refusals.drain():
        await broker.note(partial(refusals.record, counts=counts))
