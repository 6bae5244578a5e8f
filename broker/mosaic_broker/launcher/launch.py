"""A launch from start to finish.

It asks the daemon for the role's plan, and works out the command (preparation.py). Then it has the
daemon record the run, which takes the role. Only then does it touch the disk: the clone, the home
and the project's set-up. It runs the command under a supervisor, and reports how that ended.
"""

import json
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio
from msgspec.structs import astuple, replace

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.children import captured
from mosaic_broker.host.processes import module_command
from mosaic_broker.host.scopes import Limits
from mosaic_broker.host.spools import Spool, spools
from mosaic_broker.host.waiting import blocking
from mosaic_broker.launcher import task_branch
from mosaic_broker.launcher.commands import Command
from mosaic_broker.launcher.egress import uses_subscription
from mosaic_broker.launcher.environment import secret
from mosaic_broker.launcher.harnesses.interface import Harness
from mosaic_broker.launcher.headless import Driver, Hosted
from mosaic_broker.launcher.preparation import Options, Preparation
from mosaic_broker.launcher.proxy.metering import Meter
from mosaic_broker.launcher.proxy.policies import Daemon
from mosaic_broker.launcher.proxy.server import Proxy, open_proxy
from mosaic_broker.launcher.reporter import Reporter
from mosaic_broker.launcher.saved_launch import remember_options, remember_shell
from mosaic_broker.launcher.screens import Screen
from mosaic_broker.launcher.supervisor import STOPPED, Contact, Outcome, Supervisor, open_supervisor
from mosaic_broker.launcher.transcript import Transcript
from mosaic_schema.activity import TurnOrder
from mosaic_schema.errors import OutcomeUnknown, Refusal
from mosaic_schema.inert import one_line, short
from mosaic_schema.runs import Launched

_OUT_OF_MEMORY = "It ran out of memory. Raise `limits.memoryMegabytes` if its work needs more."
_NEVER_STARTED = Outcome(127)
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
    preparation = Preparation(bus.places, plan, options, detached=detached is not None)
    if not detached:
        remember_shell(plan, options)
    return trio.run(_Launch(bus, options, preparation, detached).run)


