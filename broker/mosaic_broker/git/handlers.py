"""Connects a run's git to the mirror, and its pushes to the gate.

In a project that has no remote, it also hands the operator's new commits to the team.
"""

import shutil
import socket
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import trio

from mosaic_broker.config.model import Business, Project
from mosaic_broker.git import pushes, serving
from mosaic_broker.git.gate import Gate, Pushes
from mosaic_broker.git.origins import Origin
from mosaic_broker.mail import delivery
from mosaic_broker.repositories.checkouts import common_dir_of, git_dir_of
from mosaic_broker.repositories.large_files import Pointer
from mosaic_broker.repositories.team_remote import team_remote_path
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.callers import CLAIMS, Holder
from mosaic_broker.server.features import Feature
from mosaic_broker.server.sessions import Session
from mosaic_schema import errors
from mosaic_schema.agent import Agent
from mosaic_schema.errors import Refusal
from mosaic_schema.git import ConnectGit, GitConnected, ReadLargeFile
from mosaic_schema.wire import Done

_PAUSE = 1


async def connect(session: Session, request: ConnectGit) -> GitConnected:
    broker, live = session.broker, session.live_run()
    caller = session.holder(broker.read())
    async with live.git:
        origin = await Origin.of(broker.config, caller.business, caller.project)
        remote = await origin.refresh(caller.seat)
    bwrap = (shutil.which("bwrap") or "bwrap") if caller.run.confinement == "confined" else None
    hidden = [broker.config.folder, broker.config.data_root]
    hidden += (Path(each.file) for each in broker.config.references() if each.file)
    argv = await trio.to_thread.run_sync(
        serving.command, origin.mirror, request.service, bwrap, hidden
    )
    megabytes = caller.seat.settings.push_megabytes

    async def serve(connection: socket.socket) -> None:
        async with live.git, AsyncExitStack() as stack:
            gate = Gate(session, origin, remote)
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
                    origin = await Origin.of(broker.config, holder.business, holder.project)
                    await origin.refresh(None)


async def follow_checkouts(broker: Broker) -> None:
    """Where a project has no remote, hands the operator's new commits to the team."""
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
                mtimes = _branch_mtimes(tops.get(root, root))
                has_no_remote = team_remote_path(config.data_root, name, id).exists()
                if has_no_remote and seen.get(root) != mtimes:
                    seen[root] = mtimes
                    tops[root] = await _hand_over(broker, business, project)


def _branch_mtimes(top: Path) -> list[int]:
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
