"""The handler that carries a run's git, with the gate that judges each push."""

import shutil
import socket
from functools import partial
from pathlib import Path

import trio

from mosaic_broker.daemon.background.pushes import Pushes
from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.lanes import Setback
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.host.remotes import HEADS, Listing
from mosaic_broker.mirrors import changesets, serving
from mosaic_broker.mirrors.origins import Origin
from mosaic_broker.rules import pushes
from mosaic_broker.rules.decisions import authority
from mosaic_broker.rules.pushes import Update
from mosaic_broker.storage.store import new_id
from mosaic_schema import errors, limits
from mosaic_schema.agent import Agent
from mosaic_schema.git import ConnectGit, GitConnected

_LARGE_FILES = (
    "It adds files to Git LFS, whose content the bus cannot carry. Commit them as plain files, "
    'or ask the human, who can push them or set `git.access` to "direct".'
)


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
        async with live.git:
            gate = _Gate(session, origin, remote)
            await serving.serve(origin.mirror, argv, connection, megabytes, gate.judge)

    session.successor = serve
    return GitConnected(megabytes)


class _Gate:
    """For one push. `remote` is what the run's git was shown."""

    def __init__(self, session: Session, origin: Origin, remote: Listing) -> None:
        self._session, self._origin, self._remote = session, origin, remote

    async def judge(self, updates: list[Update], atomic: bool) -> dict[str, str]:
        try:
            if len(updates) > limits.REFS_PER_PUSH:
                raise errors.ListTooLong(
                    f"A push may have {limits.REFS_PER_PUSH} refs. Push fewer."
                )
            return await self._carry(updates, atomic)
        except (errors.Refusal, Setback) as error:
            refusal = error.refusal if isinstance(error, Setback) else error
            await self._record(refusal)
            return {update.ref: refusal.message for update in updates}

    async def _carry(self, updates: list[Update], atomic: bool) -> dict[str, str]:
        broker, id = self._session.broker, new_id()
        wishes, held, refused = {}, dict[str, errors.Refusal](), dict[str, str]()
        for update in updates:
            try:
                wishes[update] = await self._wish(update)
            except errors.Refusal as error:
                held[update.ref] = error
        if not (atomic and held):
            async with broker.lanes.lock(lane := pushes.lane_of(id)):
                admit = partial(pushes.admit, id=id, wishes=wishes, atomic=atomic)
                effect, more = await self._session.write(admit)
                held |= more
                if effect:
                    refused = await broker.lanes.drain(lane, Pushes(broker), effect)
        if atomic and held:
            refused = {each.ref: "Another ref of this atomic push is held." for each in updates}
        for refusal in held.values():
            await self._record(refusal)
        return refused | {ref: refusal.message for ref, refusal in held.items()}

    async def _wish(self, update: Update) -> authority.Wish:
        caller, mirror, remote = self._session.stamp(), self._origin.mirror, self._remote
        pushes.check(update, remote)
        if update.new and await mirror.brings_large_files(update.new):
            raise errors.NotPermitted(_LARGE_FILES)
        forced = bool(
            update.old and update.new and not await mirror.contains(update.new, update.old)
        )
        wish = pushes.wish_for(caller, self._origin.url, remote, update, forced=forced)
        if caller.seat.class_of(wish.action) == "within-role":
            return wish
        # A new ref adds what the default branch lacks, and a deletion drops that.
        tip, default = (
            update.new or update.old or "",
            remote.refs.get(HEADS + remote.default_branch),
        )
        fork = await mirror.ask("merge-base", default, tip) if default else None
        await mirror.keep(tip)
        change = await changesets.summarise(
            mirror.ask, update.old or fork, update.new or fork or tip
        )
        return wish._replace(change=change)

    async def _record(self, refusal: errors.Refusal) -> None:
        refusal.about["layer"] = "gate"
        await self._session.record_refusal(refusal, Agent.connect_git)


HANDLERS: Handlers = {Agent.connect_git: connect}
