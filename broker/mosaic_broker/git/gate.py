"""Takes a run's push through the gate, and sends the refs that are admitted on to the remote.

Git has received the objects by now, and moved no ref. `Gate` finds out what each ref would do, and
`pushes.admit` decides. What it admits is stored as an effect before `Pushes` contacts the remote,
so that after a crash the bus can find out what arrived, and spend the approvals of just that.
"""

from functools import partial

import trio

from mosaic_broker.decisions import authority
from mosaic_broker.git import changesets, pushes, queries, screening, serving
from mosaic_broker.git.origins import Origin
from mosaic_broker.git.pushes import Update
from mosaic_broker.repositories.large_files import Pointer, named
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.callers import Actor
from mosaic_broker.server.effect_runner import Settle, TryAgain
from mosaic_broker.server.effects import Pending
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import new_id
from mosaic_schema import errors, limits
from mosaic_schema.agent import Agent
from mosaic_schema.errors import GitFailed, Refusal, RemoteUnavailable


class Gate:
    """For one push. `remote` is what the run's git was shown."""

    #: On which the run gives content of Git LFS.
    channel: trio.SocketStream

    def __init__(self, session: Session, origin: Origin, remote: Listing) -> None:
        self._session, self._origin, self._remote = session, origin, remote
        self._large_files: set[Pointer] = set()
        #: For each ref, the commits that are new to the remote, and whether they would do harm.
        self._commits: dict[str, list[str]] = {}
        self._harmful: set[str] = set()

    async def judge(self, updates: list[Update], atomic: bool) -> dict[str, str]:
        try:
            if len(updates) > limits.REFS_PER_PUSH:
                raise errors.ListTooLong(
                    f"A push may have {limits.REFS_PER_PUSH} refs. Push fewer."
                )
            return await self._carry(updates, atomic)
        except (Refusal, TryAgain) as error:
            refusal = error.refusal if isinstance(error, TryAgain) else error
            await self._record(refusal)
            return {update.ref: refusal.message for update in updates}

    async def _carry(self, updates: list[Update], atomic: bool) -> dict[str, str]:
        broker, id = self._session.broker, new_id()
        requests = {}
        held: dict[str, Refusal] = {}
        refused: dict[str, str] = {}
        for update in updates:
            try:
                requests[update] = await self._request_for(update)
            except Refusal as error:
                held[update.ref] = error
        if not (atomic and held):
            lane = pushes.lane_of(id)
            async with broker.effects.lock(lane):
                admit = partial(
                    pushes.admit, id=id, requests=requests, commits=self._commits, atomic=atomic
                )
                effect, more = await self._session.write(admit)
                held |= more
                if effect:
                    refused = await broker.effects.drain(lane, Pushes(broker), effect)
        if atomic and held:
            refused = {each.ref: "Another ref of this atomic push is held." for each in updates}
        for ref, refusal in held.items():
            if ref in self._harmful:
                refusal.message += (
                    " If that is not meant, take it out of the commits that have it, and push "
                    "again. A later commit that removes it is not enough."
                )
            await self._record(refusal)
        return refused | {ref: refusal.message for ref, refusal in held.items()}

    async def _request_for(self, update: Update) -> authority.ActionRequest:
        caller, mirror, remote = self._session.stamp(), self._origin.mirror, self._remote
        pushes.check(update, remote)
        await self._take_large_files(update)
        forced = bool(
            update.old and update.new and not await mirror.contains(update.new, update.old)
        )
        harms = await self._screen(update)
        tx, url = self._session.broker.read(), self._origin.url
        request = pushes.request_for(tx, caller, url, remote, update, forced=forced, harms=harms)
        if caller.seat.class_of(request.action) == "within-role":
            return request
        # A new ref adds what the default branch lacks, and a deletion drops that.
        tip = update.new or update.old or ""
        default = remote.refs.get(HEADS + remote.default_branch)
        fork = await mirror.git.ask("merge-base", default, tip) if default else None
        await mirror.keep(tip)
        change = await changesets.summarise(
            mirror.git, update.old or fork, update.new or fork or tip
        )
        return request._replace(change=change and screening.scrubbed(change, self._origin.config))

    async def _screen(self, update: Update) -> list[str]:
        """A commit that a run has pushed before is no news, also if its branch has gone since."""
        broker, git = self._session.broker, self._origin.mirror.git
        unknown = ("rev-list", update.new, "--not", "--branches", "--tags", "--")
        commits = (await git.run(*unknown)).split() if update.new else []
        known = queries.first_pushes(broker.read(), self._origin.business.id, commits)
        commits = [commit for commit in commits if commit not in known]
        self._commits[update.ref] = commits[: limits.COMMITS_PER_CANDIDATE]
        harms = await screening.harms(git, commits, screening.known_secrets(broker.config))
        if harms:
            self._harmful.add(update.ref)
        return harms

    async def _take_large_files(self, update: Update) -> None:
        """Into the bus's own store. They go on to the remote only with a push that is admitted."""
        if not (pointers := await self._origin.large_files_of(update)):
            return
        seat, store = self._session.stamp().seat, self._origin.mirror.large_files
        megabytes, together = seat.settings.push_megabytes, self._large_files.union(pointers)
        if megabytes and sum(each.size for each in together) > megabytes * 10**6:
            raise errors.LargeFilesRefused(
                f"A push may have {megabytes} MB in Git LFS (`limits.pushMegabytes`). Push the "
                "commits a few at a time, or ask the human to raise the limit."
            )
        self._large_files = together
        for pointer in await store.lacking(pointers):
            await serving.receive_content(self.channel, store, pointer)
        if missing := await self._origin.transfers(seat).download(pointers):
            raise errors.LargeFilesRefused(
                f"Neither this repository nor the remote has the Git LFS content of "
                f"{named(missing)}. Add the file again, so that no commit has the old pointer."
            )

    async def _record(self, refusal: Refusal) -> None:
        refusal.about["layer"] = "gate"
        await self._session.record_refusal(refusal, Agent.connect_git)


class Pushes:
    """Sends admitted refs on to the remote. After a crash, finds out which of them arrived."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def perform(self, pending: Pending, *, awaited: bool) -> Settle:
        """Only a push that is awaited is made. Its run has been told of any other as failed."""
        push = pending.effect
        assert isinstance(push, pushes.Push)
        business = self._broker.config.business(pending.business)
        origin = await Origin.of(self._broker.config, business, business.project(push.project))
        seat = origin.project.seat(push.role)
        try:
            if awaited:
                refused = await origin.push(seat, push.updates, atomic=push.atomic)
            else:
                arrived = await origin.arrived(seat, push.updates)
                refused = {
                    each.ref: "The push was cut short."
                    for each in push.updates
                    if each not in arrived
                }
        except RemoteUnavailable as refusal:
            raise TryAgain(refusal, outage=True) from None
        except GitFailed as refusal:
            if awaited:
                raise
            # The mirror may be on a full disk, and the push has perhaps arrived.
            raise TryAgain(refusal, outage=True) from None
        by = Actor(business, push.role, push.run)
        return partial(pushes.settle, by=by, push=push, refused=refused)

    def abandon(self, tx: Ledger, pending: Pending, refusal: Refusal, *, awaited: bool) -> None:
        """Its approvals are free again, and nothing else follows."""
