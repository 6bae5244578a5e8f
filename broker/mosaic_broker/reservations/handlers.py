"""The handlers for reservations."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mosaic_broker.host import places
from mosaic_broker.reservations import globs, reserving
from mosaic_broker.server.callers import CLAIMS
from mosaic_broker.server.features import Feature, for_agents, for_operator, repeating
from mosaic_broker.server.sessions import Session
from mosaic_schema.agent import Agent
from mosaic_schema.operator import Operator
from mosaic_schema.tasks import Reservation, Reservations, Reserve

Clash = tuple[int, int] | None

_FEW_CHARACTERS = 1000


async def reserve(session: Session, request: Reserve) -> Reservations:
    """Globs may take long to compare, so that is done between transactions. If a rival reserves
    more meanwhile, the attempt stores nothing, and the new ones are compared too."""
    workspace = Path(session.live_run().record.workspace)
    wanted = (globs.normal(_as_folder(glob, workspace)) for glob in request.globs)
    request.globs = list(dict.fromkeys(wanted))
    cleared: set[str] = set()
    attempt = partial(reserving.reserve, request=request, cleared=cleared)
    while not (done := await session.write(attempt)):
        tx = session.broker.read()
        rivals = [
            r for r in reserving.rivals(tx, session.holder(tx), request) if r.glob not in cleared
        ]
        held = [rival.glob for rival in rivals]
        quick = globs.is_quick(request.globs, held)
        if found := await _clash(session, quick, globs.first_overlap, request.globs, held):
            await _refuse(session, request.globs[found[0]], rivals[found[1]])
        cleared.update(held)
    return done


async def check_edit(session: Session, cwd: str, written: list[str]) -> None:
    """For the hook: refuses to change a file that another role has reserved."""
    caller = session.stamp()
    held = session.timed(partial(reserving.in_project, caller=caller))(session.broker.read())
    if all(each.role == caller.role for each in held):
        return
    tops = caller.run.workspace, str(caller.project.root)
    if sum(map(len, written)) + len(cwd) * len(written) < _FEW_CHARACTERS:
        paths = places.within(tops, cwd, written)
    else:
        paths = await session.compute(places.within, tops, cwd, written, gives=list[str])
    quick = globs.is_quick(paths, [each.glob for each in held])
    if found := await _clash(session, quick, reserving.check_edit, paths, caller.role, held):
        await _refuse(session, paths[found[0]], held[found[1]])


async def _refuse(session: Session, wanted: str, held: Reservation) -> None:
    await session.broker.note(partial(reserving.note_blocked, caller=session.stamp(), held=held))
    raise reserving.refusal(wanted, held)


async def _clash(
    session: Session, quick: bool, find: Callable[..., Clash], *arguments: object
) -> Clash:
    kind: Any = Clash
    return find(*arguments) if quick else await session.compute(find, *arguments, gives=kind)


def _as_folder(glob: str, workspace: Path) -> str:
    return f"{glob}/" if os.path.isdir(workspace / glob) else glob


FEATURE = Feature(
    {
        Agent.reserve: reserve,
        **for_agents(
            {
                Agent.unreserve: reserving.release,
                Agent.list_reservations: reserving.listing_for_agent,
            }
        ),
        **for_operator({Operator.list_reservations: reserving.listing}),
    },
    [repeating(reserving.tell_freed, reserving.RESERVATIONS, CLAIMS)],
)
