"""Connects a run's git to the mirror, takes each push through the gate, and sends it onward.

In a project that has no remote, it also hands the operator's new commits to the team.
"""

import shutil
import socket
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

import trio

from mosaic_broker.config.model import Business, Project
from mosaic_broker.decisions import authority
from mosaic_broker.git import changesets, pushes, queries, screening, serving
from mosaic_broker.git.origins import Origin
from mosaic_broker.git.pushes import Update
from mosaic_broker.mail import delivery
from mosaic_broker.repositories.checkouts import common_dir_of, git_dir_of
from mosaic_broker.repositories.large_files import Pointer, named
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.repositories.team_remote import team_remote_path
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.callers import CLAIMS, Actor, Holder
from mosaic_broker.server.effect_runner import Settle, TryAgain
from mosaic_broker.server.effects import Pending
from mosaic_broker.server.features import (
    Feature,
)
from mosaic_broker.server.sessions import Session
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import new_id
from mosaic_schema import errors, limits
from mosaic_schema.agent import Agent
from mosaic_schema.errors import Refusal, RemoteUnavailable
from mosaic_schema.git import ConnectGit, GitConnected, ReadLargeFile
from mosaic_schema.wire import Done

_PAUSE = 1


async def connect(session: Session, request: ConnectGit) -> GitConnected:
    broker, live = session.broker, session.live_run()
    caller = session.holder(broker.read())
    async with live.git:
        origin = await Origin.of(broker.config, caller.business, caller.project)
        remote = await origin.refresh(caller.seat)
    bwrap = shutil.which("bwrap") or "bwrap" if caller.run.confinement == "confined" else None
    hidden = [broker.config.folder, broker.config.data_root]
    hidden += (Path(each.file) for each in broker.config.references() if each.file)
    argv = await trio.to_thread.run_sync(
        serving.command, origin.mirror, request.service, bwrap, hidden
    )
    megabytes = caller.seat.settings.push_megabytes

    async def serve(connection: socket.socket) -> None:
        async with live.git, AsyncExitStack() as stack:
            gate = _Gate(session, origin, remote)
            if request.service == "receive-pack":
                gate.channel = await stack.enter_async_context(serving.content_channel(connection))
            await serving.serve(origin.mirror, argv, connection, megabytes, gate.judge)

    session.successor = serve
    return GitConnected(megabytes)


async def read_large_file(session: Session, request: ReadLargeFile) -> Done:
    broker, live = session.broker, session.live_run()
    caller, pointer = session.holder(broker.read()), Pointer(request.oid, request.size)
    async with live.git:
        origin = await Origin.of(broker.config, caller.business, caller.project)
        if await origin.transfers(caller.seat).download([pointer]):
            raise errors.LargeFilesRefused(
                "The remote's Git LFS store lacks this content. Whoever committed the file runs "
                "`git lfs push --all`. Until then, GIT_LFS_SKIP_SMUDGE=1 checks out its pointer."
            )

    async def send(connection: socket.socket) -> None:
        async with live.git:
            await serving.send_content(connection, origin.mirror.large_files, pointer)

    session.successor = send
    return Done()


class _Gate:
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
        except (errors.Refusal, TryAgain) as error:
            refusal = error.refusal if isinstance(error, TryAgain) else error
            await self._record(refusal)
            return {update.ref: refusal.message for update in updates}

    async def _carry(self, updates: list[Update], atomic: bool) -> dict[str, str]:
        broker, id = self._session.broker, new_id()
        requests, held, refused = {}, dict[str, errors.Refusal](), dict[str, str]()
        for update in updates:
            try:
                requests[update] = await self._request_for(update)
            except errors.Refusal as error:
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

    async def _record(self, refusal: errors.Refusal) -> None:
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
        by = Actor(business, push.role, push.run)
        return partial(pushes.settle, by=by, push=push, refused=refused)

    def abandon(self, tx: Ledger, pending: Pending, refusal: Refusal, *, awaited: bool) -> None:
        """Its approvals are free again, and nothing else follows."""


async def look_when_cloned(broker: Broker) -> None:
    """A first clone comes straight from the remote. So the mirror looks too, or it might never see
    a commit that the clone has and a person then forces off the branch."""
    seen = {
        (run.record.business, run.record.project, run.record.role) for run in broker.runs.values()
    }
    while True:
        await broker.bus.next_commit(CLAIMS).wait()
        while runs := [
            run
            for run in run_queries.live_runs(broker.read())
            if (run.business, run.project, run.role) not in seen
        ]:
            run = runs[0]
            seen.add((run.business, run.project, run.role))
            with suppress(Refusal):
                holder = Holder.of(run, broker.config)
                if Path(run.workspace) != holder.project.root:
                    await (await Origin.of(broker.config, holder.business, holder.project)).refresh(
                        None
                    )


async def follow_checkouts(broker: Broker) -> None:
    tops: dict[Path, Path] = {}
    seen: dict[Path, list[int]] = {}
    while True:
        await trio.sleep(_PAUSE)
        config = broker.config
        for name, id in {(run.record.business, run.record.project) for run in broker.runs.values()}:
            with suppress(Refusal):
                business = config.business(name)
                project = business.project(id)
                root = project.root
                edition = _edition(tops.get(root, root))
                if (
                    team_remote_path(config.data_root, name, id).exists()
                    and seen.get(root) != edition
                ):
                    seen[root] = edition
                    tops[root] = await _hand_over(broker, business, project)


def _edition(top: Path) -> list[int]:
    """Changes whenever a branch moves."""
    folders = (common_dir_of(git_dir_of(top)) / name for name in (".", "refs/heads", "reftable"))
    return [folder.stat().st_mtime_ns for folder in folders if folder.is_dir()]


async def _hand_over(broker: Broker, business: Business, project: Project) -> Path:
    """Returns the top of the checkout."""
    origin = await Origin.of(broker.config, business, project)
    if origin.team and not await trio.to_thread.run_sync(origin.team.take_in):
        body = (
            f"The team lacks commits that are in {origin.checkout.top}. Either its own work has "
            "moved the branch too, or a run has shared that folder and may have made them. "
            "Check that they are yours, then run `busctl sync`."
        )
        key = f"sync/{business.id}/{project.id}/{broker.read().now[:10]}"  # Once a day.
        await broker.note(lambda tx: delivery.alert(tx, business, key, body))
    return origin.checkout.top


FEATURE = Feature(
    {Agent.connect_git: connect, Agent.read_large_file: read_large_file},
    [follow_checkouts, look_when_cloned],
    {pushes.Push: Pushes},
)
