"""The calls that a harness's hooks make, by which the bus follows an agent's turn.

Before a tool runs, `check_tool` lets it pass or stops it. At other moments, such as after a tool or
at the end of a turn, `nudge` hands over new mail. An idle agent's hook waits in that call until
there is some. Each call also tells the daemon what the run is doing.
"""

import time
from functools import partial

import trio

from mosaic_broker.commands import approvals
from mosaic_broker.commands import handlers as command_handlers
from mosaic_broker.config.variables import T3
from mosaic_broker.conversations import handlers as conversation_handlers
from mosaic_broker.conversations import queries as conversation_queries
from mosaic_broker.launcher.harnesses import HARNESSES
from mosaic_broker.mail import delivery
from mosaic_broker.reservations import handlers as reservation_handlers
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.runs import turns, wakes
from mosaic_broker.server.broker import LiveRun
from mosaic_broker.server.features import Feature
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.supervision import loops
from mosaic_broker.tasks import handlers as task_handlers
from mosaic_schema.activity import Failure, Signal
from mosaic_schema.agent import Agent
from mosaic_schema.errors import Refusal
from mosaic_schema.hooks import Moment, Nudge, Nudged, ToolCall
from mosaic_schema.wire import Done, Nothing


async def check_tool(session: Session, call: ToolCall) -> Done:
    caller, live = session.stamp(), session.live_run()
    activity = live.activity
    activity.tool_since = time.time()
    if call.subagent:  # One may work on while its agent waits for mail.
        activity.in_background = activity.delegating = True
    else:
        _back_at_work(session.broker.read(), live)
        activity.progressed = True
    try:
        name = caller.seat.settings.agent if caller.run.harness == T3 else caller.run.harness
        if (harness := HARNESSES.get(name)) and not harness.has_tool_switches:
            approvals.check_ceiling(caller, call)
        cwd = call.cwd or caller.run.cwd
        if call.paths:
            await reservation_handlers.check_edit(session, cwd, call.paths)
        if call.command:
            await command_handlers.check(session, call.command)
    except Refusal as refusal:
        refusal.about["layer"] = "hook"
        activity.tool_since = None
        digest = hash((call.command, *(call.paths or ()), refusal.name))
        await _watch_for_loop(session, str(digest))
        raise
    return Done()


async def nudge(session: Session, request: Nudge) -> Nudged:
    activity, moment = session.live_run().activity, request.moment
    activity.tool_since = None
    if request.subagent:
        return await _note_subagent(session, request)
    held = await _unfinished_work(session, moment)
    if request.wait_seconds and not held:
        return await _await_wake(session, request, request.wait_seconds)
    if request.call:
        await _watch_for_loop(session, request.call)
    elif moment != "after-tool":
        activity.calls.clear()
    if moment == "after-tool":
        _back_at_work(session.broker.read(), session.live_run())
    elif moment in ("turn-start", "idle"):  # At the others, a waiter is being armed.
        _replace_waiter(session.live_run(), None)
    activity.progressed |= moment in ("after-tool", "turn-end")
    if turn := conversation_queries.latest_turn(session.broker.read(), session.live_run().record):
        text = await conversation_handlers.mail_during(session, moment, *turn)
        found = Nudged(text) if text else None
    else:
        found = await session.write(partial(wakes.nudge, request=request))
    if held:
        found = Nudged(f"{held}\n\n{found.text}" if found else held)
    activity.saw("idle" if moment in ("turn-end", "idle") and not found else "working")
    return found or Nudged()


async def _note_subagent(session: Session, request: Nudge) -> Nudged:
    """Its work is the run's. When it ends, the run is idle again if its agent waits for mail."""
    activity = session.live_run().activity
    activity.in_background = activity.delegating = request.moment != "turn-end"
    if activity.in_background:
        activity.saw("working")
    if request.call:
        await _watch_for_loop(session, request.call)
    return Nudged()


async def _unfinished_work(session: Session, moment: Moment) -> str | None:
    """An interactive harness hears of it as a session starts, or else when it is first idle."""
    live = session.live_run()
    if moment != "session-start" and (moment != "idle" or live.briefed):
        return None
    live.briefed = True
    if live.record.harness != T3 and run_queries.is_headless(session.broker.read(), live.record):
        return None  # Each of its turns says what it is about.
    held = await task_handlers.held(task_handlers.Caller.agent(session, None), Nothing())
    return held.text if held.unfinished else None


async def _watch_for_loop(session: Session, call: str) -> None:
    if times := loops.count(session.live_run().activity.calls, call):
        await session.broker.note(partial(loops.respond, caller=session.stamp(), times=times))


async def _await_wake(session: Session, request: Nudge, seconds: float) -> Nudged:
    live, rule = session.live_run(), partial(wakes.nudge, request=request)
    mailbox = delivery.mailbox(live.record.business, live.record.role)
    live.activity.saw("idle")
    live.activity.in_background = False
    with trio.move_on_after(seconds) as waiter:
        _replace_waiter(live, waiter)
        while not session.hung_up:
            timeout = wakes.seconds_to_sleep(session.broker.read(), live.record)
            if found := await session.wait(mailbox, timeout, rule):
                return found
    return Nudged()


async def signal(session: Session, request: Signal) -> Done:
    activity = session.live_run().activity
    activity.saw(request.state, request.note)
    activity.in_background = request.state == "working"
    return Done()


async def fail_turn(session: Session, failure: Failure) -> Done:
    activity = session.live_run().activity
    await session.write(partial(turns.fail, failure=failure, progressed=activity.progressed))
    activity.progressed = False
    return Done()


def _back_at_work(tx: Ledger, live: LiveRun) -> None:
    """Ends the hook that waits for mail. A headless run's waiter is its supervisor's, and stays:
    it would only come back at once, and call the run idle."""
    if live.dismiss_waiter and not run_queries.is_headless(tx, live.record):
        _replace_waiter(live, None)


def _replace_waiter(run: LiveRun, waiter: trio.CancelScope | None) -> None:
    """A run has one waiter at most, and none while its agent is at work."""
    if run.dismiss_waiter:
        run.dismiss_waiter()
    run.dismiss_waiter = waiter.cancel if waiter else None


FEATURE = Feature(
    {
        Agent.check_tool: check_tool,
        Agent.nudge: nudge,
        Agent.signal: signal,
        Agent.fail_turn: fail_turn,
    }
)
