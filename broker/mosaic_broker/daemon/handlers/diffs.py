"""The handler that shows the change of a task, a push or a landing."""

from msgspec.structs import replace

from mosaic_broker.daemon.background.boards import Board
from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.host.remotes import HEADS, Listing
from mosaic_broker.mirrors import changesets
from mosaic_broker.mirrors.origins import Origin
from mosaic_broker.rules.decisions import queries as decision_queries
from mosaic_broker.rules.tasks import queries as task_queries
from mosaic_broker.rules.tasks import queue
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema import errors
from mosaic_schema.git import Changeset, Diff, ReadDiff
from mosaic_schema.operator import Operator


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
    return await changesets.diff(origin.mirror, change, request.offset)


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
        if not await mirror.ask("cat-file", "-t", "--end-of-options", review.candidate):
            raise
        remote = Listing.parse(await mirror.git("ls-remote", "--symref", str(mirror.path)))
    commit, _ = await mirror.pin(remote, review.candidate)
    head = remote.refs.get(HEADS + origin.landing_branch(remote))
    fork = await mirror.ask("merge-base", head, commit) if head else None
    if fork == commit:  # It is on the branch already, so all that can be told is its own change.
        fork = await mirror.ask("rev-parse", "--verify", f"{commit}^")
    if not (change := await changesets.summarise(mirror.ask, fork, commit)):
        raise errors.GitFailed(f"git cannot compare {commit}. Run `git fsck` in {mirror.path}.")
    return replace(change, verdict=queue.verdict_in(ref, review))


HANDLERS: Handlers = {Operator.diff: diff}
