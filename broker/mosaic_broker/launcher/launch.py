"""A launch from start to finish: plan, check, record, run, report."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from mosaic_broker.config.variables import Settings
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.scopes import Limits
from mosaic_broker.host.spools import spools
from mosaic_broker.launcher.egress import Egress
from mosaic_broker.launcher.environment import secret
from mosaic_broker.launcher.harnesses.interface import Harness
from mosaic_broker.launcher.headless import Driver, Hosted, Reporter
from mosaic_broker.launcher.preparation import Options, Preparation, work_out
from mosaic_broker.launcher.proxy.policies import Home
from mosaic_broker.launcher.saved_launch import remember_options, remember_shell
from mosaic_broker.launcher.screens import Screen
from mosaic_broker.launcher.supervisor import STOPPED, Contact, Outcome, Supervisor
from mosaic_broker.launcher.transcript import Transcript
from mosaic_schema.errors import OutcomeUnknown, Refusal
from mosaic_schema.inert import one_line, short
from mosaic_schema.runs import Launched

if TYPE_CHECKING:
    from mosaic_broker.launcher.proxy.server import Proxy

_STARVED = "It ran out of memory. Raise `limits.memoryMegabytes` if its work needs more."
_NEVER_STARTED = Outcome(127, stopped=False)
#: An interactive harness that fails within this time has failed to start.
_START_SECONDS = 15
_VERSION_SECONDS = _RESTART_SECONDS = 20


def launch(
    bus: LocalBus, options: Options, detached: Callable[[str, bool], None] | None = None
) -> int:
    """Runs the role's command to its end, and returns its exit code.

    `detached` is told the run's id, and whether it is headless, just before the command starts.
    """
    plan = bus.plan(options.role, options.project, business=options.business)
    preparation = work_out(bus.places, plan, options, detached=detached is not None)
    if not detached:
        remember_shell(plan, options)
    contact = Contact(bus.places, preparation.wiring.folder)
    settings, egress = preparation.settings, preparation.egress
    limits = Limits.set(settings.memory_megabytes, settings.processes) if detached else None
    supervisor = Supervisor(contact, limits)
    guards = replace(
        preparation.command.guards,
        metered=bool(egress and egress.model_url),
        memory_megabytes=limits.megabytes if limits else None,
        processes=limits.processes if limits else None,
    )
    record = partial(
        bus.launch,
        plan.role,
        plan.digest,
        preparation.command.cwd,
        str(preparation.workspace.path),
        confined=preparation.command.confined,
        harness=settings.harness if preparation.harness else "command",
        business=plan.business,
        project=plan.project,
        unit=options.unit,
        address=options.address,
        source_revision=options.source_revision,
        detached=detached is not None,
        requested_by=options.requested_by,
        headless=preparation.headless or None,
        effect=options.effect,
        guards=guards,
    )
    try:
        launched = record()
    except OutcomeUnknown:
        if not (recorded := contact.check_in(patience=_RESTART_SECONDS)):
            raise
        launched = recorded
    if options.fresh:
        launched.conversation = None
    outcome, problem, starved = _NEVER_STARTED, None, None
    try:
        if detached:
            remember_options(Path(plan.data_root), replace(options, project=plan.project))
        prepared = supervisor.prepare(lambda: preparation.prepare(partial(_hosts, bus, settings)))
        if detached:
            detached(launched.run, preparation.headless)
        spool = spools(Path(plan.data_root)) / launched.run
        with preparation.workspace.in_use(), _proxy(bus, egress, spool) as supervisor.proxy:
            if not prepared:
                outcome = STOPPED
            elif (harness := preparation.harness) and preparation.headless:
                outcome, problem = _drive(bus, supervisor, preparation, harness, launched)
            else:
                outcome, problem = _run(supervisor, preparation, launched)
        if limits and limits.ran_out_of_memory and outcome.exit_code and not outcome.stopped:
            starved, problem = True, _STARVED
        if contact.problem:
            outcome, problem = STOPPED._replace(stopped=False), contact.problem
            print(f"busctl: {problem}", file=sys.stderr)
    finally:
        with suppress(Refusal):  # Then the daemon records the end when it sees us gone.
            bus.finish(outcome.exit_code, outcome.stopped, problem, starved)
    return outcome.exit_code


def _hosts(bus: LocalBus, settings: Settings) -> list[str]:
    return bus.permits().hosts if settings.is_sealed else []


@contextmanager
def _proxy(bus: LocalBus, egress: Egress | None, spool: Path) -> Iterator["Proxy | None"]:
    if not egress:
        yield None
        return
    from mosaic_broker.launcher.proxy.server import Proxy  # With trio and httpx, it takes 15 MB.

    with Proxy(egress.policy, Home(bus.places.operator_socket, spool)) as proxy:
        if egress.listener:
            proxy.serve(egress.listener)
        yield proxy


def _run(
    supervisor: Supervisor, preparation: Preparation, launched: Launched
) -> tuple[Outcome, str | None]:
    began = time.monotonic()
    outcome = supervisor.run(preparation.command, launched.mark)
    at_once = time.monotonic() - began < _START_SECONDS
    if not (preparation.harness and outcome.exit_code and at_once) or outcome.stopped:
        return outcome, None
    problem = _failed_start(preparation, preparation.harness)
    print(f"busctl: {problem}", file=sys.stderr)
    return outcome, problem


def _drive(
    bus: LocalBus,
    supervisor: Supervisor,
    preparation: Preparation,
    harness: Harness,
    launched: Launched,
) -> tuple[Outcome, str | None]:
    plan = harness.plan
    Screen(bus.places, plan.business, plan.role).forget()  # `logs` is to show this run.
    where = Path(plan.data_root), plan.business, plan.role
    transcript = Transcript(*where, shown_on=2 if harness.hosted else 1)
    transcript.keep_out(secret(plan, service) for service in plan.credentials)
    for conversation in [None] if harness.hosted else dict.fromkeys([launched.conversation, None]):
        how = f"resumes the conversation {conversation}" if conversation else "starts afresh"
        driver = Driver(harness, conversation, reporter := Reporter(bus.places), transcript)
        if harness.hosted:
            how, driver = "is started by T3", Hosted(harness, reporter, transcript)
        transcript.write(f"run {short(launched.run)}: {harness.name} {how}")
        resuming = harness.resuming(conversation) if conversation else []
        outcome = supervisor.run(
            preparation.running(preparation.inner + resuming), launched.mark, driver
        )
        driver.finish()
        if outcome.stopped or driver.stopping:
            transcript.write(f"run {short(launched.run)} was stopped")
            return outcome._replace(stopped=True), None
        if driver.started:
            break
    problem = f"{harness.name} exited by itself." if driver.started else ""
    problem = " ".join([problem or _failed_start(preparation, harness), *driver.last_words])
    transcript.write(f"run {short(launched.run)} ended with status {outcome.exit_code}", problem)
    return outcome._replace(exit_code=outcome.exit_code or 1), problem


def _failed_start(preparation: Preparation, harness: Harness) -> str:
    command, version = preparation.running([harness.name, "--version"]), ""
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
