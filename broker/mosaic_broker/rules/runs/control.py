"""The operator's hand on a live run: stop, pause and resume."""

from typing import NamedTuple

from mosaic_broker.rules import events
from mosaic_broker.rules.callers import Human
from mosaic_broker.rules.runs import claims, queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.runs import Halt, Halted, Pause
from mosaic_schema.wire import Done


class Freeze(NamedTuple):
    """An effect: the daemon is to pause this run, or let it go on."""

    run: str
    paused: bool


def stop(tx: Ledger, human: Human, request: Halt) -> Halted:
    """Stops the role's runs, also one that has released it. With no role, every run."""
    businesses = [business.id for business in human.config.scope(request.business)]
    runs = [
        run for run in queries.live_runs(tx) if not request.business or run.business in businesses
    ]
    if request.role:
        actor = human.within(request.business)
        runs = [run for run in runs if run.role == request.role]
        runs = runs or [claims.require_held(tx, actor, request.role)]
    tx.effects += [claims.Stop(run.id) for run in runs]
    subject = runs[0].id if request.role else None
    events.human_input(tx, human, "admin", "stop", request.business, subject)
    return Halted([run.role for run in runs], [run.pid for run in runs])


def pause(tx: Ledger, human: Human, request: Pause) -> Done:
    actor = human.within(request.business)
    run = claims.require_held(tx, actor, request.role)
    kind = "session.paused" if request.paused else "session.resumed"
    events.record(tx, actor, kind, run.id, role=run.role)
    events.human_input(
        tx, human, "admin", "pause" if request.paused else "resume", run.business, run.id
    )
    tx.effects.append(Freeze(run.id, request.paused))
    return Done()
