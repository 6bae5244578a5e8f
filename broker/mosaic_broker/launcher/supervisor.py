"""Runs a command as a run: passes signals on to it, adopts its orphans, and leaves nothing behind.

A supervisor is one process with one trio loop. Each task in it has an owner that ends it:

    open_supervisor    takes signals, and keeps in `Contact` with the daemon
      open_proxy       serves the run's connections (proxy/server.py)
        run            relays the `Terminal`, or has a `Driver` speak to the command (headless.py)

The daemon steers a supervisor by signals: SIGTERM stops the run, and `PAUSE` and `RESUME` make it
ask the daemon which of the two is wanted. It knows the supervisor by the process that connects,
so calls on the run's behalf must come from this process.

The process is a subreaper, so every orphan of the run stays its descendant and can be found,
frozen and killed. It collects them with `waitpid(-1)`, so nothing else may start a process while a
command runs. The command is started from the main thread, and not with trio's `open_process`,
because bubblewrap dies with the thread that started it.
"""

import fcntl
import math
import os
import resource
import signal
import subprocess
import termios
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple

import trio

from mosaic_broker.host import processes
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.host.scopes import Limits
from mosaic_broker.host.waiting import background_tasks, blocking
from mosaic_broker.launcher.commands import Command, guarded
from mosaic_broker.launcher.headless import Driver
from mosaic_broker.launcher.proxy.server import Proxy
from mosaic_broker.launcher.terminal import Terminal, interactive
from mosaic_schema.errors import NotARun, Refusal
from mosaic_schema.runs import CheckedIn

PAUSE, RESUME = signal.SIGUSR1, signal.SIGUSR2
_STOPS = (signal.SIGTERM, signal.SIGHUP)
_INTERRUPTS = (signal.SIGINT, signal.SIGQUIT)

_GRACE_SECONDS = 5
_POLL_SECONDS = 1
_UNKNOWN = "The daemon has no record of this run, as after restoring a backup. So it was ended."
_CLEARED = "The runtime folder was cleared, which cut this run off from the bus. So it was ended."


class Outcome(NamedTuple):
    exit_code: int
    stopped: bool = False
    #: What went wrong, for the record and the operator.
    problem: str | None = None

    @property
    def failed(self) -> bool:
        return self.exit_code != 0 and not self.stopped


STOPPED = Outcome(128 + signal.SIGTERM, stopped=True)


@asynccontextmanager
async def open_supervisor(
    contact: "Contact | None" = None, limits: Limits | None = None
) -> AsyncIterator["Supervisor"]:
    """Enter it before the run is recorded: from then on, no signal ends this process unawares."""
    processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
    wanted = (*_STOPS, *_INTERRUPTS, PAUSE, RESUME, signal.SIGWINCH)
    # One that is ignored, as under nohup, stays so.
    numbers = [number for number in wanted if signal.getsignal(number) != signal.SIG_IGN]
    numbers.append(signal.SIGCHLD)
    for number in numbers:
        signal.signal(number, lambda *_: None)  # What trio puts back, for signals that come late.
    with trio.open_signal_receiver(*numbers) as signals:
        async with background_tasks() as tasks:
            supervisor = Supervisor(tasks, contact, limits)
            tasks.start_soon(supervisor.take_signals, signals)
            yield supervisor


