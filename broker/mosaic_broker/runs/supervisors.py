"""The daemon's side of each run's supervisor, which is a process of its own.

It follows the supervisor by a pidfd, and so records the run's end however that comes. It launches,
stops and pauses runs as their stored orders say. And it collects what an ended run has left: its
last lines, and the counts of tokens that it could not report.
"""

import logging
import os
import re
import shutil
import signal
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import trio

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Config
from mosaic_broker.config.variables import T3
from mosaic_broker.host import files, processes
from mosaic_broker.host.places import Places
from mosaic_broker.host.processes import Process
from mosaic_broker.host.spools import Spool, spools
from mosaic_broker.host.waiting import first_of
from mosaic_broker.launcher import environment
from mosaic_broker.launcher.saved_launch import Shell
from mosaic_broker.launcher.screens import Screen
from mosaic_broker.launcher.supervisor import PAUSE, RESUME
from mosaic_broker.launcher.transcript import Transcript
from mosaic_broker.mail import delivery
from mosaic_broker.runs import last_seen, lifecycle, orders, queries, restarts
from mosaic_broker.server import events
from mosaic_broker.server.broker import Broker, LiveRun
from mosaic_broker.server.callers import CLAIMS, Actor, Holder, Run
from mosaic_broker.server.effect_runner import TryAgain
from mosaic_broker.server.effects import Pending
from mosaic_broker.spending import budgets, prices
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.egress import Account, Use
from mosaic_schema.errors import DaemonUnreachable, LaunchRefused, Refusal
from mosaic_schema.inert import one_line, short
from mosaic_schema.wire import BUS

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5

#: A supervisor gives its run five seconds. One that outstays this is itself stuck.
_KILL_AFTER_SECONDS = 10

_LINES, _WIDTH = 12, 200
_FULL_DISK = re.compile(f"DiskFull|{files.FULL_DISK}")
_LEAST_FREE_BYTES = 2**20
#: How `busctl` opens a refusal.
_PREFIX = re.compile(r"^busctl: (\w+: )?", re.MULTILINE)


async def recover(broker: Broker) -> None:
    """Takes up the runs that outlived the last daemon, and ends those that did not."""
    dead = []
    for run in queries.live_runs(broker.read()):
        if not follow(broker, run):
            dead.append(run)
            continue
        live = broker.runs[run.pid]
        live.activity.saw("working")  # An idle one is about to wait again.
        live.activity.tool_since = 0  # It may be in a long tool call.
        live.briefed = True
    last_seen.restore(broker.places, broker.activities)
    await _record_ends(broker, dead)


def follow(broker: Broker, run: Run) -> bool:
    """Whether the supervisor lives. Either way, the run's end will be recorded."""
    supervisor = supervisor_of(run)
    live = LiveRun(run, supervisor) if supervisor else None
    if live:
        broker.runs[run.pid] = live
        broker.shell_secrets |= _shell_secrets(broker.config, run)
    broker.nursery.start_soon(_await_end, broker, run, live)
    return live is not None


def _shell_secrets(config: Config, run: Run) -> dict[str, str]:
    """From its supervisor, so that what the daemon starts has them too. It may lack a proxy."""
    found, passed = {}, config.passed_variables()
    for name, value in processes.environment(run.pid).items():
        if environment.is_proxy(name) and "@" in value:
            os.environ.setdefault(name, value)
            found[name] = value
        elif name in passed:
            found[name] = value
    return found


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
    while not queries.has_ended(broker.read(), run):
        try:
            await broker.bus.submit(
                lambda tx: _end_vanished(tx, broker.config, broker.places, [run])
            )
        except Refusal:  # A full disk. The role stays held until the end can be written.
            await first_of(broker.bus.next_commit(), seconds=_RETRY_SECONDS)
    log.info("run %s of %s/%s ended", short(run.id), run.business, run.role)
    if live:
        live.supervisor.close()
        if broker.runs.get(run.pid) is live:
            del broker.runs[run.pid]


async def _record_ends(broker: Broker, dead: list[Run]) -> None:
    if dead:
        await broker.note(lambda tx: _end_vanished(tx, broker.config, broker.places, dead))


def _end_vanished(tx: Ledger, config: Config, places: Places, dead: list[Run]) -> None:
    for run in dead:
        lines = last_lines(config, places, run) if queries.is_headless(tx, run) else ""
        reason = "stopped" if run.harness == T3 else "vanished"  # T3 ends a session by killing it.
        lifecycle.end(tx, config, run, None, reason, lines=lines)


