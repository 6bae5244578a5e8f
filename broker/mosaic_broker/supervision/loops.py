"""The same tool call with the same result, over and over: a warning, and then a pause."""

from collections import deque

from mosaic_broker.mail import delivery
from mosaic_broker.runs import control
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Holder
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.wire import BUS, HUMAN

_WARNING, _PAUSE = 4, 8
#: A loop may also go round this many different calls.
_LONGEST_ROUND = 3


def count(calls: deque[str], call: str) -> int | None:
    """Notes the call. Returns how often it has come round, if that now calls for a response."""
    calls.append(call)
    latest = list(reversed(calls))
    for size in range(1, _LONGEST_ROUND + 1):
        breaks = (at for at, each in enumerate(latest) if each != latest[at % size])
        length = next(breaks, len(latest))
        if length == _PAUSE * size:
            calls.clear()
            return _PAUSE
        if length >= _WARNING * size:
            return _WARNING if length == _WARNING * size else None
    return None


def respond(tx: Ledger, caller: Holder, times: int) -> None:
    bus, role = Actor(caller.business, BUS), caller.role
    events.record(tx, bus, "loop.seen", caller.run.id, role=role, times=times)
    seen = f"made the same call {times} times, with the same result"
    if times == _WARNING:
        body = f"You have {seen}. Try something else, or say what blocks you and end your turn."
        delivery.notify(tx, bus, role, "BLOCKED", body, news=True)
    elif caller.seat.settings.restart:
        control.set_paused(tx, bus, caller.run, paused=True)
        way = f"`busctl logs {role}` shows it. Write to it, then run `busctl resume {role}`."
        delivery.notify(tx, bus, HUMAN, "BLOCKED", f"{role} has {seen}, so it is paused. {way}")
    else:
        body = f"{role} has {seen}. `busctl pause {role}` stops that."
        delivery.alert(tx, caller.business, f"loop/{caller.run.id}/{tx.now[:13]}", body)
