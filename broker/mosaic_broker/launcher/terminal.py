"""Relays the operator's terminal to a run in the foreground."""

import fcntl
import os
import termios
import tty
from contextlib import suppress
from typing import Self

import trio

from mosaic_broker.host import files

_CHUNK_BYTES = 65536


def interactive() -> bool:
    return os.isatty(0) and os.isatty(1)


class Terminal:
    """A pty of the run's own, relayed to the operator's terminal, which the run never holds.

    Within its block the operator's terminal is raw, so every key reaches the run.
    """

    def __init__(self) -> None:
        self.outer, self.inner = os.openpty()
        self._settings = termios.tcgetattr(0)
        termios.tcsetattr(self.inner, termios.TCSANOW, self._settings)
        os.set_blocking(self.outer, False)
        self.resize()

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
            size = fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self.outer, termios.TIOCSWINSZ, size)

    async def pass_keys(self) -> None:
        """Until the operator's terminal has gone."""
        with suppress(OSError):
            while True:
                await trio.lowlevel.wait_readable(0)
                if not (typed := os.read(0, _CHUNK_BYTES)):
                    return
                while typed:
                    await trio.lowlevel.wait_writable(self.outer)
                    with suppress(BlockingIOError):
                        typed = typed[os.write(self.outer, typed) :]

    async def pass_output(self) -> None:
        own_thread = trio.CapacityLimiter(1)  # A stalled terminal must not hold up the proxy.
        while True:
            await trio.lowlevel.wait_readable(self.outer)
            await trio.to_thread.run_sync(self._show, limiter=own_thread)

    def _show(self) -> bool:
        """False if there was nothing to show, or nowhere to show it."""
        try:
            files.write_all(1, os.read(self.outer, _CHUNK_BYTES))
        except OSError:
            return False
        return True
