"""The operator's hand on a live run: stop, pause and resume."""

from mosaic_broker.rules import effects, events
from mosaic_broker.rules.callers import Actor, Human, Run
from mosaic_broker.rules.runs import claims, crashes, lifecycle, orders, queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.runs import CheckedIn, Halt, Halted, Pause, Start
from mosaic_schema.wire import HUMAN, Done


def stop(tx: Ledger, human: Human, request: Halt) -> Halted:
    """Stops the role's runs, also one that has released it. With no role, every run.

    A role that is waiting for its restart is stopped too.
    """
    scope = {business.id: business for business in human.config.scope(request.business)}
    runs = [run for run in queries.live_runs(tx) if not request.business or run.business in scope]
    latest = (queries.latest_run(tx, id, role) for id in scope for role in scope[id].roles)
    resting = [run for run in latest if run and run not in runs and crashes.would_return(tx, run)]
    if request.role:
        runs, resting = (
            [run for run in each if run.role == request.role] for each in (runs, resting)
        )
        if len({run.business for run in runs + resting}) != 1:
            runs, resting = (
                [claims.require_held(tx, human.within(request.business), request.role)],
                [],
            )
    for run in runs + resting:
        crashes.call_off(tx, Actor(human.config.even_if_removed(run.business), HUMAN), run)
    for run in runs:
        orders.stop(tx, run)
    subject = (runs + resting)[0].id if request.role else None
    events.human_input(tx, human, "admin", "stop", request.business, subject)
    return Halted([run.role for run in runs + resting], [run.pid for run in runs])


def start(tx: Ledger, human: Human, request: Start) -> Done:
    business = human.config.business(request.business)
    role = business.first_project.seat(request.role).role
    claims.require_free(tx, business.id, role)
    last = queries.latest_run(tx, business.id, role)
    project = (
        last.project if last and last.project in business.projects else business.first_project.id
    )
    effects.add(tx, business.id, orders.Launch(business.id, project, role, HUMAN, again=True))
    events.human_input(tx, human, "admin", "launch", business.id, None)
    return Done()


def pause(tx: Ledger, human: Human, request: Pause) -> Done:
    actor = human.within(request.business)
    run = claims.require_held(tx, actor, request.role)
    set_paused(tx, actor, run, paused=request.paused)
    events.human_input(
        tx, human, "admin", "pause" if request.paused else "resume", run.business, run.id
    )
    return Done()


def set_paused(tx: Ledger, by: Actor, run: Run, *, paused: bool) -> None:
    events.record(tx, by, "session.paused" if paused else "session.resumed", run.id, role=run.role)
    effects.add(tx, run.business, orders.Pause(run.id, paused))


def check_in(tx: Ledger, run: Run, mark: int) -> CheckedIn:
    """What the record wants of the run now. Its supervisor makes the processes agree."""
    conversation = queries.conversation_before(tx, run) if queries.is_headless(tx, run) else None
    stopping = orders.is_stopping(tx, run) or lifecycle.stage_of(tx, run) in ("revoked", "ended")
    return CheckedIn(run.id, mark, conversation, queries.is_paused(tx, run), stopping)
