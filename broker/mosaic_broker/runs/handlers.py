"""The handlers that start, show and end runs."""

import logging
import os
from functools import partial

import trio

from mosaic_broker.config import loading, plans
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.host import processes
from mosaic_broker.runs import (
    control,
    lifecycle,
    orders,
    queries,
    restarts,
    status,
    supervisors,
    turns,
    wakes,
)
from mosaic_broker.server import events
from mosaic_broker.server.broker import CONFIGURATION
from mosaic_broker.server.callers import CLAIMS
from mosaic_broker.server.effect_runner import TryAgain
from mosaic_broker.server.features import Feature, for_agents, for_operator, repeating
from mosaic_broker.server.sessions import Session
from mosaic_broker.spending import prices
from mosaic_schema import __version__, runs
from mosaic_schema.activity import Conversation, Turn
from mosaic_schema.agent import Agent
from mosaic_schema.inert import short
from mosaic_schema.operator import Operator
from mosaic_schema.wire import Done, Nothing

log = logging.getLogger(__name__)


async def team_status(session: Session, request: runs.AskStatus) -> runs.TeamStatus:
    broker, human = session.broker, session.human()
    businesses = human.config.scope(request.business)
    await supervisors.reap(broker)
    if request.by_person:
        await broker.note(
            lambda tx: events.human_input(tx, human, "admin", "status", request.business, None)
        )
    tx = broker.read()
    roles, unread = status.roles(tx, businesses, broker.activities)
    edited = loading.edition(broker.config) != broker.edition
    waiting = decision_queries.count_open(tx, request.business)
    projects = {business.id: list(business.projects) for business in businesses}
    return runs.TeamStatus(roles, waiting, unread, edited, os.getpid(), __version__, projects)


async def plan(session: Session, request: runs.Prepare) -> runs.LaunchPlan:
    broker = session.broker
    return plans.plan_for(broker.config, request, [broker.stores.reports_path.parent])


async def launch(session: Session, request: runs.Launch) -> runs.Launched:
    broker, human = session.broker, session.human()
    asked = runs.Prepare(request.role, request.project, business=request.business)
    facts = plans.launch_facts(human.config, await plan(session, asked), request.digest)
    pid = human.origin["pid"]
    supervisor = lifecycle.Supervisor(processes.boot_id(), pid, processes.stat(pid).start_time)
    await supervisors.reap(broker)
    run = await broker.bus.submit(
        lambda tx: lifecycle.launch(tx, session.human(), request, supervisor, facts)
    )
    supervisors.follow(broker, run)
    log.info("run %s holds %s/%s (%s)", short(run.id), run.business, run.role, run.confinement)
    return runs.Launched(run.id, processes.run_mark())


async def start(session: Session, request: runs.Start) -> Done:
    """The caller waits for the launch, and so hears why if it fails."""
    broker = session.broker
    business = session.human().config.business(request.business)
    lane = orders.lane_of_role(business.id, request.role)
    async with broker.effects.lock(lane):
        stored = await broker.bus.submit(lambda tx: control.start(tx, session.human(), request))
        try:
            await broker.effects.drain(lane, supervisors.RunOrders(broker), stored)
        except TryAgain as failure:
            raise failure.refusal from None
    return Done()


async def check_in(session: Session, _: Nothing) -> runs.CheckedIn:
    return control.check_in(session.broker.read(), session.supervised(), processes.run_mark())


async def finish(session: Session, request: runs.Finish) -> Done:
    broker, run = session.broker, session.supervised()
    if request.stopped:
        reason = "stopped"
    else:
        reason = "out-of-memory" if request.out_of_memory else "exited"
    lines = ""
    if request.exit_code and not request.stopped:
        headless = queries.is_headless(broker.read(), run)
        read = partial(supervisors.last_lines, broker.config, broker.places, run, headless=headless)
        lines = await trio.to_thread.run_sync(read)
    await broker.bus.submit(
        lambda tx: lifecycle.end(
            tx, broker.config, run, request.exit_code, reason, request.problem, lines
        )
    )
    return Done()


async def record_conversation(session: Session, request: Conversation) -> Done:
    run = session.supervised()
    await session.broker.bus.submit(lambda tx: turns.record_conversation(tx, run, request))
    return Done()


async def record_turn(session: Session, request: Turn) -> Done:
    run = session.supervised()
    cost = await prices.of_turn(session.broker, run, request)
    await session.broker.bus.submit(
        lambda tx: turns.record_turn(tx, session.broker.config, run, request, cost)
    )
    return Done()


FEATURE = Feature(
    {
        Operator.status: team_status,
        Operator.plan: plan,
        Operator.launch: launch,
        Operator.start: start,
        Operator.check_in: check_in,
        Operator.finish: finish,
        Operator.record_conversation: record_conversation,
        Operator.record_turn: record_turn,
        **for_agents(
            {
                Agent.act: control.act,
                Agent.who_am_i: status.identity,
                Agent.claim: lifecycle.claim,
                Agent.release: lifecycle.release,
            }
        ),
        **for_operator(
            {
                Operator.stop: control.stop,
                Operator.pause: control.pause,
                Operator.revoke: lifecycle.revoke_as_human,
            }
        ),
    },
    [
        supervisors.collect_counts,
        repeating(restarts.restart_due, CLAIMS, CONFIGURATION),
        repeating(wakes.give_again, turns.FAILURES),
    ],
    dict.fromkeys((orders.Launch, orders.Stop, orders.Pause), supervisors.RunOrders),
)
