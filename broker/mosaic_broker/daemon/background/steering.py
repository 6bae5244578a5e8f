"""Starts, stops and pauses runs, as their stored effects say. The launcher does the work."""

import os
import signal
import subprocess
from contextlib import closing

import trio

from mosaic_broker.daemon.background import liveness
from mosaic_broker.daemon.broker import Broker
from mosaic_broker.daemon.lanes import Setback
from mosaic_broker.host import processes, programs
from mosaic_broker.host.processes import Process
from mosaic_broker.launching.remembering import Shell
from mosaic_broker.launching.signals import PAUSE, RESUME
from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.effects import Pending
from mosaic_broker.rules.mail import delivery
from mosaic_broker.rules.runs import crashes, orders
from mosaic_broker.rules.runs import queries as run_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import DaemonUnreachable, LaunchRefused, Refusal
from mosaic_schema.wire import BUS

#: A supervisor gives its run five seconds. One that outstays this is itself stuck.
_KILL_AFTER_SECONDS = 10


class Steering:
    """The performer for the effects in `rules.runs.orders`."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def perform(self, pending: Pending, *, awaited: bool) -> None:
        match effect := pending.effect:
            case orders.Launch():
                await self._launch(pending.seq, effect)
            case orders.Stop() | orders.Pause():
                run = run_queries.run_record(self._broker.read(), effect.run)
                if supervisor := liveness.supervisor_of(run):
                    with closing(supervisor):
                        await _signal(supervisor, effect)

    def abandon(self, tx: Ledger, pending: Pending, refusal: Refusal, *, awaited: bool) -> None:
        if isinstance(launch := pending.effect, orders.Launch):
            asker = Actor(self._broker.config.even_if_removed(launch.business), launch.requested_by)
            if asker.role in asker.business.roles:
                body = f"Your launch of {launch.role} failed. The human has been told why."
                delivery.notify(tx, asker, asker.role, "BLOCKED", body)

    async def _launch(self, seq: int, launch: orders.Launch) -> None:
        """Only names go on the command line. The launcher takes the command from the settings."""
        if run_queries.started_by(self._broker.read(), seq):
            return
        command = [
            *(*programs.BUSCTL, "launch", launch.role),
            *("--detach", "--business", launch.business, "--effect", str(seq)),
            *("--requested-by", launch.requested_by),
            *(("--project", launch.project) if launch.project else ()),
            *["--again"] * launch.again,
            *["--fresh"] * launch.fresh,
        ]
        shell = Shell.recall(self._broker.config.data_root)
        try:
            done = await trio.run_process(
                command,
                stdout=subprocess.DEVNULL,
                capture_stderr=True,
                check=False,
                start_new_session=True,
                env=os.environ | self._broker.shell_secrets | shell.env,
                umask=shell.umask,
            )
        except OSError as error:
            raise Setback(LaunchRefused(f"The launcher could not start: {error}")) from None
        if launch.requested_by == BUS and _is_moot(self._broker.read(), launch):
            return
        run = run_queries.started_by(tx := self._broker.read(), seq)
        # The launcher that an earlier daemon started may have come first.
        if done.returncode and not (run and not run_queries.has_ended(tx, run)):
            refusal = LaunchRefused(done.stderr.decode(errors="replace").strip())
            raise Setback(refusal) if done.returncode == DaemonUnreachable.exit_status else refusal


def _is_moot(tx: Ledger, launch: orders.Launch) -> bool:
    """The role has had a run since, or the human has stopped it meanwhile."""
    run = run_queries.latest_run(tx, launch.business, launch.role)
    ordered = run and run_queries.latest_event(tx, run, "restart.ordered")[0]
    return not ordered or crashes.was_called_off(tx, launch.business, launch.role)


async def _signal(supervisor: Process, effect: orders.Stop | orders.Pause) -> None:
    if isinstance(effect, orders.Pause):
        supervisor.signal(PAUSE if effect.paused else RESUME)
        return
    supervisor.signal(signal.SIGTERM)
    supervisor.signal(signal.SIGCONT)
    with trio.move_on_after(_KILL_AFTER_SECONDS):
        await trio.lowlevel.wait_readable(supervisor.descriptor)
    if supervisor.alive:
        processes.signal_all(processes.descendants(supervisor.pid), signal.SIGKILL)
        supervisor.signal(signal.SIGKILL)
