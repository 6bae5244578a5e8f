"""A terminal of the run's own, relayed to the operator's. The run never holds the operator's."""

import fcntl
import os
import termios
import tty
from contextlib import suppress
from typing import Self

_CHUNK = 65536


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
