"""Stands between a harness and T3 Code, which speaks to it on this process's stdio."""

import json
import subprocess
import threading
from contextlib import suppress
from typing import IO

from mosaic_broker.launching.harnesses.interface import Harness, Message
from mosaic_broker.launching.headless.driver import Driver, Exited, Output, in_thread
from mosaic_broker.launching.headless.reporter import Reporter
from mosaic_broker.launching.headless.transcript import Transcript
from mosaic_schema.activity import Failure, Signal

_LINE_BYTES = 32 * 1024 * 1024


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
            while line := stream.readline(_LINE_BYTES):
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
