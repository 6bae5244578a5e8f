"""Drives a harness that has no terminal, as a task of the run's supervisor.

Such a harness speaks lines of JSON on its stdio. Its `Protocol` (harnesses/) turns those into
events that are the same for every harness. The `Driver` goes round one cycle: wait for the daemon
to have a turn, give that to the harness, write what it does to the transcript, and report how the
turn ended and its tokens. `Hosted` is the variant in which T3 Code gives the turns.

One process of a harness has one conversation. For a turn that needs another, or needs the clone
somewhere else, the driver ends its process, and launch.py starts the next with that turn.

Three things move a driver: a line from the harness, a turn, and a stop. Each has a task, and a lock
lets one of them act at a time.
"""

import json
import math
import os
import subprocess
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import IO

import trio

from mosaic_broker.host import files
from mosaic_broker.host.waiting import background_tasks, blocking, first_of
from mosaic_broker.launcher.harnesses import interface
from mosaic_broker.launcher.harnesses.interface import Event, Harness, Message
from mosaic_broker.launcher.json_lines import lines
from mosaic_broker.launcher.reporter import Reporter
from mosaic_broker.launcher.transcript import Transcript, readable
from mosaic_schema.activity import (
    Conversation,
    Failure,
    FinishTurn,
    Signal,
    Turn,
    TurnOrder,
)
from mosaic_schema.inert import inert, one_line
from mosaic_schema.operator import Operator

_START_SECONDS = 120
_FINISH_SECONDS = 3
_CLOSE_SECONDS = 10
_LAST_WORDS_CHARACTERS = 8000
#: With this many, a conversation is given up.
_FAILED_COMPACTIONS = 3
#: With this many lines unread, the harness has to wait.
_BACKLOG = 8

_HOSTED_LINE_BYTES = 32 * 1024 * 1024