@dataclass
class _Launch:
    bus: LocalBus
    options: Options
    preparation: Preparation
    detached: Callable[[str, bool], None] | None

    async def run(self) -> int:
        settings = self.preparation.settings
        contact = Contact(self.bus.places, self.preparation.run_files.folder)
        limits = None
        if self.detached:
            limits = Limits.set(settings.memory_megabytes, settings.processes)
        async with open_supervisor(contact, limits) as supervisor:
            launched = await self._record(contact, limits)
            outcome = _NEVER_STARTED
            out_of_memory = None
            try:
                outcome = await self._supervise(supervisor, launched)
                if outcome.failed and limits and limits.ran_out_of_memory:
                    out_of_memory = True
                    outcome = outcome._replace(problem=_OUT_OF_MEMORY)
                if contact.problem:
                    outcome = Outcome(STOPPED.exit_code, problem=contact.problem)
                    print(f"busctl: {contact.problem}", file=sys.stderr)
            finally:
                with suppress(Refusal):  # Then the daemon records the end when it sees us gone.
                    self.bus.finish(
                        outcome.exit_code, outcome.stopped, outcome.problem, out_of_memory
                    )
        return outcome.exit_code

    async def _record(self, contact: Contact, limits: Limits | None) -> Launched:
        """Takes the role, or raises the daemon's refusal."""
        preparation, options = self.preparation, self.options
        plan, command = preparation.plan, preparation.command
        guards = replace(
            command.guards,
            metered=bool(preparation.egress and preparation.egress.model_url),
            subscription=uses_subscription(plan, preparation.egress, command.env),
            memory_megabytes=limits.megabytes if limits else None,
            processes=limits.processes if limits else None,
        )
        try:
            return self.bus.launch(
                plan.role,
                plan.digest,
                command.cwd,
                str(preparation.workspace.path),
                confined=command.confined,
                harness=preparation.settings.harness if preparation.harness else "command",
                business=plan.business,
                project=plan.project,
                unit=options.unit,
                address=options.address,
                source_revision=options.source_revision,
                detached=self.detached is not None,
                requested_by=options.requested_by,
                headless=preparation.headless or None,
                effect=options.effect,
                guards=guards,
            )
        except OutcomeUnknown:
            if recorded := await contact.check_in(timeout=_RESTART_SECONDS):
                return recorded
            raise

    async def _supervise(self, supervisor: Supervisor, launched: Launched) -> Outcome:
        preparation, plan = self.preparation, self.preparation.plan
        if self.detached:
            remember_options(Path(plan.data_root), replace(self.options, project=plan.project))
        prepared = await supervisor.prepare(partial(preparation.prepare, self.bus))
        if self.detached:
            self.detached(launched.run, preparation.headless)
        if not prepared:
            return STOPPED
        with preparation.workspace.in_use():
            async with self._proxy(launched) as proxy:
                run = partial(supervisor.run, mark=launched.mark, proxy=proxy)
                if preparation.harness and preparation.headless:
                    return await self._run_headless(run, preparation.harness, launched)
                return await self._run_plain(run)

    def _proxy(self, launched: Launched) -> AbstractAsyncContextManager[Proxy | None]:
        if not (egress := self.preparation.egress):
            return nullcontext()
        daemon = Daemon(str(self.bus.places.operator_socket))
        spool = Spool(spools(Path(self.preparation.plan.data_root)) / launched.run)
        return open_proxy(egress.policy, daemon, Meter(daemon, spool), egress.listener)

    async def _run_plain(self, run: Callable[..., Awaitable[Outcome]]) -> Outcome:
        """A plain command, or a harness in its own terminal."""
        began = time.monotonic()
        outcome = await run(self.preparation.command)
        at_once = time.monotonic() - began < _START_SECONDS
        if not (self.preparation.harness and outcome.failed and at_once):
            return outcome
        problem = await blocking(self._failed_start, self.preparation.harness)
        print(f"busctl: {problem}", file=sys.stderr)
        return outcome._replace(problem=problem)

    async def _run_headless(
        self, run: Callable[..., Awaitable[Outcome]], harness: Harness, launched: Launched
    ) -> Outcome:
        """One process after another, each with one conversation."""
        places, plan = self.bus.places, harness.plan
        Screen(places, plan.business, plan.role).forget()  # `logs` is to show this run.
        transcript = Transcript(
            Path(plan.data_root), plan.business, plan.role, shown_on=2 if harness.hosted else 1
        )
        transcript.keep_out(secret(plan, service) for service in plan.credentials)
        name = f"run {short(launched.run)}"
        bus = Reporter(
            places, fresh=self.options.fresh, has_clone=not self.preparation.workspace.shared
        )
        turn = None if harness.hosted else await bus.due_turn()
        driver_class = Hosted if harness.hosted else Driver
        while True:
            driver = driver_class(harness, bus, transcript, turn)
            how = "is started by T3" if harness.hosted else "starts afresh"
            if turn and turn.conversation:
                how = f"resumes the conversation {turn.conversation}"
            transcript.write(f"{name}: {harness.name} {how}")
            outcome = await run(self._command_for(harness, turn), driver=driver)
            if outcome.stopped or driver.stopping:
                transcript.write(f"{name} was stopped")
                return outcome._replace(stopped=True)
            if driver.handed_over:
                turn = driver.handed_over
            elif turn and turn.conversation and not driver.started:  # It cannot be resumed.
                turn = replace(turn, conversation=None)
            else:
                break
        problem = f"{harness.name} exited by itself."
        if not driver.started:
            problem = await blocking(self._failed_start, harness)
        problem = " ".join([problem, *driver.last_words])
        transcript.write(f"{name} ended with status {outcome.exit_code}", problem)
        return Outcome(outcome.exit_code or 1, problem=problem)

    def _command_for(self, harness: Harness, turn: TurnOrder | None) -> Command:
        inner = list(self.preparation.inner)
        if turn and turn.conversation:
            inner += harness.resuming(turn.conversation)
        if turn and turn.git:
            target = json.dumps(astuple(turn.git))
            inner = [*module_command(task_branch.__name__), target, *inner]
        return self.preparation.sandboxed(inner)

    def _failed_start(self, harness: Harness) -> str:
        command = self.preparation.sandboxed([harness.name, "--version"])
        version = ""
        with suppress(OSError, subprocess.TimeoutExpired):
            version = captured(
                command.argv,
                env=command.env,
                cwd=command.cwd,
                start_new_session=True,
                timeout=_VERSION_SECONDS,
            ).stdout.strip()
        return (
            f"{harness.name} did not start. Its version is {one_line(version, 80) or 'unknown'}, "
            f"and Mosaic Bus was tested with {harness.tested_version}. "
            "Install that one if they differ."
        )
