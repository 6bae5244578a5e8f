"""Tells systemd, or whoever set NOTIFY_SOCKET, how the daemon is doing."""

import os
import socket
from contextlib import suppress

import trio


class Notifier:
    """Takes its variables out of the environment, so that no child can speak for the daemon."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        period = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6
        self._watchdog_seconds = period if watched else 0

    def say(self, state: str) -> None:
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with socket.socket(socket.AF_UNIX, kind) as line, suppress(OSError):
                line.sendto(state.encode(), self._address)

    async def feed_watchdog(self) -> None:
        """Runs on the event loop, so a writer that hangs starves it."""
        while self._watchdog_seconds:
            self.say("WATCHDOG=1")
            await trio.sleep(self._watchdog_seconds / 2)
