"""Runs a command as a run: adopts its orphans, passes on signals, and leaves nothing behind."""

import fcntl
import os
import resource
import select
import signal
import subprocess
import termios
import threading
import time
import tty
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from mosaic_broker.host import processes
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.host.scopes import Limits
from mosaic_broker.launcher.commands import Command, guarded
from mosaic_schema.errors import NotARun, Refusal
from mosaic_schema.runs import CheckedIn

if TYPE_CHECKING:
    from mosaic_broker.launcher.proxy.server import Proxy


PAUSE, RESUME = signal.SIGUSR1, signal.SIGUSR2

_LOOK_SECONDS = 1
_UNKNOWN = "The daemon has no record of this run, as after restoring a backup. So it was ended."
_CLEARED = "The runtime folder was cleared, which cut this run off from the bus. So it was ended."

_CHUNK = 65536

_GRACE_SECONDS = 5
_STOPS = (signal.SIGTERM, signal.SIGHUP)
_INTERRUPTS = (signal.SIGINT, signal.SIGQUIT)


# Keeps a supervisor in touch with the daemon, and ends a run that can never be reached again.


class Contact:
    def __init__(self, places: Places, wiring: Path) -> None:
        self._places, self._wiring, self._kept = places, wiring, False
        #: Why the run was ended, if it was for want of the daemon.
        self.problem: str | None = None

    def check_in(self, patience: float = 0) -> CheckedIn | None:
        """None if the daemon cannot say."""
        with suppress(Refusal), LocalBus(self._places, patience=patience) as bus:
            return bus.check_in()
        return None

    def keep(self) -> None:
        """Whatever it learns, it tells the supervisor by the signal that the daemon would send."""
        if not self._kept:
            self._kept, wiring = True, os.open(self._wiring, os.O_PATH)
            threading.Thread(target=self._keep, args=(wiring,), daemon=True).start()

    def _keep(self, wiring: int) -> None:
        while not self.problem and os.fstat(wiring).st_nlink:
            try:
                with LocalBus(self._places) as bus:
                    os.kill(os.getpid(), PAUSE if bus.check_in().paused else RESUME)
                    while os.fstat(wiring).st_nlink and bus.stays_connected(_LOOK_SECONDS):
                        pass
            except NotARun:
                self.problem = _UNKNOWN
            except Refusal:
                time.sleep(_LOOK_SECONDS)
        self.problem = self.problem or _CLEARED
        os.kill(os.getpid(), signal.SIGTERM)


# A terminal of the run's own, relayed to the operator's. The run never holds the operator's.


class Terminal:
    """A pty. While it is open, the operator's terminal is raw, so every key reaches the run."""

    def __init__(self) -> None:
        self.outer, self.inner = os.openpty()
        self._settings = termios.tcgetattr(0)
        termios.tcsetattr(self.inner, termios.TCSANOW, self._settings)
        os.set_blocking(self.outer, False)
        self.resize()
        self._typed = b""
        self._attached = True

    def __enter__(self) -> Self:
        tty.setraw(0, termios.TCSANOW)
        return self

    def __exit__(self, *_: object) -> None:
        while self._show():
            pass
        with suppress(termios.error):
            # Flushing keeps the terminal's answers to the run's queries from the shell.
            termios.tcsetattr(0, termios.TCSAFLUSH, self._settings)
        os.close(self.inner)
        os.close(self.outer)

    def resize(self) -> None:
        with suppress(OSError):
            fcntl.ioctl(
                self.outer, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8))
            )

    def interests(self) -> tuple[list[int], list[int]]:
        """The descriptors to wait on, for reading and for writing."""
        if self._typed:
            return [self.outer], [self.outer]
        return [self.outer, *([0] if self._attached else [])], []

    def relay(self, readable: list[int]) -> None:
        if self.outer in readable:
            self._show()
        if 0 in readable:
            with suppress(OSError):
                self._typed = os.read(0, _CHUNK)
            self._attached = bool(self._typed)
        if self._typed:
            with suppress(BlockingIOError):
                self._typed = self._typed[os.write(self.outer, self._typed) :]

    def _show(self) -> bool:
        try:
            output = os.read(self.outer, _CHUNK)
            while output:
                output = output[os.write(1, output) :]
        except OSError:
            return False
        return True


# Runs a command as a run: adopts its orphans, passes on signals, and leaves nothing behind.


class Outcome(NamedTuple):
    exit_code: int
    stopped: bool


STOPPED = Outcome(128 + signal.SIGTERM, stopped=True)


class Driver(Protocol):
    """Speaks to a command on its stdio, in place of a person at a terminal."""

    paused: bool

    def attach(self, child: subprocess.Popen[bytes]) -> None: ...

    def stop(self) -> None:
        """Brings the command to an end in good order, within the grace that a signal gives."""


def interactive() -> bool:
    return os.isatty(0) and os.isatty(1)