class RunOrders:
    """Performs the effects in `orders`. The launcher does the work."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def perform(self, pending: Pending, *, awaited: bool) -> None:
        effect = pending.effect
        match effect:
            case orders.Launch():
                await self._launch(pending.seq, effect)
            case orders.Stop() | orders.Pause():
                run = queries.run_record(self._broker.read(), effect.run)
                if supervisor := supervisor_of(run):
                    with closing(supervisor):
                        await _signal(supervisor, effect)

    def abandon(self, tx: Ledger, pending: Pending, refusal: Refusal, *, awaited: bool) -> None:
        if isinstance(launch := pending.effect, orders.Launch):
            asker = Actor(self._broker.config.even_if_removed(launch.business), launch.requested_by)
            facts = {"role": launch.role, "excerpt": refusal.message[:1000]}
            seat = f"{launch.business}/{launch.role}"
            events.record(tx, Actor(asker.business, BUS), "launch.failed", seat, **facts)
            if asker.role in asker.business.roles:
                body = f"Your launch of {launch.role} failed. The human has been told why."
                delivery.notify(tx, asker, asker.role, "BLOCKED", body)

    async def _launch(self, seq: int, launch: orders.Launch) -> None:
        """Only names go on the command line. The launcher takes the command from the settings."""
        if queries.started_by(self._broker.read(), seq):
            return
        command = [
            *(*processes.BUSCTL, "launch", launch.role),
            *("--detach", "--business", launch.business, "--effect", str(seq)),
            *("--requested-by", launch.requested_by),
        ]
        if launch.project:
            command += ["--project", launch.project]
        if launch.again:
            command.append("--again")
        if launch.fresh:
            command.append("--fresh")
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
            raise TryAgain(LaunchRefused(f"The launcher could not start: {error}")) from None
        tx = self._broker.read()
        if launch.requested_by == BUS and _is_moot(tx, launch):
            return
        run = queries.started_by(tx, seq)
        # The launcher that an earlier daemon started may have come first.
        if done.returncode and not (run and not queries.has_ended(tx, run)):
            said = done.stderr.decode(errors="replace").strip()
            refusal = LaunchRefused(_PREFIX.sub("", said) or f"The launcher of {launch.role} died.")
            if launch.requested_by == BUS and _lacks_room(said, self._broker.config.data_root):
                raise TryAgain(refusal, outage=True)
            raise TryAgain(refusal) if done.returncode == DaemonUnreachable.exit_status else refusal


def _lacks_room(said: str, data_root: Path) -> bool:
    """The launcher may not say so, and there may be room again by now. So both are asked."""
    return bool(_FULL_DISK.search(said)) or shutil.disk_usage(data_root).free < _LEAST_FREE_BYTES


def _is_moot(tx: Ledger, launch: orders.Launch) -> bool:
    """The role has had a run since, or the human has stopped it meanwhile."""
    run = queries.latest_run(tx, launch.business, launch.role)
    ordered = run and queries.has_event(tx, run, "restart.ordered")
    return not ordered or restarts.was_called_off(tx, launch.business, launch.role)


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


def last_lines(config: Config, places: Places, run: Run, *, headless: bool = True) -> str:
    """The end of what a run has shown, for a notice. Empty if a secret could be left in it.

    A terminal is read by asking tmux, which blocks.
    """
    transcript = Transcript(config.data_root, run.business, run.role)
    try:
        if headless:
            text = transcript.text()
        else:
            held = Holder.of(run, config).seat.credentials.items()
            transcript.keep_out([credentials.read(secret, name, []) for name, secret in held])
            text = Screen(places, run.business, run.role).text() if run.detached else None
    except (Refusal, OSError):
        return ""
    lines = [line for line in transcript.censored(text or "").splitlines() if line.strip()]
    return "\n".join(one_line(line, _WIDTH) for line in lines[-_LINES:])


async def collect_counts(broker: Broker) -> None:
    """Records the counts that a run left behind, because it ended while the daemon was away."""
    while True:
        ended = broker.bus.next_commit(CLAIMS)
        for folder in spools(broker.config.data_root).glob("*"):
            tx = broker.read()
            run = queries.find_run(tx, folder.name)
            if run and queries.has_ended(tx, run):
                with suppress(Refusal):  # A full disk. The files stay for the next time.
                    if uses := Spool(folder).read():
                        await _count(broker, run, uses)
                    shutil.rmtree(folder, ignore_errors=True)
        await ended.wait()


async def _count(broker: Broker, run: Run, uses: list[Use]) -> None:
    costs = await prices.of_uses(broker, run, uses)
    await broker.bus.submit(
        lambda tx: budgets.account(tx, broker.config, run, Account(uses), costs)
    )