class Driver:
    """Drives one process of a harness."""

    #: Whether a wait for the next turn is under way.
    _waiting = False

    def __init__(
        self, harness: Harness, bus: Reporter, transcript: Transcript, turn: TurnOrder | None
    ) -> None:
        """`turn` is its first. If that has a `git`, the process starts with task_branch.py."""
        #: Whether the harness ever became ready, and whether the driver then told it to end.
        self.started = self.stopping = False
        self.paused = False
        self.last_words: deque[str] = deque(maxlen=3)
        #: The turn for which it has ended its process.
        self.handed_over: TurnOrder | None = None
        self._bus = bus
        self._transcript = transcript
        self._protocol = harness.protocol(harness, self._send)
        self._first = turn
        self._resumed = self._conversation = turn.conversation if turn else None
        self._recorded: str | None = None
        self._git = turn.git if turn else None
        #: What task_branch.py has said. None while it is at work.
        self._prepared = None if self._git else ""
        self._said = ""
        self._compaction_errors: list[str] = []
        self._to_harness, self._unsent = trio.open_memory_channel[Message](math.inf)
        self._acting, self._writing = trio.Lock(), trio.Lock()
        self._stop, self._heard, self._finished = trio.Event(), trio.Event(), trio.Event()
        self._has_had_a_turn = False
        self._used: list[interface.Used] = []
        #: When the turn in progress began.
        self._began: float | None = None
        #: Also true in a turn that the harness began by itself.
        self._in_turn = False

    async def drive(self, process: subprocess.Popen[bytes]) -> None:
        """Until the harness's output ends. No error escapes: the harness is killed instead."""
        assert process.stdin and process.stdout and process.stderr  # noqa: PT018
        self._process = process
        output, unread = trio.open_memory_channel[str](_BACKLOG)
        try:
            async with background_tasks() as self._tasks, trio.open_nursery() as readers:
                readers.start_soon(self._read_output, process.stdout, output)
                readers.start_soon(self._read_errors, process.stderr)
                self._tasks.start_soon(self._write_input, process.stdin)
                self._tasks.start_soon(self._await_stop)
                self._tasks.start_soon(self._await_start)
                self._protocol.start(self._conversation)
                async for line in unread:
                    self._heard.set()
                    if self._prepared is None:
                        self._prepared = json.loads(line)
                        continue
                    async with self._acting:
                        await self._take(line)
                async with self._acting:
                    await self._record_turn()
        except Exception as error:  # A run that nobody drives would only look alive.
            self._abandon(f"A defect in Mosaic Bus, please report it: {error!r}")
        self._finished.set()

    def stop(self) -> None:
        """Brings the harness to an end in good order, within the grace that a signal gives."""
        self._stop.set()

    async def finish(self) -> None:
        """After the process has ended. Waits a moment for the last turn to be recorded."""
        await first_of(self._finished, seconds=_FINISH_SECONDS)

    async def _read_output(self, stream: IO[bytes], output: trio.MemorySendChannel[str]) -> None:
        with output:
            found = lines(stream)
            while (line := await blocking(next, found, None)) is not None:
                await output.send(line)

    async def _read_errors(self, stream: IO[bytes]) -> None:
        found = filter(str.strip, lines(stream))
        while line := await blocking(next, found, None):
            self.last_words.append(one_line(self._transcript.censored(line.strip()), 300))
            await self._write("the harness warns", line, brief=True)

    async def _write_input(self, stream: IO[bytes]) -> None:
        """Closes the harness's stdin after the last message, which tells it to end."""
        with suppress(trio.BrokenResourceError):  # It has exited, which the supervisor sees.
            with stream:
                pipe = trio.lowlevel.FdStream(os.dup(stream.fileno()))
            async with pipe:
                async for message in self._unsent:
                    await pipe.send_all(json.dumps(message).encode() + b"\n")

    async def _await_start(self) -> None:
        while not self.started:
            self._heard = trio.Event()
            await first_of(self._heard, seconds=_START_SECONDS)
            is_excused = self.paused or self._prepared is None
            if not (self._heard.is_set() or self.started or is_excused):
                self._abandon(f"It gave no answer in {_START_SECONDS} seconds.")

    async def _await_stop(self) -> None:
        await self._stop.wait()
        async with self._acting:
            self.stopping = True
            if self._began:
                self._protocol.interrupt()
            else:
                self._to_harness.close()

    async def _await_turn(self, failure: Failure | None) -> None:
        turn = await self._bus.next_turn(failure)
        async with self._acting:
            if turn is None:
                self.stop()
                return
            if self.stopping:
                return
            if self._can_give(turn):
                self._waiting = False
                await self._give(turn, "")
                return
            self.handed_over = turn
            self._to_harness.close()
        await trio.sleep(_CLOSE_SECONDS)
        self._process.kill()

    def _can_give(self, turn: TurnOrder) -> bool:
        if turn.git and not (self._git and self._git.key == turn.git.key):
            return False
        if not turn.conversation:
            return self._is_fresh
        return turn.conversation == self._conversation

    @property
    def _is_fresh(self) -> bool:
        """Whether its conversation is still empty."""
        return not (self._has_had_a_turn or self._resumed)

    async def _give(self, turn: TurnOrder, prepared: str) -> None:
        background = turn.background if self._is_fresh else ""
        heading = "\n".join(filter(None, [turn.heading, prepared]))
        text = "\n\n".join(filter(None, [heading, background, turn.mail]))
        self._in_turn = self._has_had_a_turn = True
        self._began = time.monotonic()
        self._protocol.turn(text)
        await self._write("bus", text)
        await self._record_conversation()

    async def _take(self, line: str) -> None:
        events: list[Event] = []
        try:
            events.extend(self._protocol.receive(json.loads(line)))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if line.strip():
                await self._write("ignored a line that cannot be read", line, brief=True)
        for event in events:
            await self._handle(event)

    async def _handle(self, event: Event) -> None:
        match event:
            case interface.Ready():
                self.started = True
                if self._first and not self.stopping:
                    await self._give(self._first, self._prepared or "")
                else:
                    await self._go_on(None)
            case interface.Refused(detail):
                self._abandon(detail)
            case interface.Named(conversation):
                self._conversation = conversation
                await self._record_conversation()
            case interface.Used():
                self._used.append(event)
            case interface.Ended():
                await self._end_turn(event)
            case interface.Retrying(detail):
                await self._write("the harness tries again", detail, brief=True)
                await self._bus.signal(
                    Signal("limited", "the harness is retrying after an API error")
                )
            case interface.NotCompacted(detail):
                await self._write("a compaction failed", detail, brief=True)
                self._compaction_errors.append(detail)
                if len(self._compaction_errors) == _FAILED_COMPACTIONS and self._in_turn:
                    self._protocol.interrupt()
            case interface.Began():
                self._in_turn = True
            case interface.Delegated(inner):
                await self._handle_delegated(inner)
            case _:
                if isinstance(event, interface.Said) and event.text.strip():
                    self._said = event.text
                await self._show(event, "")
                if self._in_turn:  # A command in the background may report after its turn.
                    await self._bus.signal(Signal("working"))

    async def _handle_delegated(self, event: Event) -> None:
        """A sub-agent's work and tokens are the run's. Its errors and its end are not."""
        match event:
            case interface.Used():
                self._used.append(event)
            case interface.Ended(error):
                if error:
                    await self._write("a sub-agent failed", error, brief=True)
                if not self._in_turn:
                    await self._record_turn()
                    await self._bus.signal(Signal("idle"))
            case _ if isinstance(event, interface.Work):
                await self._show(event, "sub-agent: ")
                await self._bus.signal(Signal("working"))

    async def _show(self, work: interface.Work, prefix: str) -> None:
        match work:
            case interface.Said(text):
                await self._write(f"{prefix}agent", text)
            case interface.Called(tool, arguments):
                await self._write(f"{prefix}tool {tool}", readable(arguments), brief=True)
            case interface.Returned(output):
                await self._write(f"{prefix}result", readable(output), brief=True)

    async def _end_turn(self, end: interface.Ended) -> None:
        self._in_turn = False
        said, self._said = self._said, ""
        if len(self._compaction_errors) >= _FAILED_COMPACTIONS:
            error = f"compaction failed {len(self._compaction_errors)} times"
            end = interface.Ended(f"{error}: {self._compaction_errors[-1]}", "conversation")
            self._compaction_errors.clear()
        if not (end.error or self.stopping):
            await self._finish_turn(said)
        await self._record_turn()
        failure = None
        if end.error and not self.stopping:
            await self._write("the turn failed", end.error, brief=True)
            detail = one_line(self._transcript.censored(end.error), 1000)
            resets_at = end.resets_at if _is_time(end.resets_at) else None
            failure = Failure(time.time(), detail, end.kind, resets_at)
        await self._go_on(failure)

    async def _finish_turn(self, said: str) -> None:
        words = inert(self._transcript.censored(said)).strip()[:_LAST_WORDS_CHARACTERS]
        await self._bus.record(Operator.finish_turn, FinishTurn(words or None))

    async def _go_on(self, failure: Failure | None) -> None:
        """Between turns: ends the harness, or waits for its next turn."""
        if self.stopping:
            self._to_harness.close()
        elif not self._waiting:
            self._waiting = True
            self._tasks.start_soon(self._await_turn, failure)
        else:  # The harness took that turn by itself, and the wait for mail has gone on.
            if failure:
                await self._bus.fail(failure)
            await self._bus.signal(Signal("idle"))

    async def _record_conversation(self) -> None:
        """Only once it has had a turn: no harness keeps an empty one."""
        if self._began and self._conversation and self._conversation != self._recorded:
            id = self._recorded = self._conversation
            await self._bus.record(
                Operator.record_conversation, Conversation(id, id == self._resumed)
            )

    async def _record_turn(self) -> None:
        """A harness may take a turn by itself, when a command in the background has ended."""
        if not (self._began or self._used):
            return
        seconds = round(time.monotonic() - self._began, 3) if self._began else 0
        used, self._used = self._used, []
        self._began = None
        self._bus.turns += 1
        fresh = _sum(each.input for each in used)
        cached = _sum(each.cached for each in used)
        output = _sum(each.output for each in used)
        costs = [each.cost_usd for each in used if isinstance(each.cost_usd, int | float)]
        turn = Turn(self._bus.turns, seconds, fresh, cached, output)
        turn.cost_usd = round(sum(costs), 6) if costs else None
        figures = f"{fresh} tokens in, {cached} cached, {output} out"
        await self._write(f"turn {turn.number} ended: {figures}")
        await self._bus.record(Operator.record_turn, turn)

    async def _write(self, heading: str, text: str = "", *, brief: bool = False) -> None:
        """In a thread: the entry is also shown, and a stalled reader would block the loop."""
        async with self._writing:
            await blocking(partial(self._transcript.write, heading, text, brief=brief))

    def _abandon(self, why: str) -> None:
        self.last_words.append(one_line(self._transcript.censored(why), 300))
        self._process.kill()

    def _send(self, message: Message) -> None:
        with suppress(trio.ClosedResourceError):
            self._to_harness.send_nowait(message)


