"""The handlers for tasks and reviews. Agents and the operator have the same calls."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from mosaic_broker.repositories import git
from mosaic_broker.requirements import reading as requirements
from mosaic_broker.server.callers import Actor, Human
from mosaic_broker.server.features import Feature, Handler
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import changes, dropping, holdings, queue, reviews
from mosaic_broker.tasks.boards import Board, TaskChanges, watch_trackers
from mosaic_broker.tasks.cards import Card
from mosaic_broker.tasks.intents import ChangeTask
from mosaic_broker.tasks.tracker import SHOWN_COMMENTS, Tracker
from mosaic_schema.activity import Holdings
from mosaic_schema.agent import Agent
from mosaic_schema.errors import DiskFull, Refusal, TrackerPending, TrackerUnavailable
from mosaic_schema.methods import Method
from mosaic_schema.operator import Operator
from mosaic_schema.requirements import DropRequirement, RequirementChanged
from mosaic_schema.tasks import CreateTask, GetTask, ListTasks, Task, Tasks, UpdateTask
from mosaic_schema.wire import Nothing, Reply


class Caller(NamedTuple):
    """Who is calling, and about which project's tasks."""

    session: Session
    actor: Actor
    board: Board
    human: Human | None = None

    @classmethod
    def agent(cls, session: Session, request: object) -> "Caller":
        """A task's whole reference may name another project of the business."""
        holder = session.holder(session.broker.read())
        project = holder.business.project_of(getattr(request, "ref", None)) or holder.project
        return cls(session, holder.within(project), Board(session.broker, holder.business, project))

    @classmethod
    def operator(cls, session: Session, request: Any) -> "Caller":
        human = session.human()
        actor = human.within(request.business)
        named = actor.business.project_of(getattr(request, "ref", None))
        board = Board(
            session.broker, actor.business, named or actor.business.project(request.project)
        )
        return cls(session, actor, board, human)


TaskHandler = Callable[[Caller, Any], Awaitable[Reply]]


def changing(plan: changes.Plan) -> TaskHandler:
    async def handle(caller: Caller, request: Any) -> Task:
        board = caller.board
        _complete_refs(caller, request)
        async with board.turn() as tracker:
            card = await board.current(tracker, caller.actor.role, board.ref(request.ref))
            return await _change(caller, tracker, plan, card, request)

    return handle


async def create(caller: Caller, request: CreateTask) -> Task:
    session, by, board, _ = caller
    _complete_refs(caller, request)
    draft = changes.draft(board.project, request)
    async with board.turn() as tracker:
        if earlier := changes.created_before(session.broker.read(), by, draft, request.key):
            return earlier
        await tracker.check(by.role)
        return await _change(caller, tracker, changes.create, draft, request)


def _complete_refs(caller: Caller, request: object) -> None:
    if not isinstance(request, CreateTask | UpdateTask):
        return
    if request.after:
        request.after = list(dict.fromkeys(map(caller.board.ref, filter(None, request.after))))
    if request.requirement_ref:
        tx, business = caller.session.broker.read(), caller.actor.business.id
        request.requirement_ref = requirements.name_to_cite(tx, business, request.requirement_ref)


async def _change(
    caller: Caller, tracker: Tracker, plan: changes.Plan, card: Card, request: object
) -> Task:
    session, by, board, human = caller

    def store(tx: Ledger) -> int:
        # The tracker may have taken a while, and the role may have been revoked meanwhile.
        actor = by if human else session.holder(tx).within(board.project)
        return changes.propose(tx, actor, human, board.project, plan, card, request)

    intent = await session.broker.bus.submit(session.timed(store))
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


async def get(caller: Caller, request: GetTask) -> Task:
    session, by, board, human = caller
    role = board.watcher() if human else by.role
    async with board.turn() as tracker:
        card = await board.current(tracker, role, board.ref(request.ref))
        task = queue.view(session.broker.read(), by.business.id, card, evidence=True)
        task.comments = list(await tracker.comments(role, card.ref))[-SHOWN_COMMENTS:]
        return task


async def list_tasks(caller: Caller, request: ListTasks) -> Tasks:
    """From the bus's own copy, so that the board shows also while the tracker is away."""
    where = caller.actor.business.id, caller.board.prefix
    return await caller.session.read_long(changes.listing, *where, request, gives=Tasks)


async def held(caller: Caller, _: Nothing) -> Holdings:
    holder = caller.session.stamp()
    branch = await git.query(holder.run.workspace, "symbolic-ref", "--quiet", "--short", "HEAD")
    return await caller.session.read_long(holdings.of, holder, branch, gives=Holdings)


async def drop_requirement(session: Session, request: DropRequirement) -> RequirementChanged:
    """It answers once the tasks are cancelled. A tracker that is away gets the changes later."""
    broker, human = session.broker, session.human()
    dropped = await broker.bus.submit(lambda tx: dropping.drop(tx, human, request))
    business = human.config.business(request.business)
    for project in business.projects.values():
        if any(ref.startswith(project.task_prefix) for ref in dropped.cancelled):
            with suppress(Refusal):
                async with Board(broker, business, project).turn():
                    pass  # Taking the turn has made the stored changes.
    return dropped


def _handler(method: Method[..., Any], handle: TaskHandler) -> Handler:
    identify = Caller.operator if method.who == "operator" else Caller.agent
    return lambda session, request: handle(identify(session, request), request)


_SERVED: dict[tuple[Method[..., Any], ...], TaskHandler] = {
    (Agent.create_task, Operator.create_task): create,
    (Agent.get_task, Operator.get_task): get,
    (Agent.list_tasks, Operator.list_tasks): list_tasks,
    (Agent.update_task, Operator.update_task): changing(changes.update),
    (Agent.move_task, Operator.move_task): changing(changes.move),
    (Agent.comment_on_task, Operator.comment_on_task): changing(changes.comment),
    (Agent.give_verdict, Operator.give_verdict): changing(reviews.verdict),
    (Agent.holdings,): held,
}


FEATURE = Feature(
    {method: _handler(method, handle) for methods, handle in _SERVED.items() for method in methods}
    | {Operator.drop_requirement: drop_requirement},
    [watch_trackers],
    {ChangeTask: TaskChanges},
)
