"""The handler that shows the change of a task, a push or a landing."""

from msgspec.structs import replace

from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.git import changesets
from mosaic_broker.git.origins import Origin, lands_work
from mosaic_broker.landing.driver import Landings, watch_branches
from mosaic_broker.landing.lifecycle import Land
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.server.features import (
    Feature,
)
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import handlers as task_handlers
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks import queue, reviews
from mosaic_broker.tasks.boards import Board
from mosaic_broker.tasks.handlers import Caller
from mosaic_schema import errors
from mosaic_schema.agent import Agent
from mosaic_schema.errors import WrongCandidate
from mosaic_schema.git import Changeset, Diff, ReadDiff
from mosaic_schema.inert import one_line
from mosaic_schema.operator import Operator
from mosaic_schema.tasks import RequestReview
from mosaic_schema.wire import Reply


async def request_review(session: Session, request: RequestReview) -> Reply:
    """The candidate is pinned to one commit here. Where nothing lands, it is any text."""
    caller = Caller.agent(session, request)
    holder, name = caller.session.stamp().within(caller.board.project), request.candidate.strip()
    config, branches = caller.session.broker.config, list[str]()
    if not request.nothing_to_merge and await lands_work(config, holder.business, holder.project):
        origin = await Origin.of(config, holder.business, holder.project)
        request.candidate, branches = await origin.mirror.pin(
            await origin.refresh(holder.seat), name
        )
        if request.branch and request.branch not in branches:
            raise WrongCandidate(
                f"{request.branch!r} lacks that commit. Push it, or name no branch."
            )
    request.branch = request.branch or (one_line(branches[0], 200) if branches else None)
    return await task_handlers.changing(reviews.request_review)(caller, request)


async def diff(session: Session, request: ReadDiff) -> Diff:
    broker, human = session.broker, session.human()
    if request.decision:
        decision = decision_queries.find(broker.read(), None, request.decision)
        if not (change := decision.change):
            raise errors.NotFound("That decision is about no commits. `busctl open` shows it.")
        business = human.config.business(decision.business)
        origin = await Origin.of(broker.config, business, business.project(decision.project))
    else:
        business = human.config.business(request.business)
        project = business.project_of(request.ref) or business.project(request.project)
        origin = await Origin.of(broker.config, business, project)
        change = await _of_task(
            broker.read(), origin, Board(broker, business, origin.project).ref(request.ref or "")
        )
    return await changesets.diff(origin.mirror.git, change, request.offset)


async def _of_task(tx: Ledger, origin: Origin, ref: str) -> Changeset:
    """The merge that has passed, else the candidate against where it left the branch."""
    business, mirror = origin.business.id, origin.mirror
    card, queued = task_queries.require(tx, business, ref), queue.entry(tx, business, ref)
    if not queued.rounds or queued.rounds[-1].nothing_to_merge:
        raise errors.NotFound(f"{ref} has no candidate to show. Its author names one for a review.")
    step, review = queue.landing_of(tx, business, card, queued), queued.rounds[-1]
    if step and step.change and step.stage != "returned":
        return step.change
    try:
        remote = await origin.refresh(None)
    except errors.RemoteUnavailable:  # A pinned candidate is in the mirror all the same.
        if not await mirror.git.ask("cat-file", "-t", "--end-of-options", review.candidate):
            raise
        remote = Listing.parse(await mirror.git.run("ls-remote", "--symref", str(mirror.path)))
    commit, _ = await mirror.pin(remote, review.candidate)
    head = remote.refs.get(HEADS + origin.landing_branch(remote))
    fork = await mirror.git.ask("merge-base", head, commit) if head else None
    if fork == commit:  # It is on the branch already, so all that can be told is its own change.
        fork = await mirror.git.ask("rev-parse", "--verify", f"{commit}^")
    if not (change := await changesets.summarise(mirror.git, fork, commit)):
        raise errors.GitFailed(f"git cannot compare {commit}. Run `git fsck` in {mirror.path}.")
    return replace(change, verdict=queue.verdict_in(ref, review))


FEATURE = Feature(
    {Operator.diff: diff, Agent.request_review: request_review}, [watch_branches], {Land: Landings}
)
