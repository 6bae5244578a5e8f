"""The operator's hand on a live run: stop, pause and resume."""

from mosaic_broker.rules import effects, events
from mosaic_broker.rules.callers import Human, Run
from mosaic_broker.rules.runs import claims, lifecycle, orders, queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.runs import CheckedIn, Halt, Halted, Pause
from mosaic_schema.wire import Done


def stop(tx: Ledger, human: Human, request: Halt) -> Halted:
    """Stops the role's runs, also one that has released it. With no role, every run."""
    businesses = [business.id for business in human.config.scope(request.business)]
    runs = [
        run for run in queries.live_runs(tx) if not request.business or run.business in businesses
    ]
    if request.role:
        runs = [run for run in runs if run.role == request.role]
        if len({run.business for run in runs}) != 1:
            runs = [claims.require_held(tx, human.within(request.business), request.role)]
    for run in runs:
        orders.stop(tx, run)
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
    effects.add(tx, run.business, orders.Pause(run.id, request.paused))
    return Done()


def check_in(tx: Ledger, run: Run, mark: int) -> CheckedIn:
    """What the record wants of the run now. Its supervisor makes the processes agree."""
    conversation = queries.conversation_before(tx, run) if queries.is_headless(tx, run) else None
    stopping = orders.is_stopping(tx, run) or lifecycle.stage_of(tx, run) in ("revoked", "ended")
    return CheckedIn(run.id, mark, conversation, queries.is_paused(tx, run), stopping)
