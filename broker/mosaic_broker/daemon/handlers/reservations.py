"""The handlers for reservations."""

import os
from pathlib import Path

from mosaic_broker.daemon.dispatch import Handlers
from mosaic_broker.daemon.handlers.plain import for_agents, for_operator
from mosaic_broker.daemon.sessions import Session
from mosaic_broker.rules.reservations import reserving
from mosaic_schema.agent import Agent
from mosaic_schema.operator import Operator
from mosaic_schema.tasks import Reservations, Reserve


async def reserve(session: Session, request: Reserve) -> Reservations:
    workspace = Path(session.live_run().record.workspace)
    request.globs = [_as_folder(glob, workspace) for glob in request.globs]
    return await session.write(lambda tx, caller: reserving.reserve(tx, caller, request))


def _as_folder(glob: str, workspace: Path) -> str:
    return f"{glob}/" if os.path.isdir(workspace / glob) else glob


HANDLERS: Handlers = {
    Agent.reserve: reserve,
    **for_agents(
        {Agent.unreserve: reserving.release, Agent.list_reservations: reserving.in_project}
    ),
    **for_operator({Operator.list_reservations: reserving.listing}),
}