class Supervisor:
    """Make it before the run is recorded: from then on, signals wait for `run` to handle them."""

    def __init__(self, contact: Contact | None = None, limits: Limits | None = None) -> None:
        processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (*_STOPS, *_INTERRUPTS, PAUSE, RESUME, signal.SIGCHLD, signal.SIGWINCH):
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGCHLD:  # nohup
                signal.signal(number, lambda *_: None)
        self._kill_at: float | None = None
        self._driver: Driver | None = None
        self._contact, self._limits, self._paused = contact, limits, False
        self.proxy: Proxy | None = None

    def prepare(self, work: Callable[[], None]) -> bool:
        """Does the work unless a stop cuts it short. Returns whether it was done."""
        handled = [n for n in (*_STOPS, *_INTERRUPTS) if signal.getsignal(n) != signal.SIG_IGN]
        try:
            with ExitStack() as handlers:
                for number in handled:
                    before = signal.signal(number, signal.default_int_handler)
                    handlers.callback(signal.signal, number, before)
                work()
        except KeyboardInterrupt:
            _kill_descendants()
            return False
        return True

    def run(self, command: Command, mark: int, driver: Driver | None = None) -> Outcome:
        """`mark` is the hard RLIMIT_LOCKS that every process of the run is to carry."""
        mark = min(mark, processes.lock_limit(0))
        resource.setrlimit(processes.RLIMIT_LOCKS, (mark, mark))
        self._driver = driver
        if not self._may_start():
            return STOPPED
        with Terminal() if interactive() and not driver else nullcontext() as terminal:
            try:
                child = self._spawn(command, terminal)
                if driver:
                    driver.attach(child)
                if self._contact:
                    self._contact.keep()
                exit_code = self._watch(child, command, terminal)
            finally:
                _kill_descendants()
        return Outcome(exit_code, stopped=self._kill_at is not None)

    def _spawn(self, command: Command, tty: Terminal | None) -> subprocess.Popen[bytes]:
        # In a sandbox the command takes the terminal, so that Ctrl-C does not reach bubblewrap.
        takes_terminal = tty and not command.confined

        def settle_in() -> None:
            if self._limits:
                self._limits.join()
            if takes_terminal:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)

        stdio = tty.inner if tty else subprocess.PIPE if self._driver else None
        with guarded(command, self.proxy) as (argv, descriptors):
            return subprocess.Popen(
                argv,
                env=command.env,
                cwd=command.cwd,
                stdin=stdio,
                stdout=stdio,
                stderr=stdio if self._driver or os.isatty(2) else None,
                pass_fds=descriptors,
                start_new_session=command.confined or stdio is not None,
                preexec_fn=settle_in if takes_terminal or self._limits else None,
            )

    def _may_start(self) -> bool:
        """Waits while the run is paused. False if it is to stop before its command has started."""
        paused = False
        while True:
            with suppress(BlockingIOError):
                for number in os.read(self._signals, 256):
                    if number in (*_STOPS, *_INTERRUPTS):
                        return False
                    paused = number == PAUSE if number in (PAUSE, RESUME) else paused
            if wanted := self._contact and self._contact.check_in():
                paused = wanted.paused
                if wanted.stopping:
                    return False
            if not paused:
                return True
            select.select([self._signals], [], [])

    def _watch(self, child: subprocess.Popen[bytes], command: Command, tty: Terminal | None) -> int:
        while (exit_code := _reap(child)) is None:
            reads, writes = tty.interests() if tty else ([], [])
            patience = self._kill_at and max(self._kill_at - time.monotonic(), 0)
            if patience == 0:
                return 128 + signal.SIGKILL
            readable, _, _ = select.select([self._signals, *reads], writes, [], patience)
            if tty:
                tty.relay(readable)
            if self._signals in readable:
                for number in os.read(self._signals, 256):
                    self._handle(number, child.pid, command, tty)
        return exit_code

    def _handle(self, number: int, child: int, command: Command, tty: Terminal | None) -> None:
        if number == signal.SIGWINCH and tty:
            tty.resize()
        if number in (signal.SIGWINCH, signal.SIGCHLD):
            return
        if number in (PAUSE, RESUME):
            # Two signals that come together have no order, so the record is asked which came last.
            wanted = self._contact and self._contact.check_in()
            self._set_paused(wanted.paused if wanted else number == PAUSE, child, command)
            return
        spared = {child} if command.confined else set()
        run = [pid for pid in processes.descendants(os.getpid()) if pid not in spared]
        if number in _STOPS or (self._driver and number in _INTERRUPTS):
            if self._driver:
                self._driver.stop()
            else:
                processes.signal_all(run, number)
            processes.signal_all(run, signal.SIGCONT)
            self._kill_at = self._kill_at or time.monotonic() + _GRACE_SECONDS
        elif command.confined or tty or not os.isatty(0):  # Else the terminal has told them.
            processes.signal_all(run, number)

    def _set_paused(self, paused: bool, child: int, command: Command) -> None:
        if paused == self._paused or self._kill_at:
            return
        self._paused = paused
        if self._driver:
            self._driver.paused = paused
        if paused:
            _freeze(_sandbox_itself(child) if command.confined else set())
        else:  # Children first, so that no shell sees one of its own stopped.
            processes.signal_all(processes.descendants(os.getpid())[::-1], signal.SIGCONT)


def _sandbox_itself(outer: int) -> set[int]:
    """Bubblewrap's two processes, once the command has been forked.

    Stopped any sooner, the inner one would not yet be set to die with its supervisor.
    """
    while len(inside := processes.descendants(outer)) < 2 and processes.stat(outer).state != "Z":
        time.sleep(0.002)
    return {outer, *inside[:1]}


def _reap(child: subprocess.Popen[bytes]) -> int | None:
    """Collects whatever has exited. The child's exit code, as a shell gives it, if it has."""
    while child.returncode is None:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return None
        if pid == child.pid:
            child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _freeze(frozen: set[int]) -> None:
    """Stops every descendant not in `frozen`, and then any that were forked meanwhile."""
    while running := [pid for pid in processes.descendants(os.getpid()) if pid not in frozen]:
        processes.signal_all(running, signal.SIGSTOP)
        frozen.update(running)


def _kill_descendants() -> None:
    gives_up = time.monotonic() + _GRACE_SECONDS  # One may have become another user's, by sudo.
    with suppress(ChildProcessError):
        while time.monotonic() < gives_up:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                processes.signal_all(processes.descendants(os.getpid()), signal.SIGKILL)
                time.sleep(0.001)