class Supervisor:
    def __init__(
        self, tasks: trio.Nursery, contact: "Contact | None", limits: Limits | None
    ) -> None:
        self._tasks, self._contact, self._limits = tasks, contact, limits
        self._child: _Child | None = None
        # What signals have asked for while there was no child.
        self._stop = trio.Event()
        self._paused = False
        self._signalled = trio.Event()

    async def take_signals(self, signals: AsyncIterator[int]) -> None:
        async for number in signals:
            if number in (PAUSE, RESUME):
                # Two signals that come together have no order, so the daemon says which came last.
                wanted = await self._check_in()
                self._paused = wanted.paused if wanted else number == PAUSE
                if self._child:
                    self._child.set_paused(self._paused)
            elif self._child:
                self._child.take_signal(number)
            elif number in (*_STOPS, *_INTERRUPTS):
                self._stop.set()
            self._signalled.set()

    async def prepare(self, work: Callable[[], Awaitable[None]]) -> bool:
        """Does the work unless a stop cuts it short. Returns whether it was done."""

        async def cut_short() -> None:
            await self._stop.wait()
            tasks.cancel_scope.cancel()
            # A thread that waits for git cannot be cancelled. This ends its wait.
            processes.kill_descendants()

        try:
            async with background_tasks() as tasks:
                tasks.start_soon(cut_short)
                await work()
        except Refusal:
            if not self._stop.is_set():
                raise
        if self._stop.is_set():
            _kill_and_reap()
        return not self._stop.is_set()

    async def run(
        self, command: Command, mark: int, proxy: Proxy | None = None, driver: Driver | None = None
    ) -> Outcome:
        """`mark` is the hard RLIMIT_LOCKS that every process of the run is to carry."""
        mark = min(mark, processes.lock_limit(0))
        resource.setrlimit(processes.RLIMIT_LOCKS, (mark, mark))
        if not await self._may_start():
            return STOPPED
        with Terminal() if interactive() and not driver else nullcontext() as terminal:
            async with background_tasks() as tasks:
                try:
                    self._child = _Child(command, terminal, driver, proxy, self._limits)
                    if terminal:
                        tasks.start_soon(terminal.pass_keys)
                        tasks.start_soon(terminal.pass_output)
                    if driver:
                        tasks.start_soon(driver.drive, self._child.process)
                    if self._contact:
                        self._contact.keep(self._tasks)
                    outcome = await self._child.wait()
                finally:
                    self._child = None
                    _kill_and_reap()
                if driver:
                    await driver.finish()
        return outcome

    async def _may_start(self) -> bool:
        """Waits while the run is paused. False if it is to stop before its command has started."""
        while not self._stop.is_set():
            self._signalled = trio.Event()
            if wanted := await self._check_in():
                if wanted.stopping:
                    return False
                self._paused = wanted.paused
            if not (self._paused or self._signalled.is_set()):
                return True
            await self._signalled.wait()
        return False

    async def _check_in(self) -> CheckedIn | None:
        return await self._contact.check_in() if self._contact else None


class _Child:
    """The command's process, and what each signal means for it and its descendants."""

    def __init__(
        self,
        command: Command,
        terminal: Terminal | None,
        driver: Driver | None,
        proxy: Proxy | None,
        limits: Limits | None,
    ) -> None:
        self._confined, self._terminal, self._driver = command.confined, terminal, driver
        self._paused = False
        self._exited = trio.Event()
        #: A stop gives it a deadline, at which the run is killed.
        self._grace = trio.CancelScope()
        # In a sandbox the command takes the terminal, so that Ctrl-C does not reach bubblewrap.
        takes_terminal = terminal and not command.confined

        def before_exec() -> None:
            if limits:
                limits.join()
            if takes_terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        stdio = terminal.inner if terminal else None
        if driver:
            stdio = subprocess.PIPE
        with guarded(command, proxy) as (argv, descriptors):
            self.process = subprocess.Popen(
                argv,
                env=command.env,
                cwd=command.cwd,
                stdin=stdio,
                stdout=stdio,
                stderr=stdio if driver or os.isatty(2) else None,
                pass_fds=descriptors,
                start_new_session=command.confined or stdio is not None,
                preexec_fn=before_exec if takes_terminal or limits else None,
            )

    async def wait(self) -> Outcome:
        with self._grace:
            await self._exited.wait()
            return Outcome(processes.shell_status(self.process.returncode), self._is_stopping)
        return Outcome(128 + signal.SIGKILL, stopped=True)

    def take_signal(self, number: int) -> None:
        if number == signal.SIGCHLD:
            self._reap()
        elif number == signal.SIGWINCH:
            if self._terminal:
                self._terminal.resize()
        elif number in _STOPS or self._driver:
            if self._driver:
                self._driver.stop()
            else:
                self._signal_run(number)
            self._signal_run(signal.SIGCONT)
            self._grace.deadline = min(self._grace.deadline, trio.current_time() + _GRACE_SECONDS)
        elif self._confined or self._terminal or not os.isatty(0):  # Else the terminal told them.
            self._signal_run(number)

    def set_paused(self, paused: bool) -> None:
        if paused == self._paused or self._is_stopping or self.process.returncode is not None:
            return
        self._paused = paused
        if self._driver:
            self._driver.paused = paused
        if paused:
            _freeze(_bubblewrap_processes(self.process.pid) if self._confined else set())
        else:  # Children first, so that no shell sees one of its own stopped.
            processes.signal_all(processes.descendants(os.getpid())[::-1], signal.SIGCONT)

    @property
    def _is_stopping(self) -> bool:
        return self._grace.deadline != math.inf

    def _signal_run(self, number: int) -> None:
        """Bubblewrap is spared, because it would kill the run at once."""
        spared = self.process.pid if self._confined else None
        run = [pid for pid in processes.descendants(os.getpid()) if pid != spared]
        processes.signal_all(run, number)

    def _reap(self) -> None:
        """Collects whatever has exited, orphans too."""
        while self.process.returncode is None:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            if pid == self.process.pid:
                self.process.returncode = os.waitstatus_to_exitcode(status)
        self._exited.set()


