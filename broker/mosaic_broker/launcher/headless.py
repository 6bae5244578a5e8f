"""Drives a harness that has no terminal, from the run's supervisor."""

import json
import math
import queue
import re
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import msgspec

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_broker.host.processes import Process, pidfd_open
from mosaic_broker.launcher.harnesses import interface
from mosaic_broker.launcher.harnesses.interface import Event, Harness, Message
from mosaic_broker.launcher.transcript import Transcript, readable
from mosaic_client.blocking import Client
from mosaic_schema import limits
from mosaic_schema.activity import Conversation, Failure, Holdings, Signal, Turn
from mosaic_schema.agent import Agent
from mosaic_schema.errors import NotARun, NotTheHolder, Refusal
from mosaic_schema.inert import one_line
from mosaic_schema.methods import Method
from mosaic_schema.operator import Operator
from mosaic_schema.wire import Request

_AGAIN_SECONDS = 1
_SIGNAL_SECONDS = 0.5

_PIECE_BYTES = 256 * 1024
_LINE_BYTES = 1024 * 1024
_STRING_BYTES = 2048
# A quotation mark, or a stretch without one that ends between two escapes.
_TOKEN = re.compile(rb'"|(?:[^"\\]|\\u.{4}|\\[^u]){1,256}', re.DOTALL)
_ESCAPE_BYTES = 6

_START_SECONDS = 120
_FINISH_SECONDS = 3
#: With this many lines unread, the harness has to wait.
_BACKLOG = 8

_HOSTED_LINE_BYTES = 32 * 1024 * 1024


# A headless run's calls to the daemon. Those that matter outlast a restart of it.


class Reporter:
    """Each call has a connection of its own, so any thread may make one."""

    def __init__(self, places: Places) -> None:
        self._places, self._socket = places, str(places.agent_socket)
        self._signalled: tuple[Signal | None, float] = None, 0

    def wake(self, failure: Failure | None, *, first: bool) -> str | None:
        """Blocks until there is a turn to give, and returns its text. None if the role is lost."""
        held: Holdings | None = None
        with Client(self._socket, patience=math.inf) as bus:
            while True:
                try:
                    if failure:
                        bus.call(Agent.fail_turn, failure)
                        failure = None
                    if first and (held := bus.holdings()).unfinished:
                        return _joined(held.text, bus.nudge("turn-start").text)
                    if mail := bus.nudge("idle", limits.WAIT_SECONDS).text:
                        break
                except (NotARun, NotTheHolder):
                    return None
                except Refusal:  # A full disk, or the run's rate.
                    time.sleep(_AGAIN_SECONDS)
            with suppress(Refusal):  # The wait may have been long, and the mail is why it ended.
                held = bus.holdings() if first else None
            return _joined(held.text if held else None, mail)

    def fail(self, failure: Failure) -> None:
        with suppress(Refusal), Client(self._socket) as bus:
            bus.call(Agent.fail_turn, failure)

    def signal(self, signal: Signal) -> None:
        last, at = self._signalled
        if signal != last or time.monotonic() > at + _SIGNAL_SECONDS:
            self._signalled = signal, time.monotonic()
            with suppress(Refusal), Client(self._socket, patience=0) as bus:
                bus.call(Agent.signal, signal)

    def record(self, method: Method[..., Any], request: Request) -> None:
        with (
            suppress(Refusal, msgspec.EncodeError),
            LocalBus(self._places, patience=math.inf) as bus,
        ):
            bus.call(method, request)


def _joined(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))


# Reads a harness's output line by line, in bounded memory, however long a line is.


def lines(stream: IO[bytes]) -> Iterator[str]:
    """A huge line of JSON keeps its structure, and loses the ends of its long strings.

    It may be the one that ends a turn, so it cannot just be skipped.
    """
    while line := stream.readline(_PIECE_BYTES):
        if len(line) == _PIECE_BYTES and not line.endswith(b"\n"):
            line = _shortened(line, stream)
        yield line.decode(errors="replace")


