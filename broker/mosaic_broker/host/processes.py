"""Processes: what the kernel says of one, how to signal it safely, and how to start our own."""

import ctypes
import errno
import os
import pwd
import resource
import select
import signal
import site
import sys
import sysconfig
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

#: Linux ignores this limit, every child inherits it, and only privilege can raise it again.
RLIMIT_LOCKS = 10
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
_UNLIMITED = 2**63
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_LIBC = ctypes.CDLL(None, use_errno=True)


class Stat(NamedTuple):
    state: str
    parent: int
    terminal: int
    start_time: int
    #: Its processor time, with that of the children that it has waited for.
    ticks: int


def stat(pid: int) -> Stat:
    """Raises OSError if the process is gone or hidden."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()  # The name may hold anything.
    if len(fields) < 20:
        raise ProcessLookupError(pid)
    ticks = sum(map(int, fields[11:15]))
    return Stat(fields[0].decode(), int(fields[1]), int(fields[4]), int(fields[19]), ticks)


@cache
def environment(pid: int) -> dict[str, str]:
    """As it was started. Empty if it has gone."""
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        return {name: value for name, _, value in entries}
    return {}


def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def lock_limit(pid: int) -> int:
    hard = resource.prlimit(pid, RLIMIT_LOCKS)[1]
    return _UNLIMITED if hard < 0 else hard


def run_mark() -> int:
    """The hard limit that tells a run's processes from this one, even when they are orphaned."""
    return min(lock_limit(0), 2**31) - 1


def descendants(root: int) -> list[int]:
    """Each process under `root`, parents before their children."""
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            children.setdefault(stat(pid).parent, []).append(pid)
    found = children.pop(root, [])
    for pid in found:  # The loop also visits what it appends.
        found += children.pop(pid, [])
    return found


def processor_seconds(root: int, since: float) -> float:
    """What the processes under `root` have used, of those that started after the time `since`."""
    rate = os.sysconf("SC_CLK_TCK")
    used = 0
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    for pid in descendants(root):
        with suppress(OSError):
            found = stat(pid)
            if booted + (found.start_time + 1) / rate >= since:
                used += found.ticks
    return used / rate


def signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def kill_descendants() -> None:
    signal_all(descendants(os.getpid()), signal.SIGKILL)


def shell_status(returncode: int) -> int:
    """As a shell gives it: 128 and the signal's number, for a process that a signal ended."""
    return returncode if returncode >= 0 else 128 - returncode


def prctl(option: int, value: int) -> None:
    if _LIBC.prctl(option, value, 0, 0, 0):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def pidfd_open(pid: int) -> int:
    """`os` lacks this in Pythons that were built for older kernels, such as conda-forge's."""
    return _system_call(_PIDFD_OPEN, pid, 0)


def _system_call(*words: int) -> int:
    result = int(_LIBC.syscall(*map(ctypes.c_long, words)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def await_exit(pid: int, seconds: float | None = None, or_readable: Sequence[int] = ()) -> bool:
    """Whether the process has exited. The wait also ends if a descriptor becomes readable."""
    with suppress(ProcessLookupError), open(pidfd_open(pid)) as exited:
        return exited.fileno() in select.select([exited.fileno(), *or_readable], [], [], seconds)[0]
    return True


class Process:
    """One process, held by a pidfd so that a reused pid cannot stand in for it."""

    def __init__(self, pid: int, descriptor: int) -> None:
        self.pid, self.descriptor = pid, descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    @classmethod
    def find(cls, pid: int, start_time: int) -> "Process | None":
        """The process that started then with that pid, if it still lives."""
        try:
            process = cls(pid, pidfd_open(pid))
        except OSError as error:
            if error.errno in (errno.ESRCH, errno.EINVAL, errno.ENOENT):  # Gone, or now a thread.
                return None
            raise
        with suppress(FileNotFoundError, ProcessLookupError):
            if stat(pid).start_time == start_time and process.alive:
                return process
        process.close()
        return None

    @property
    def alive(self) -> bool:
        return self.descriptor >= 0 and not self._poll.poll(0)

    def signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            _system_call(_PIDFD_SEND_SIGNAL, self.descriptor, number, 0, 0)

    def close(self) -> None:
        os.close(self.descriptor)
        self.descriptor = -1


class TcpSocket(NamedTuple):
    port: int
    #: Of its other end. It is 0 for a socket that listens.
    peer_port: int
    user: int


def tcp_sockets() -> Iterator[TcpSocket]:
    """Those that some process holds, in this network namespace."""
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, own, peer, _, _, _, _, user, _, inode, *_ = line.split()
            if inode != "0":
                yield TcpSocket(int(own[-4:], 16), int(peer[-4:], 16), int(user))


def user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def module_command(name: str) -> tuple[str, ...]:
    """Starts one of our modules. With -P, nothing in the working folder can pass for it."""
    return sys.executable, "-P", "-m", name


def mosaic_program() -> Path:
    in_user_site = Path(msgspec.__file__).is_relative_to(site.getusersitepackages())
    scheme = "posix_user" if in_user_site else "posix_prefix"
    return Path(sysconfig.get_path("scripts", scheme), "mosaic")


DAEMON = module_command("mosaic_broker.daemon.entry")
BUSCTL = module_command("mosaic_broker.cli.entry")
