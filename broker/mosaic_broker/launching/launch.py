"""A launch from start to finish: plan, check, record, run, report."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mosaic_broker.desk import Desk
from mosaic_broker.launching.harnesses.interface import Harness
from mosaic_broker.launching.headless.driver import Driver
from mosaic_broker.launching.headless.reporter import Reporter
from mosaic_broker.launching.headless.transcript import Transcript
from mosaic_broker.launching.screens import Screen
from mosaic_broker.launching.seating import Options, Seating, seat, secret
from mosaic_broker.launching.supervisor import Outcome, Supervisor
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import one_line, short
from mosaic_schema.runs import Launched

_NEVER_STARTED = Outcome(127, stopped=False)
#: An interactive harness that fails within this time has failed to start.
_START_SECONDS = 15
_VERSION_SECONDS = 20


def launch(
    desk: Desk, options: Options, detached: Callable[[str, bool], None] | None = None
) -> int:
    """Runs the role's command to its end, and returns its exit code.

    `detached` is told the run's id, and whether it is headless, just before the command starts.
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
        harness=seating.harness.name if seating.harness else "command",
        business=plan.business,
        project=plan.project,
        unit=options.unit,
        address=options.address,
        source_revision=options.source_revision,
        detached=detached is not None,
        requested_by=options.requested_by,
        headless=seating.headless or None,
    )
    if options.fresh:
        launched.conversation = None
    outcome, problem = _NEVER_STARTED, None
    try:
        seating.prepare()
        if detached:
            detached(launched.run, seating.headless)
        if seating.harness and seating.headless:
            outcome, problem = _drive(desk, supervisor, seating, seating.harness, launched)
        else:
            outcome, problem = _run(supervisor, seating, launched)
    finally:
        with suppress(Refusal):  # Then the daemon records the end when it sees us gone.
            desk.finish(outcome.exit_code, outcome.stopped, problem)
    return outcome.exit_code


def _run(
    supervisor: Supervisor, seating: Seating, launched: Launched
) -> tuple[Outcome, str | None]:
    began = time.monotonic()
    outcome = supervisor.run(seating.command, launched.mark)
    at_once = time.monotonic() - began < _START_SECONDS
    if not (seating.harness and outcome.exit_code and at_once) or outcome.stopped:
        return outcome, None
    problem = _failed_start(seating, seating.harness)
    print(f"busctl: {problem}", file=sys.stderr)
    return outcome, problem


def _drive(
    desk: Desk, supervisor: Supervisor, seating: Seating, harness: Harness, launched: Launched
) -> tuple[Outcome, str | None]:
    plan = harness.plan
    Screen(desk.places, plan.business, plan.role).forget()  # `logs` is to show this run.
    transcript = Transcript(Path(plan.data_root), plan.business, plan.role)
    transcript.keep_out(secret(plan, service) for service in plan.credentials)
    for conversation in dict.fromkeys([launched.conversation, None]):
        how = f"resumes the conversation {conversation}" if conversation else "starts afresh"
        transcript.write(f"run {short(launched.run)}: {harness.name} {how}")
        driver = Driver(harness, conversation, Reporter(desk.places), transcript)
        resuming = harness.resuming(conversation) if conversation else []
        outcome = supervisor.run(seating.running(seating.inner + resuming), launched.mark, driver)
        driver.finish()
        if outcome.stopped or driver.stopping:
            transcript.write(f"run {short(launched.run)} was stopped")
            return outcome._replace(stopped=True), None
        if driver.started:
            break
    problem = f"{harness.name} exited by itself." if driver.started else ""
    problem = " ".join([problem or _failed_start(seating, harness), *driver.last_words])
    transcript.write(f"run {short(launched.run)} ended with status {outcome.exit_code}", problem)
    return outcome._replace(exit_code=outcome.exit_code or 1), problem


def _failed_start(seating: Seating, harness: Harness) -> str:
    command, version = seating.running([harness.name, "--version"]), ""
    with suppress(OSError, subprocess.TimeoutExpired):
        version = subprocess.run(
            command.argv,
            env=command.env,
            cwd=command.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_VERSION_SECONDS,
            start_new_session=True,
        ).stdout.strip()
    return (
        f"{harness.name} did not start. Its version is {one_line(version, 80) or 'unknown'}, and "
        f"Mosaic Bus was tested with {harness.tested_version}. Install that one if they differ."
    )
