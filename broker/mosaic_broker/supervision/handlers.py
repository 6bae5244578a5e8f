"""Looks for stalls, and mails the daily brief."""

import time
from functools import partial

import trio

from mosaic_broker.config.model import Business
from mosaic_broker.config.variables import seconds
from mosaic_broker.host import processes
from mosaic_broker.host.waiting import first_of
from mosaic_broker.runs import last_seen
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.runs.supervisors import last_lines
from mosaic_broker.server.broker import CONFIGURATION, Broker, LiveRun
from mosaic_broker.server.callers import Human
from mosaic_broker.server.features import (
    Feature,
    for_operator,
    on_a_snapshot,
)
from mosaic_broker.server.lookup import moment
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.supervision import briefs, escalation, lists, stalls
from mosaic_schema.briefs import AskBrief, AskList, Brief, Listing
from mosaic_schema.operator import Operator

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 30.0
#: The share of a processor that counts as work, where it is unknown which processes are a tool's.
_BUSY = 0.03


async def supervise(broker: Broker) -> None:
    samples: dict[str, tuple[float, float]] = {}
    while True:
        reloaded, businesses = broker.bus.next_commit(CONFIGURATION), broker.config.businesses
        seats = (s for each in businesses.values() for s in each.seats.values())
        pause = min(seconds(seat.settings.stall_after) for seat in seats) / 5
        pause = min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        await _see_work(_not_spinning(broker), samples, pause)
        for business in businesses.values():
            await _look(broker, business, pause)
            if briefs.is_due(tx := broker.read(), business):
                make = partial(
                    briefs.make,
                    businesses=[business],
                    activities=broker.activities,
                    since=tx.later(-86400),
                )
                brief = await broker.read_long(make)
                await broker.note(partial(briefs.mail, business=business, brief=brief))
        await first_of(reloaded, seconds=pause)


def _not_spinning(broker: Broker) -> list[LiveRun]:
    """The live runs, less those whose tool call has outlasted the deadline of the whole suites."""
    found = []
    for live in broker.runs.values():
        business = broker.config.even_if_removed(live.record.business)
        settings = business.projects.get(live.record.project, business).settings
        began = live.activity.tool_since or time.time()
        if time.time() < began + seconds(settings.suites_deadline):
            found.append(live)
    return found


async def _see_work(
    runs: list[LiveRun], samples: dict[str, tuple[float, float]], pause: float
) -> None:
    """A silent run whose tool call uses the processor is at work. `samples` are from last time."""
    before = dict(samples)
    samples.clear()
    for live in runs:
        seen, run = live.activity, live.record
        silent = seen.state in ("starting", "working") and time.time() > seen.at + pause
        # Outside a tool call, a harness that hangs still draws its spinner.
        if (
            silent
            and not seen.waits
            and (
                seen.tool_since is not None or run.harness == "command" or seen.state == "starting"
            )
        ):
            since = seen.tool_since or 0
            used = await trio.to_thread.run_sync(processes.processor_seconds, run.pid, since)
            now, (earlier, at) = time.time(), before.get(run.id, (used, 0))
            samples[run.id] = used, now
            if at and abs(used - earlier) > (0 if since else _BUSY * (now - at)):
                seen.saw(seen.state)
                seen.worked_at = now


async def _look(broker: Broker, business: Business, pause: float) -> None:
    activities, began = broker.activities, time.time()

    def survey(tx: Ledger, _: object) -> tuple[list[stalls.Stall], list[str]]:
        found = stalls.survey(tx, business, activities)
        return found, escalation.outdated(tx, business, found)

    found, outdated = await broker.read_long(survey)
    for id in outdated:
        await broker.note(partial(escalation.withdraw, business=business, id=id))
    # The survey ran in a thread, and a run may have gone back to work meanwhile.
    resumed = {run for run, seen in activities.items() if seen.worked_at > began}
    found = [each for each in found if not (each.run and each.run.id in resumed)]
    due = {
        each.run.id: each for each in found if each.run and time.time() > each.since + each.timeout
    }
    for live in broker.runs.values():
        if live.record.business == business.id:
            stall = due.get(live.record.id)
            live.activity.stall = (
                f"it is to {stall.moves[0].matter}" if stall and stall.moves else None
            )
    if any(live.record.business == business.id for live in broker.runs.values()):
        last_seen.save(broker.places, broker.activities, pause)
    for stall in found:
        if _waits_in_the_wrong_project(broker, stall):
            await broker.note(partial(escalation.relocate, business=business, stall=stall))
        elif measure := escalation.next_measure(broker.read(), business, stall):
            lines = ""
            if stall.run and measure in ("escalated", "reported"):
                headless = run_queries.is_headless(broker.read(), stall.run)
                lines = await trio.to_thread.run_sync(
                    partial(last_lines, broker.config, broker.places, stall.run, headless=headless)
                )
            await broker.note(
                partial(escalation.take, config=broker.config, stall=stall, lines=lines)
            )


def _waits_in_the_wrong_project(broker: Broker, stall: stalls.Stall) -> bool:
    """A headless run is not meant: it moves when that work's turn has come."""
    seen = broker.activities.get(stall.run.id) if stall.run else None
    if not (stall.run and stall.run.detached and seen and escalation.elsewhere(stall)):
        return False
    is_idle = "idle" in (seen.state, *seen.waits) and not seen.in_background
    return is_idle and not run_queries.is_headless(broker.read(), stall.run)


async def brief(session: Session, request: AskBrief) -> Brief:
    broker, businesses = session.broker, session.human().config.scope(request.business)
    since, seen = moment(request.since, "since") or broker.read().later(-86400), broker.activities
    return await broker.read_long(
        partial(
            briefs.make, businesses=businesses, activities=seen, since=since, limit=request.limit
        )
    )


def needs_you(tx: Ledger, human: Human, request: AskList) -> Listing:
    parts = lists.needs_you(tx, human.config.scope(request.business))
    return lists.page(parts, request.skip, request.limit)


def plain_mail(tx: Ledger, human: Human, request: AskList) -> Listing:
    parts = lists.plain_mail(tx, human.config.scope(request.business))
    return lists.page(parts, request.skip, request.limit)


async def stuck(session: Session, request: AskList) -> Listing:
    businesses, seen = session.human().config.scope(request.business), session.broker.activities
    return await session.broker.read_long(
        lambda tx, _: lists.page(lists.stuck(tx, businesses, seen), request.skip, request.limit)
    )


FEATURE = Feature(
    {
        Operator.brief: brief,
        Operator.needs_you: on_a_snapshot(needs_you),
        Operator.plain_mail: on_a_snapshot(plain_mail),
        Operator.stuck: stuck,
        **for_operator({Operator.ack_up_to: lists.ack_up_to}),
    },
    [supervise],
)