def _sum(counts: Iterable[object]) -> int:
    """The figures come from the harness, so they may be of any type."""
    return sum(count for count in counts if isinstance(count, int) and count > 0)


def _is_time(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 2**35


class Hosted(Driver):
    """Stands between a harness and T3 Code, which speaks to it on this process's stdio.

    T3 gives the turns and answers the prompts. The bus only listens, and keeps its record.
    """

    _waiting = True  # For T3, and never for the daemon.

    async def _finish_turn(self, said: str) -> None:
        """Its agent acknowledges its own mail, and a person can read what it says."""

    async def _read_host(self) -> None:
        # Not sys.stdin, whose lock would be held when this process exits. Nor is it ever closed,
        # which would wait for that same lock.
        with suppress(OSError):
            host = await blocking(partial(open, 0, "rb", closefd=False))
            while line := await blocking(host.readline):
                with suppress(ValueError, AttributeError):
                    self._pass_in(self._protocol.from_host(json.loads(line)))
        self.stop()

    async def _read_output(self, stream: IO[bytes], output: trio.MemorySendChannel[str]) -> None:
        self._tasks.start_soon(self._read_host)
        with output, suppress(OSError):
            while line := await blocking(stream.readline, _HOSTED_LINE_BYTES):
                self.started = True
                if not self._is_ours(line):
                    await blocking(files.write_all, 1, line)
                    await output.send(line.decode(errors="replace"))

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
        for message in messages:
            super()._send(message)

    def _send(self, message: Message) -> None:
        """The protocol's own requests and answers are dropped."""
