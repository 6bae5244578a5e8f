"""Follows each run's supervisor, and records the run's end however it comes."""

import logging
import os

import trio

from mosaic_broker.config.variables import T3
from mosaic_broker.daemon.broker import Broker
from mosaic_broker.daemon.last_lines import last_lines
from mosaic_broker.daemon.live_runs import LiveRun
from mosaic_broker.host import processes
from mosaic_broker.host.processes import Process
from mosaic_broker.host.waiting import first_of
from mosaic_broker.launching import environment
from mosaic_broker.rules.callers import Run
from mosaic_broker.rules.runs import claims
from mosaic_broker.rules.runs import queries as run_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import short

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5


async def recover(broker: Broker) -> None:
    """Takes up the runs that outlived the last daemon, and ends those that did not."""
    dead = []
    for run in run_queries.live_runs(broker.read()):
        if not follow(broker, run):
            dead.append(run)
            continue
        broker.runs[run.pid].activity.saw("working")  # An idle one is about to wait again.
        broker.runs[run.pid].activity.tool_since = 0  # It may be in a long tool call.
        broker.runs[run.pid].briefed = True
    await _record_ends(broker, dead)


def follow(broker: Broker, run: Run) -> bool:
    """Whether the supervisor lives. Either way, the run's end will be recorded."""
    supervisor = supervisor_of(run)
    live = LiveRun(run, supervisor) if supervisor else None
    if live:
        broker.runs[run.pid] = live
        _take_shell_secrets(broker, run)
    broker.nursery.start_soon(_await_end, broker, run, live)
    return live is not None


def _take_shell_secrets(broker: Broker, run: Run) -> None:
    """From its supervisor, so that what the daemon starts has them too. It may lack a proxy."""
    passed = broker.config.passed_variables()
    for name, value in processes.environment(run.pid).items():
        if environment.is_proxy(name) and "@" in value:
            os.environ.setdefault(name, value)
            broker.shell_secrets[name] = value
        elif name in passed:
            broker.shell_secrets[name] = value


def supervisor_of(run: Run) -> Process | None:
    """For the caller to close."""
    return Process.find(run.pid, run.start_time) if run.boot_id == processes.boot_id() else None


async def reap(broker: Broker) -> None:
    """Records the end of each run that has just died, so that an answer never lags the kernel."""
    dead = [live.record for live in broker.runs.values() if not live.supervisor.alive]
    await _record_ends(broker, dead)


async def _await_end(broker: Broker, run: Run, live: LiveRun | None) -> None:
    if live:
        await trio.lowlevel.wait_readable(live.supervisor.descriptor)
    while not run_queries.has_ended(broker.read(), run):
        try:
            await broker.bus.submit(lambda tx: _vanish(tx, broker, [run]))
        except Refusal:  # A full disk. The role stays held until the end can be written.
            await first_of(broker.bus.next_commit(), seconds=_RETRY_SECONDS)
    log.info("run %s of %s/%s ended", short(run.id), run.business, run.role)
    if live:
        live.supervisor.close()
        if broker.runs.get(run.pid) is live:
            del broker.runs[run.pid]


async def _record_ends(broker: Broker, dead: list[Run]) -> None:
    if dead:
        await broker.note(lambda tx: _vanish(tx, broker, dead))


def _vanish(tx: Ledger, broker: Broker, dead: list[Run]) -> None:
    for run in dead:
        lines = last_lines(broker, run) if run_queries.is_headless(tx, run) else ""
        reason = "stopped" if run.harness == T3 else "vanished"  # T3 ends a session by killing it.
        claims.end(tx, broker.config, run, None, reason, lines=lines)
