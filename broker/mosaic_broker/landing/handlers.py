"""The calls that start a landing, show its change, try it again or undo it."""

from contextlib import suppress

from msgspec.structs import replace

from mosaic_broker.config.model import Project
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.git import changesets
from mosaic_broker.git import queries as git_queries
from mosaic_broker.git.origins import Origin, lands_work
from mosaic_broker.landing import removals, transitions
from mosaic_broker.landing.candidates import Candidate
from mosaic_broker.landing.driver import Landings
from mosaic_broker.landing.lifecycle import LANDINGS, ClearUp, ClosePull, Land
from mosaic_broker.landing.pull_requests import Closings
from mosaic_broker.landing.watcher import watch_project
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.server.callers import Actor
from mosaic_broker.server.features import Feature, for_each_project, repeating
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks import queue, reviews
from mosaic_broker.tasks.cards import Card, Change, Offer
from mosaic_broker.tasks.handlers import Caller, changing
from mosaic_schema import errors
from mosaic_schema.agent import Agent
from mosaic_schema.git import Changeset, Diff, ReadDiff
from mosaic_schema.inert import one_line
from mosaic_schema.operator import Operator
from mosaic_schema.tasks import GetTaskIn, RequestReview, Task, UndoTask
from mosaic_schema.wire import Reply


async def request_review(session: Session, request: RequestReview) -> Reply:
    """The candidate is pinned to one commit here. Where nothing lands, it is any text."""
    caller, broker = Caller.agent(session, request), session.broker
    holder, offer = session.stamp().within(caller.board.project), None
    business, project = holder.business, holder.project
    if not request.nothing_to_merge and await lands_work(broker.config, business, project):
        origin = await Origin.of(broker.config, business, project)
        remote = await origin.refresh(holder.seat)
        request.candidate, branches = await origin.mirror.pin(remote, request.candidate.strip())
        if request.branch and request.branch not in branches:
            raise errors.WrongCandidate(
                f"{request.branch!r} lacks that commit. Push it, or name no branch."
            )
        request.branch = request.branch or one_line(branches[0], 200)
        branch, ref = origin.landing_branch(remote), caller.board.ref(request.ref)
        head = remote.refs.get(HEADS + branch)
        candidate = Candidate(
            origin.mirror, broker.read, business.id, ref, request.candidate, branch, head
        )
        own = (await candidate.inspect()).own
        pushes = git_queries.first_pushes(broker.read(), business.id, list(own))
        offer = Offer(own, sorted({each.role for each in pushes.values()}))

    def plan(tx: Ledger, by: Actor, project: Project, card: Card, request: RequestReview) -> Change:
        return reviews.request_review(tx, by, project, card, request, offer)

    return await changing(plan)(caller, request)


async def retry_or_undo(session: Session, request: GetTaskIn | UndoTask) -> Task:
    _, by, board, _ = Caller.operator(session, request)
    human, ref = session.human(), board.ref(request.ref)
    async with board.turn() as tracker:
        card = await board.current(tracker, board.watcher(), ref)

        def start(tx: Ledger) -> None:
            if isinstance(request, UndoTask):
                transitions.undo(tx, human, by.business, card, request)
            else:
                transitions.retry(tx, human, by.business, card)

        await session.broker.bus.submit(start)
        await board.drain(tracker)
    tx = session.broker.read()
    return queue.view(tx, by.business.id, task_queries.require(tx, by.business.id, ref))


async def diff(session: Session, request: ReadDiff) -> Diff:
    broker, config = session.broker, session.human().config
    if request.decision:
        decision = decision_queries.find(broker.read(), None, request.decision)
        if not (change := decision.change):
            raise errors.NotFound("That decision is about no commits. `busctl open` shows it.")
        business = config.business(decision.business)
        origin = await Origin.of(config, business, business.project(decision.project))
    else:
        board = Caller.operator(session, request).board
        origin = await Origin.of(config, board.business, board.project)
        change = await _change_of(broker.read(), origin, board.ref(request.ref or ""))
    return await changesets.diff(origin.mirror.git, change, request.offset)


async def _change_of(tx: Ledger, origin: Origin, ref: str) -> Changeset:
    """What the last check has found, else the candidate against where it left other work."""
    business, mirror = origin.business.id, origin.mirror
    card, queued = task_queries.require(tx, business, ref), queue.entry(tx, business, ref)
    if not queued.rounds or queued.rounds[-1].nothing_to_merge:
        raise errors.NotFound(f"{ref} has no candidate to show. Its author names one for a review.")
    step, review = queue.landing_of(tx, business, card, queued), queued.rounds[-1]
    change = step.change if step and step.stage != "returned" else None
    if step and step.details.undo:
        change = step.details.undo.change
    if not change:
        try:
            remote = await origin.refresh(None)
        except errors.RemoteUnavailable:  # A pinned candidate is in the mirror all the same.
            remote = Listing.parse(await mirror.git.ask("ls-remote", "--symref", mirror.path) or "")
        change = await _against_the_branch(tx, origin, remote, ref, review.candidate)
    return replace(change, verdict=queue.verdict_in(ref, review))


async def _against_the_branch(
    tx: Ledger, origin: Origin, remote: Listing, ref: str, name: str
) -> Changeset:
    mirror, branch = origin.mirror, origin.landing_branch(remote)
    commit = await mirror.git.ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    commit = commit or (await mirror.pin(remote, name))[0]
    head = remote.refs.get(HEADS + branch)
    under = [head] if head else []
    with suppress(errors.WrongCandidate):
        candidate = Candidate(mirror, lambda: tx, origin.business.id, ref, commit, branch, head)
        ancestry = await candidate.inspect()
        under += [*ancestry.landed, *ancestry.open]
    fork = await mirror.git.ask("merge-base", commit, *under) if under else None
    if fork == commit:  # It is on the branch already, so all that can be told is its own change.
        fork = await mirror.git.ask("rev-parse", "--verify", f"{commit}^")
    if not (change := await changesets.summarise(mirror.git, fork, commit)):
        raise errors.GitFailed(f"git cannot compare {commit}. Run `git fsck` in {mirror.path}.")
    return change


FEATURE = Feature(
    {
        Agent.request_review: request_review,
        Operator.diff: diff,
        Operator.retry_task: retry_or_undo,
        Operator.undo_task: retry_or_undo,
    },
    [
        for_each_project(watch_project),
        for_each_project(removals.watch),
        repeating(transitions.resume_due, LANDINGS),
    ],
    {Land: Landings, ClearUp: Landings, ClosePull: Closings},
)
