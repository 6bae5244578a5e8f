"""The handlers of io.mosaicbus.Operator."""

import logging
import os
from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import Any

import msgspec
import trio

from mosaic_broker.config import loading, plans
from mosaic_broker.identity import processes
from mosaic_broker.rules import (
    claims,
    control,
    decisions,
    docket,
    events,
    lookup,
    mail,
    measures,
    standing,
    status,
    stories,
    timeline,
    turns,
)
from mosaic_broker.rules.callers import Human
from mosaic_broker.serving import evidence, liveness, searching
from mosaic_broker.serving.dispatch import Handler, Handlers
from mosaic_broker.serving.sessions import Session
from mosaic_broker.serving.waiting import first_of
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema import __version__, runs
from mosaic_schema.activity import Conversation, Turn
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.finding import Show, Story
from mosaic_schema.inert import short
from mosaic_schema.measures import Measure, Measures
from mosaic_schema.methods import Method
from mosaic_schema.operator import Operator
from mosaic_schema.reports import Replay, Replayed
from mosaic_schema.timeline import Events, ReadLog
from mosaic_schema.wire import Done, Nothing, Reply

log = logging.getLogger(__name__)

Rule = Callable[[Ledger, Human, Any], Reply]

#: A stream sends no more often than this, so that a busy bus gives it full pages.
_STREAM_SECONDS = 0.05


def plain(method: Method[..., Any], rule: Rule) -> Handler:
    async def handle(session: Session, request: Any) -> Reply:
        broker, human = session.broker, session.human()
        if method.effect == "read":
            return rule(broker.read(), human, request)
        return await broker.bus.submit(lambda tx: rule(tx, human, request))

    return handle


async def team_status(session: Session, request: runs.AskStatus) -> runs.TeamStatus:
    broker, human = session.broker, session.human()
    businesses = human.config.scope(request.business)
    await liveness.reap(broker)
    if request.by_person:
        await broker.note(
            lambda tx: events.human_input(tx, human, "admin", "status", request.business, None)
        )
    tx = broker.read()
    activities = {live.record.id: live.activity for live in broker.runs.values()}
    roles, unread = status.roles(tx, businesses, activities)
    edited = loading.edition(broker.config) != broker.edition
    return runs.TeamStatus(roles, docket.count_open(tx), unread, edited, os.getpid(), __version__)


async def reload(session: Session, _: Nothing) -> runs.Reloaded:
    broker, human = session.broker, session.human()
    await broker.note(lambda tx: events.human_input(tx, human, "admin", "reload", None, None))
    await broker.reload()
    return runs.Reloaded(list(broker.config.businesses))


async def plan(session: Session, request: runs.Prepare) -> runs.LaunchPlan:
    broker = session.broker
    return plans.plan_for(broker.config, request, [broker.stores.reports_path.parent])


async def launch(session: Session, request: runs.Launch) -> runs.Launched:
    broker, human = session.broker, session.human()
    asked = runs.Prepare(request.role, request.project, business=request.business)
    current = await plan(session, asked)
    if current.digest != request.digest:
        raise LaunchRefused("The configuration was reloaded during the launch. Launch again.")
    seat = human.config.business(current.business).project(current.project).seat(current.role)
    facts = plans.launch_facts(human.config, seat, current)
    pid = human.origin["pid"]
    supervisor = claims.Supervisor(processes.boot_id(), pid, processes.stat(pid).start_time)
    await liveness.reap(broker)
    run = await broker.bus.submit(
        lambda tx: claims.launch(tx, session.human(), request, supervisor, facts)
    )
    liveness.follow(broker, run)
    log.info("run %s holds %s/%s (%s)", short(run.id), run.business, run.role, run.confinement)
    conversation = turns.conversation_before(broker.read(), run) if request.headless else None
    return runs.Launched(run.id, processes.run_mark(), conversation)


async def finish(session: Session, request: runs.Finish) -> Done:
    broker, run = session.broker, session.supervised()
    reason = "stopped" if request.stopped else "exited"
    await broker.bus.submit(
        lambda tx: claims.end(tx, broker.config, run, request.exit_code, reason, request.problem)
    )
    return Done()


async def record_conversation(session: Session, request: Conversation) -> Done:
    run = session.supervised()
    await session.broker.bus.submit(lambda tx: turns.record_conversation(tx, run, request))
    return Done()


async def record_turn(session: Session, request: Turn) -> Done:
    run = session.supervised()
    session.live_run().activity.progressed |= request.output_tokens > 0
    await session.broker.bus.submit(lambda tx: turns.record_turn(tx, run, request))
    return Done()


async def replay(session: Session, request: Replay) -> Replayed:
    return await session.broker.read_long(
        lambda _, reports: Replayed(*lookup.page(reports.replay(request.after or 0), request.limit))
    )


async def read_log(session: Session, request: ReadLog) -> Events:
    return await session.broker.read_long(partial(timeline.read, request=request))


async def show(session: Session, request: Show) -> Story:
    return await session.broker.read_long(partial(stories.tell, request=request))


async def measure(session: Session, request: Measure) -> Measures:
    return await session.broker.read_long(lambda tx, _: measures.measure(tx, request))


async def follow(session: Session, request: ReadLog) -> AsyncGenerator[Reply, None]:
    broker, first = session.broker, True
    while True:
        changes = broker.bus.next_commit(), broker.reports.next_commit()
        page = await read_log(session, request)
        if page.events or first:
            yield page
        cursor = {"after": page.after, "after_report": page.after_report, "last": None}
        request, first = msgspec.structs.replace(request, **cursor), False
        if not page.more:
            await first_of(*changes)
            await trio.sleep(_STREAM_SECONDS)


_RULES: dict[Method[..., Any], Rule] = {
    Operator.stop: control.stop,
    Operator.pause: control.pause,
    Operator.grant_standing: standing.grant,
    Operator.list_standing: standing.listing,
    Operator.withdraw_standing: standing.withdraw,
    Operator.revoke: claims.revoke_as_human,
    Operator.send: mail.instruct,
    Operator.inbox: mail.look,
    Operator.ack: mail.ack_as_human,
    Operator.thread: lambda tx, _, request: mail.thread(tx, None, request),
    Operator.open_decisions: lambda tx, _, request: decisions.list_open(tx, None, request),
    Operator.open: decisions.open_as_human,
    Operator.resolve: decisions.resolve_as_human,
}

HANDLERS: Handlers = {
    **{method: plain(method, rule) for method, rule in _RULES.items()},
    Operator.status: team_status,
    Operator.reload: reload,
    Operator.plan: plan,
    Operator.launch: launch,
    Operator.finish: finish,
    Operator.record_conversation: record_conversation,
    Operator.record_turn: record_turn,
    Operator.reports: replay,
    Operator.log: read_log,
    Operator.follow: follow,
    Operator.checkpoint: evidence.checkpoint,
    Operator.backup: evidence.back_up,
    Operator.show: show,
    Operator.search: searching.search_all,
    Operator.measure: measure,
}
