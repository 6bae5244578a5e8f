"""Gives a headless harness a turn whenever the daemon has one, and reports how each went."""

import json
import queue
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import IO, NamedTuple

from mosaic_broker.host.processes import Process, pidfd_open
from mosaic_broker.launching.harnesses import interface as said
from mosaic_broker.launching.harnesses.interface import Event, Harness, Message
from mosaic_broker.launching.headless.lines import lines
from mosaic_broker.launching.headless.reporter import Reporter
from mosaic_broker.launching.headless.transcript import Transcript, readable
from mosaic_schema.activity import Conversation, Failure, Signal, Turn
from mosaic_schema.inert import one_line
from mosaic_schema.operator import Operator

_START_SECONDS = 120
_FINISH_SECONDS = 3
#: With this many lines unread, the harness has to wait.
_BACKLOG = 8


class Output(NamedTuple):
    line: str


class _Wake(NamedTuple):
    #: None if the run has lost its role.
    text: str | None


class _Stop(NamedTuple):
    pass


class Exited(NamedTuple):
    pass


class Driver:
    """Drives one process. One thread takes everything that happens from one queue, in order."""

    def __init__(
        self, harness: Harness, conversation: str | None, bus: Reporter, transcript: Transcript
    ) -> None:
        #: Whether the harness ever became ready, and whether the driver then told it to end.
        self.started = self.stopping = False
        self.paused = False
        self.last_words: deque[str] = deque(maxlen=3)
        self._bus, self._transcript = bus, transcript
        self._protocol = harness.protocol(harness, self._send)
        self._resumed = self._conversation = conversation
        self._recorded: str | None = None
        self._inputs: queue.SimpleQueue[Output | _Wake | _Stop | Exited] = queue.SimpleQueue()
        self._backlog = threading.Semaphore(_BACKLOG)
        self._threads: list[threading.Thread] = []
        self._turns, self._used = 0, list[said.Used]()
        #: When the turn in progress began.
        self._began: float | None = None
        #: Also true in a turn that the harness began by itself.
        self._in_turn = False
        self._waiting = False

    def attach(self, child: subprocess.Popen[bytes]) -> None:
        assert child.stdin
        self._stdin, self._process = child.stdin, Process(child.pid, pidfd_open(child.pid))
        self._threads = [
            in_thread(self._drive),
            in_thread(self._read_output, child.stdout),
            in_thread(self._read_errors, child.stderr),
        ]

    def stop(self) -> None:
        self._inputs.put(_Stop())

    def finish(self) -> None:
        """After the process has ended. Waits a moment for the last turn to be recorded."""
        for thread in self._threads:
            thread.join(_FINISH_SECONDS)

    def _read_output(self, stream: IO[bytes]) -> None:
        for line in lines(stream):
            self._backlog.acquire()
            self._inputs.put(Output(line))
        self._inputs.put(Exited())

    def _read_errors(self, stream: IO[bytes]) -> None:
        for line in filter(str.strip, lines(stream)):
            self.last_words.append(one_line(self._transcript.censored(line.strip()), 300))
            self._transcript.write("the harness warns", line, brief=True)

    def _drive(self) -> None:
        try:
            self._protocol.start(self._conversation)
            while not isinstance(happened := self._next(), Exited):
                self._take(happened)
            self._record_turn()
        except Exception as error:  # A run that nobody drives would only look alive.
            self._abandon(f"A defect in Mosaic Bus, please report it: {error!r}")

    def _next(self) -> Output | _Wake | _Stop | Exited:
        while True:
            try:
                return self._inputs.get(timeout=None if self.started else _START_SECONDS)
            except queue.Empty:
                if not self.paused:
                    self._abandon(f"It gave no answer in {_START_SECONDS} seconds.")

    def _take(self, happened: Output | _Wake | _Stop) -> None:
        match happened:
            case Output(line):
                self._backlog.release()
                for event in self._events(line):
                    self._handle(event)
            case _Wake(str(text)) if not self.stopping:
                self._waiting, self._began = False, time.monotonic()
                self._in_turn = True
                self._protocol.turn(text)
                self._transcript.write("bus", text)
                self._record_conversation()
            case _ if not self.stopping:
                self.stopping = True
                if self._began:
                    self._protocol.interrupt()
                else:
                    self._go_on(None)

    def _events(self, line: str) -> list[Event]:
        events: list[Event] = []
        try:
            events.extend(self._protocol.receive(json.loads(line)))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if line.strip():
                self._transcript.write("ignored a line that cannot be read", line, brief=True)
        return events

    def _handle(self, event: Event) -> None:
        write = self._transcript.write
        match event:
            case said.Ready():
                self.started = True
                self._go_on(None)
            case said.Refused(detail):
                self._abandon(detail)
            case said.Named(conversation):
                self._conversation = conversation
                self._record_conversation()
            case said.Used():
                self._used.append(event)
            case said.Ended():
                self._end_turn(event)
            case said.Retrying(detail):
                write("the harness tries again", detail, brief=True)
                self._bus.signal(Signal("limited", "the harness is retrying after an API error"))
            case said.Began():
                self._in_turn = True
            case said.Delegated(inner):
                self._handle_delegated(inner)
            case _:
                self._show(event, "")
                if self._in_turn:  # A command in the background may report after its turn.
                    self._bus.signal(Signal("working"))

    def _handle_delegated(self, event: Event) -> None:
        """A sub-agent's work and tokens are the run's. Its errors and its end are not."""
        match event:
            case said.Used():
                self._used.append(event)
            case said.Ended(error):
                if error:
                    self._transcript.write("a sub-agent failed", error, brief=True)
                if not self._in_turn:
                    self._record_turn()
                    self._bus.signal(Signal("idle"))
            case said.Thinking() | said.Said() | said.Called() | said.Returned():
                self._show(event, "sub-agent: ")
                self._bus.signal(Signal("working"))

    def _show(self, work: said.Work, prefix: str) -> None:
        match work:
            case said.Said(text):
                self._transcript.write(f"{prefix}agent", text)
            case said.Called(tool, arguments):
                self._transcript.write(f"{prefix}tool {tool}", readable(arguments), brief=True)
            case said.Returned(output):
                self._transcript.write(f"{prefix}result", readable(output), brief=True)

    def _end_turn(self, end: said.Ended) -> None:
        self._in_turn = False
        self._record_turn()
        failure = None
        if end.error and not self.stopping:
            self._transcript.write("the turn failed", end.error, brief=True)
            detail = one_line(self._transcript.censored(end.error), 1000)
            resets_at = end.resets_at if _is_time(end.resets_at) else None
            failure = Failure(time.time(), detail, end.kind, resets_at)
        self._go_on(failure)

    def _go_on(self, failure: Failure | None) -> None:
        """Between turns: ends the harness, or waits for its next turn."""
        if self.stopping:
            with suppress(OSError):
                self._stdin.close()
        elif not self._waiting:
            self._waiting, first = True, not self._turns
            in_thread(lambda: self._inputs.put(_Wake(self._bus.wake(failure, first=first))))
        else:  # The harness took that turn by itself, and the wait for mail has gone on.
            if failure:
                self._bus.fail(failure)
            self._bus.signal(Signal("idle"))

    def _record_conversation(self) -> None:
        """Only once it has had a turn: no harness keeps an empty one."""
        if self._began and self._conversation and self._conversation != self._recorded:
            id = self._recorded = self._conversation
            self._bus.record(Operator.record_conversation, Conversation(id, id == self._resumed))

    def _record_turn(self) -> None:
        """A harness may take a turn by itself, when a command in the background has ended."""
        if not (self._began or self._used):
            return
        seconds = round(time.monotonic() - self._began, 3) if self._began else 0
        used, self._used, self._began = self._used, [], None
        self._turns += 1
        fresh, cached, output = (_sum([each[n] for each in used]) for n in range(3))
        costs = [each.cost_usd for each in used if isinstance(each.cost_usd, int | float)]
        turn = Turn(self._turns, seconds, fresh, cached, output)
        turn.cost_usd = round(sum(costs), 6) if costs else None
        figures = f"{fresh} tokens in, {cached} cached, {output} out"
        self._transcript.write(f"turn {turn.number} ended: {figures}")
        self._bus.record(Operator.record_turn, turn)

    def _abandon(self, why: str) -> None:
        self.last_words.append(one_line(self._transcript.censored(why), 300))
        self._process.signal(signal.SIGKILL)

    def _send(self, message: Message) -> None:
        with suppress(OSError, ValueError):  # It has exited, which the supervisor sees.
            self._stdin.write(json.dumps(message).encode() + b"\n")
            self._stdin.flush()


def _sum(counts: list[object]) -> int:
    return sum(count for count in counts if isinstance(count, int) and count > 0)


def _is_time(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 2**35


def in_thread(job: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=job, args=arguments, daemon=True)
    thread.start()
    return thread