def _shortened(piece: bytes, stream: IO[bytes]) -> bytes:
    kept, rest = bytearray(), b""
    room: int | None = None  # For the string that is open, if one is.
    while piece:
        data, at = rest + piece, 0
        while len(kept) < _LINE_BYTES and (token := _TOKEN.match(data, at)):
            at = token.end()
            if token[0] == b'"':
                room = _STRING_BYTES if room is None else None
            elif room is not None and (room := room - len(token[0])) < 0:
                continue
            kept += token[0]
        rest = data[at : at + _ESCAPE_BYTES]
        piece = b"" if piece.endswith(b"\n") else stream.readline(_PIECE_BYTES)
    return bytes(kept)


# Gives a headless harness a turn whenever the daemon has one, and reports how each went.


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
        self._turns, self._used = 0, list[interface.Used]()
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
            case interface.Ready():
                self.started = True
                self._go_on(None)
            case interface.Refused(detail):
                self._abandon(detail)
            case interface.Named(conversation):
                self._conversation = conversation
                self._record_conversation()
            case interface.Used():
                self._used.append(event)
            case interface.Ended():
                self._end_turn(event)
            case interface.Retrying(detail):
                write("the harness tries again", detail, brief=True)
                self._bus.signal(Signal("limited", "the harness is retrying after an API error"))
            case interface.Began():
                self._in_turn = True
            case interface.Delegated(inner):
                self._handle_delegated(inner)
            case _:
                self._show(event, "")
                if self._in_turn:  # A command in the background may report after its turn.
                    self._bus.signal(Signal("working"))

    def _handle_delegated(self, event: Event) -> None:
        """A sub-agent's work and tokens are the run's. Its errors and its end are not."""
        match event:
            case interface.Used():
                self._used.append(event)
            case interface.Ended(error):
                if error:
                    self._transcript.write("a sub-agent failed", error, brief=True)
                if not self._in_turn:
                    self._record_turn()
                    self._bus.signal(Signal("idle"))
            case (
                interface.Thinking() | interface.Said() | interface.Called() | interface.Returned()
            ):
                self._show(event, "sub-agent: ")
                self._bus.signal(Signal("working"))

    def _show(self, work: interface.Work, prefix: str) -> None:
        match work:
            case interface.Said(text):
                self._transcript.write(f"{prefix}agent", text)
            case interface.Called(tool, arguments):
                self._transcript.write(f"{prefix}tool {tool}", readable(arguments), brief=True)
            case interface.Returned(output):
                self._transcript.write(f"{prefix}result", readable(output), brief=True)

    def _end_turn(self, end: interface.Ended) -> None:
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


# Stands between a harness and T3 Code, which speaks to it on this process's stdio.


class Hosted(Driver):
    """T3 gives the turns and answers the prompts. The bus only listens, and keeps its record."""

    def __init__(self, harness: Harness, bus: Reporter, transcript: Transcript) -> None:
        super().__init__(harness, None, bus, transcript)
        self._writing = threading.Lock()

    def attach(self, child: subprocess.Popen[bytes]) -> None:
        super().attach(child)
        in_thread(self._read_host)

    def _read_host(self) -> None:
        # Not sys.stdin, whose lock would be held when this process exits.
        with suppress(OSError), open(0, "rb", closefd=False) as host:
            for line in host:
                with suppress(ValueError, AttributeError):
                    self._pass_in(self._protocol.from_host(json.loads(line)))
        self.stop()

    def _read_output(self, stream: IO[bytes]) -> None:
        with suppress(OSError), open(1, "wb", closefd=False) as host:
            while line := stream.readline(_HOSTED_LINE_BYTES):
                self.started = True
                if not self._is_ours(line):
                    host.write(line)
                    host.flush()
                    self._backlog.acquire()
                    self._inputs.put(Output(line.decode(errors="replace")))
        self._inputs.put(Exited())

    def _is_ours(self, line: bytes) -> bool:
        try:
            answers = self._protocol.overhear(json.loads(line))
        except (json.JSONDecodeError, UnicodeError, RecursionError):
            return False
        except (ValueError, LookupError, TypeError) as error:
            self._abandon(str(error))
            return True
        self._pass_in(answers or [])
        return answers is not None

    def _pass_in(self, messages: list[Message]) -> None:
        with self._writing:
            for message in messages:
                super()._send(message)

    def _send(self, message: Message) -> None:
        """The protocol's own requests and answers are dropped."""

    def _go_on(self, failure: Failure | None) -> None:
        if self.stopping:
            return super()._go_on(failure)
        if failure:
            self._bus.fail(failure)
        return self._bus.signal(Signal("idle"))
