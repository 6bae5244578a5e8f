"""The handlers for tasks, reviews and reservations, on both sockets."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mosaic_broker import git
from mosaic_broker.config.model import Project
from mosaic_broker.rules import (
    cards,
    conflicts,
    events,
    holdings,
    intents,
    queue,
    reservations,
    tasks,
)
from mosaic_broker.rules.callers import Actor, Holder
from mosaic_broker.rules.cards import Card
from mosaic_broker.serving.agent import plain
from mosaic_broker.serving.boards import Board
from mosaic_broker.serving.dispatch import Handler, Handlers
from mosaic_broker.serving.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.trackers.interface import Tracker
from mosaic_schema.activity import Holdings
from mosaic_schema.agent import Agent
from mosaic_schema.errors import DiskFull, KeyReused, TrackerPending, TrackerUnavailable
from mosaic_schema.operator import Operator
from mosaic_schema.tasks import CreateTask, GetTask, ListTasks, Reservations, Reserve, Task, Tasks
from mosaic_schema.wire import Nothing, Scoped

Plan = Callable[[Ledger, Actor, Project, Card, Any], intents.Change]

_COMMENTS = 20


def _caller(session: Session, request: Any) -> tuple[Actor, Board]:
    """Only the operator's requests have a `business`, and only the operator's socket takes them."""
    broker = session.broker
    if hasattr(request, "business"):
        human = session.human().within(request.business)
        return human, Board(broker, human.business, human.business.project(request.project))
    holder = session.holder(broker.read())
    return holder, Board(broker, holder.business, holder.project)


def changing(plan: Plan) -> Handler:
    async def handle(session: Session, request: Any) -> Task:
        by, board = _caller(session, request)
        async with board.turn() as tracker:
            card = await board.current(tracker, by.role, board.ref(request.ref))
            return await _change(session, board, tracker, by, plan, card, request)

    return handle


async def create(session: Session, request: CreateTask) -> Task:
    by, board = _caller(session, request)
    draft = tasks.draft(board.project, request)
    async with board.turn() as tracker:
        tx = session.broker.read()
        if earlier := request.key and intents.keyed(tx, by, request.key):
            if earlier[0] != draft:
                raise KeyReused(f"The key {request.key!r} made {earlier[1]}. Use a new key.")
            return queue.view(tx, by.business.id, cards.require(tx, by.business.id, earlier[1]))
        await tracker.check(by.role)
        return await _change(session, board, tracker, by, tasks.create, draft, request)


async def _change(
    session: Session,
    board: Board,
    tracker: Tracker,
    by: Actor,
    plan: Plan,
    card: Card,
    request: Any,
) -> Task:
    def store(tx: Ledger) -> int:
        # The tracker may have taken a while, and the role may have been revoked meanwhile.
        actor = session.holder(tx) if isinstance(by, Holder) else by
        if plan is not tasks.comment:
            conflicts.require_none(tx, by.business.id, card.ref)
        change = plan(tx, actor, board.project, card, request)
        if not isinstance(by, Holder):
            kind: events.Input = "admin" if change.state == "done" else "instruction"
            verb = f"task {plan.__name__}"
            events.human_input(tx, session.human(), kind, verb, by.business.id, card.ref or None)
        return intents.store(tx, actor, board.project.id, change, getattr(request, "key", None))

    intent = await session.broker.bus.submit(store)
    try:
        changed = await board.drain(tracker, intent)
    except (TrackerUnavailable, DiskFull) as error:
        cause = (
            "The disk is full" if isinstance(error, DiskFull) else "The tracker stopped answering"
        )
        raise TrackerPending(
            f"{cause}. Your change is stored, and is made as soon as it can be. Do not repeat it."
        ) from None
    return queue.view(session.broker.read(), by.business.id, changed or card)


async def get(session: Session, request: GetTask) -> Task:
    by, board = _caller(session, request)
    role = by.role if isinstance(by, Holder) else board.watcher()
    async with board.turn() as tracker:
        card = await board.current(tracker, role, board.ref(request.ref))
        task = queue.view(session.broker.read(), by.business.id, card)
        task.comments = list(await tracker.comments(role, card.ref))[-_COMMENTS:]
        return task


async def list_tasks(session: Session, request: ListTasks) -> Tasks:
    """From the bus's own copy, so that the board shows also while the tracker is away."""
    by, board = _caller(session, request)
    business = by.business.id
    return await session.broker.read_long(
        lambda tx, _: tasks.listing(tx, business, cards.board(tx, business, board.prefix), request)
    )


async def held(session: Session, request: Nothing) -> Holdings:
    _, board = _caller(session, request)
    caller = session.stamp()
    branch = await git.query(caller.run.workspace, "symbolic-ref", "--quiet", "--short", "HEAD")
    return await session.broker.read_long(
        lambda tx, _: holdings.of(tx, caller, board.prefix, branch)
    )


async def reserve(session: Session, request: Reserve) -> Reservations:
    workspace = Path(session.live_run().record.workspace)
    request.globs = [_as_folder(glob, workspace) for glob in request.globs]
    return await session.write(lambda tx, caller: reservations.reserve(tx, caller, request))


def _as_folder(glob: str, workspace: Path) -> str:
    return f"{glob}/" if os.path.isdir(workspace / glob) else glob


async def all_reservations(session: Session, request: Scoped) -> Reservations:
    tx, scope = session.broker.read(), session.human().config.scope(request.business)
    return Reservations([one for each in scope for one in reservations.in_business(tx, each)])


AGENT: Handlers = {
    Agent.create_task: create,
    Agent.get_task: get,
    Agent.list_tasks: list_tasks,
    Agent.update_task: changing(tasks.update),
    Agent.move_task: changing(tasks.move),
    Agent.comment_on_task: changing(tasks.comment),
    Agent.request_review: changing(tasks.request_review),
    Agent.give_verdict: changing(tasks.verdict),
    Agent.holdings: held,
    Agent.reserve: reserve,
    Agent.unreserve: plain(Agent.unreserve, reservations.release),
    Agent.list_reservations: plain(Agent.list_reservations, reservations.in_project),
}
OPERATOR: Handlers = {
    Operator.create_task: create,
    Operator.get_task: get,
    Operator.list_tasks: list_tasks,
    Operator.update_task: changing(tasks.update),
    Operator.move_task: changing(tasks.move),
    Operator.comment_on_task: changing(tasks.comment),
    Operator.give_verdict: changing(tasks.verdict),
    Operator.list_reservations: all_reservations,
}
