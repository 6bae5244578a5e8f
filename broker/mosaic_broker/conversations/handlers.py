"""The calls by which a headless run's supervisor gets each turn, and ends it."""

import time
from functools import partial

import trio
from msgspec.structs import replace

from mosaic_broker.config.model import Project
from mosaic_broker.config.variables import seconds
from mosaic_broker.conversations import agenda, briefing, queries, receipts
from mosaic_broker.conversations.queries import Turn
from mosaic_broker.mail import delivery
from mosaic_broker.runs import wakes
from mosaic_broker.server.callers import Actor, Holder
from mosaic_broker.server.features import Feature
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import changes, holdings
from mosaic_broker.tasks import handlers as task_handlers
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks.cards import Card, Change
from mosaic_schema.activity import AwaitTurn, FinishTurn, NextTurn
from mosaic_schema.errors import Refusal, WrongTaskState
from mosaic_schema.hooks import Moment
from mosaic_schema.operator import Operator
from mosaic_schema.tasks import MoveTask
from mosaic_schema.wire import Done

_SUBAGENT_SECONDS = 1


async def next_turn(session: Session, request: AwaitTurn) -> NextTurn:
    broker, live = session.broker, session.live_run()
    caller = session.holder(broker.read())
    held = await broker.read_long(lambda tx, _: holdings.survey(tx, caller))
    latest = queries.latest_turn(broker.read(), live.record)
    if not latest or latest[0] == request.after:  # Otherwise the reply was lost.
        if not await _await_turn(session, request, held.topics):
            return NextTurn()
        latest = queries.latest_turn(broker.read(), live.record)
    assert latest
    id, turn = latest
    live.activity.saw("working")
    live.activity.calls.clear()
    live.activity.tool_since = None
    start = await _start_task(session, turn)
    listed = ""
    if not turn.task and not (turn.conversation and request.after):
        listed = (await broker.read_long(lambda tx, _: holdings.survey(tx, caller))).text
    return NextTurn(briefing.order(broker.read(), caller, id, turn, listed, start))


async def _await_turn(session: Session, request: AwaitTurn, owed: list[str | None]) -> bool:
    live = session.live_run()
    activity, mailbox = live.activity, delivery.mailbox(live.record.business, live.record.role)

    def begin(tx: Ledger, caller: Holder) -> Turn | None:
        if time.time() > activity.at + seconds(caller.seat.settings.stall_after):
            activity.delegating = False
        fresh = bool(request.fresh)
        return agenda.begin(tx, caller, owed, fresh=fresh, delegating=activity.delegating)

    if await session.write(begin):
        return True
    if not request.wait_seconds:
        return False
    activity.saw("idle")
    activity.in_background = False
    with trio.move_on_after(request.wait_seconds):
        while not session.hung_up:
            timeout = wakes.seconds_to_sleep(session.broker.read(), live.record)
            if activity.delegating:
                timeout = _SUBAGENT_SECONDS
            if await session.wait(mailbox, timeout, begin):
                return True
    return False


async def _start_task(session: Session, turn: Turn) -> str:
    """In the role's name, if it could do so itself. Returns what the agent is told of that."""
    tx, caller = session.broker.read(), session.stamp()
    card = task_queries.latest(tx, caller.business.id, turn.task) if turn.task else None
    if not card or card.state != "todo" or holdings.duty_of(tx, caller, card.ref) != "work":
        return ""
    if caller.seat.class_of("task.update.assigned") != "within-role":
        return "The bus has not started it, because your role needs an approval for that."

    request = MoveTask(card.ref, "in-progress")
    try:
        await task_handlers.changing(_start)(task_handlers.Caller.agent(session, request), request)
    except Refusal as refusal:
        return (
            f"The bus could not start it, and has left your workspace as it was: {refusal.message}"
        )
    return "The bus has started it for you."


def _start(tx: Ledger, by: Actor, project: Project, card: Card, request: MoveTask) -> Change:
    if card.state != "todo":
        raise WrongTaskState(f"{card.ref} has just become {card.state}.")
    return replace(changes.move(tx, by, project, card, request), for_turn=True)


async def finish_turn(session: Session, request: FinishTurn) -> Done:
    session.live_run().activity.progressed = True
    await session.write(partial(receipts.finish, last_words=request.last_words))
    return Done()


async def mail_during(session: Session, moment: Moment, began: int, turn: Turn) -> str | None:
    """For the hook. A session starts in mid-turn only after a compaction."""
    caller = session.stamp()
    if moment != "session-start":
        mail = await session.write(partial(agenda.during, began=began, turn=turn))
        return wakes.as_text(mail) if mail else None
    held = await session.read_long(holdings.survey, caller, gives=holdings.Survey)
    tx = session.broker.read()
    parts = [briefing.topic(tx, caller, turn), held.text]
    if mail := agenda.unacknowledged(tx, caller):
        parts.append(wakes.as_text(mail))
    return "\n\n".join(parts)


FEATURE = Feature({Operator.next_turn: next_turn, Operator.finish_turn: finish_turn})