def _bubblewrap_processes(outer: int) -> set[int]:
    """Bubblewrap's two processes, once the command has been forked.

    Stopped any sooner, the inner one would not yet be set to die with its supervisor.
    """
    while True:
        inside = processes.descendants(outer)
        if len(inside) >= 2 or processes.stat(outer).state == "Z":
            return {outer, *inside[:1]}
        time.sleep(0.002)


def _freeze(frozen: set[int]) -> None:
    """Stops every descendant not in `frozen`, and then any that were forked meanwhile."""
    while running := [pid for pid in processes.descendants(os.getpid()) if pid not in frozen]:
        processes.signal_all(running, signal.SIGSTOP)
        frozen.update(running)


def _kill_and_reap() -> None:
    gives_up = time.monotonic() + _GRACE_SECONDS  # One may have become another user's, by sudo.
    with suppress(ChildProcessError):
        while time.monotonic() < gives_up:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                processes.kill_descendants()
                time.sleep(0.001)


class Contact:
    """Keeps a supervisor in touch with the daemon, and ends a run that is cut off for good."""

    def __init__(self, places: Places, run_folder: Path) -> None:
        self._places, self._run_folder = places, run_folder
        self._kept = False
        #: Why the run was ended, if it was for want of the daemon.
        self.problem: str | None = None

    async def check_in(self, timeout: float = 0) -> CheckedIn | None:
        """None if the daemon cannot say. `timeout` is how long to wait for an absent one."""
        with suppress(Refusal), LocalBus(self._places, patience=timeout) as bus:
            return await blocking(bus.check_in)
        return None

    def keep(self, tasks: trio.Nursery) -> None:
        """Whatever it learns, it tells the supervisor by the signal that the daemon would send."""
        if not self._kept:
            self._kept = True
            tasks.start_soon(self._keep, os.open(self._run_folder, os.O_PATH))

    async def _keep(self, folder: int) -> None:
        """Checks in again after each restart of the daemon, until the folder is removed."""
        while not self.problem and os.fstat(folder).st_nlink:
            try:
                with LocalBus(self._places) as bus:
                    wanted = await blocking(bus.check_in)
                    signal.raise_signal(PAUSE if wanted.paused else RESUME)
                    while os.fstat(folder).st_nlink:
                        if not await blocking(bus.stays_connected, _POLL_SECONDS):
                            break
            except NotARun:
                self.problem = _UNKNOWN
            except Refusal:
                await trio.sleep(_POLL_SECONDS)
        self.problem = self.problem or _CLEARED
        signal.raise_signal(signal.SIGTERM)
