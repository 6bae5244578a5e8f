"""Places the process at the other end of a socket: under a run, the operator, or neither."""

import errno
import os
import socket
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from mosaic_broker.host import processes
from mosaic_broker.host.processes import Process
from mosaic_schema.errors import NotTheOperator

SO_PEERPIDFD = 77
_WALKS = 5


class Supervised(Protocol):
    """A live run, as far as identity goes."""

    supervisor: Process

    @property
    def start_time(self) -> int:
        """Of its supervisor, by the launch record."""


R = TypeVar("R", bound=Supervised)


@dataclass
class Peer:
    process: Process
    uid: int


def peer_of(connection: socket.socket) -> Peer:
    """The process that connected. Raises OSError if it is gone, or in an outer pid namespace."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", credentials)
    if pid <= 0:
        raise ProcessLookupError("the peer has no pid here")
    try:
        descriptor = connection.getsockopt(socket.SOL_SOCKET, SO_PEERPIDFD)
    except OSError as error:
        if error.errno != errno.ENOPROTOOPT:  # Any other error means that the peer is gone.
            raise
        descriptor = processes.pidfd_open(pid)  # Before Linux 6.5.
    return Peer(Process(pid, descriptor), uid)


def run_above(peer: Peer, runs: Mapping[int, R]) -> R | None:
    """The run that the peer descends from. Raises OSError if that cannot be established.

    `runs` is keyed by the supervisor's pid.
    """
    for _ in range(_WALKS):
        try:
            found = _walk(peer.process.pid, runs)
        except (FileNotFoundError, ProcessLookupError):
            continue  # An ancestor exited under us, and the peer has new ones.
        if peer.process.alive:  # Checked last: until now, the pid could have been another's.
            return found
    raise ProcessLookupError("the peer or its ancestors are gone")


def _walk(pid: int, runs: Mapping[int, R]) -> R | None:
    youngest = None
    while pid:
        found = processes.stat(pid)
        if youngest is not None and found.start_time > youngest:
            raise ProcessLookupError("a parent's pid was reused")
        run = runs.get(pid)
        if run and run.start_time == found.start_time and run.supervisor.alive:
            return run
        pid, youngest = found.parent, found.start_time
    return None


def admit_operator(peer: Peer, runs: Mapping[int, Supervised]) -> dict[str, Any]:
    """The peer's pid, executable and terminal, if it may act as the human."""
    pid = peer.process.pid
    if peer.uid != os.geteuid():
        raise NotTheOperator("This bus belongs to another user. Use your own.")
    try:
        marked = processes.lock_limit(pid) < processes.lock_limit(0)
        origin = {
            "pid": pid,
            "executable": os.fsencode(os.readlink(f"/proc/{pid}/exe")).decode(errors="replace"),
            "terminal": _terminal(processes.stat(pid).terminal),
        }
        under_a_run = run_above(peer, runs)
    except OSError as error:
        raise NotTheOperator(
            f"The daemon cannot inspect this process ({error.strerror or error}). "
            "Run busctl from an ordinary terminal, as the daemon's user."
        ) from None
    if marked or under_a_run:
        raise NotTheOperator(
            "This process was started by an agent's run, and only the human may do this. "
            "Ask the human by mail."
        )
    return origin


def _terminal(device: int) -> str | None:
    major, minor = os.major(device), os.minor(device)
    return {0: None, 4: f"tty{minor}", 136: f"pts/{minor}"}.get(major, f"{major}:{minor}")
