"""A launch from start to finish: plan, check, record, run, report."""

from collections.abc import Callable
from contextlib import suppress

from mosaic_broker.desk import Desk
from mosaic_broker.launching.seating import Options, seat
from mosaic_broker.launching.supervisor import Outcome, Supervisor
from mosaic_schema.errors import Refusal

_NEVER_STARTED = Outcome(127, stopped=False)


def launch(desk: Desk, options: Options, detached: Callable[[str], None] | None = None) -> int:
    """Runs the role's command to its end, and returns its exit code.

    `detached` is told the run's id just before the command starts.
    """
    plan = desk.plan(options.role, options.project, business=options.business)
    seating = seat(desk.places, plan, options)
    supervisor = Supervisor()
    launched = desk.launch(
        plan.role,
        plan.digest,
        seating.command.cwd,
        str(seating.workspace.path),
        confined=seating.command.confined,
        harness=seating.harness,
        business=plan.business,
        project=plan.project,
        unit=options.unit,
        address=options.address,
        source_revision=options.source_revision,
        detached=detached is not None,
        requested_by=options.requested_by,
    )
    outcome = _NEVER_STARTED
    try:
        seating.prepare()
        if detached:
            detached(launched.run)
        outcome = supervisor.run(seating.command, launched.mark)
    finally:
        with suppress(Refusal):  # Then the daemon records the end when it sees us gone.
            desk.finish(outcome.exit_code, outcome.stopped)
    return outcome.exit_code
