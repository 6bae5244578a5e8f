"""Forks the real daemon, or busctl, from a process that has done their imports.

Importing is most of a start, and these tests start thousands.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import apsw

from mosaic_broker.host import processes

_PATIENCE = 60


class ForkServer:
    """Has one child at a time, and closing it ends that child."""

    def __init__(self, world):
        self.world, self._child = world, None
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            env=world.env | {"PYTHONPATH": str(Path(__file__).parents[2])},
            cwd=world.project,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._child is not None:
            self.stop(signal.SIGKILL)
        self._process.communicate()

    def start(self, disk=None, *, careless=False):
        """Whether the daemon got ready. `disk` has the arguments of a `FaultyDisk`.

        A `careless` daemon runs with synchronous=OFF.
        """
        address = self.world.root / "hatched.sock"
        address.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as ready:
            ready.bind(str(address))
            self._fork(["mosaic-busd"], self.world.log, str(address), disk, careless)
            heard, _, _ = select.select([ready, self._child], [], [], _PATIENCE)
            assert heard, "the daemon neither started nor exited"
            return ready in heard

    def busctl(self, *arguments):
        """The exit status, and all that it printed."""
        output = self.world.root / f"busctl-{self._process.pid}.out"
        output.write_text("")
        self._fork(["busctl", *arguments], output)
        return self.wait(), output.read_text()

    def stop(self, number=signal.SIGTERM):
        processes.pidfd_send_signal(self._child, number)
        return self.wait()

    def wait(self):
        assert select.select([self._child], [], [], _PATIENCE)[0], "the process did not exit"
        os.close(self._child)
        self._child = None
        return self._ask("reap")

    def _fork(self, argv, output, notify=None, disk=None, careless=False):
        self._child = processes.pidfd_open(self._ask([argv, str(output), notify, disk, careless]))

    def _ask(self, order):
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return int(self._process.stdout.readline())


def _serve():
    for module in ("cli.root", "launcher.launch", "daemon.serving"):
        importlib.import_module(f"mosaic_broker.{module}")
    gc.freeze()  # Or each child's collections would copy every page.
    while order := sys.stdin.readline():
        if not (pid := os.fork()):
            sys.exit(_become(*json.loads(order)))
        print(pid, flush=True)
        sys.stdin.readline()  # Until then the pid stays the child's, even once it has exited.
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def _become(argv, output, notify, disk, careless):
    from mosaic_broker.cli import entry
    from mosaic_broker.daemon import entry as daemon
    from mosaic_broker.storage import database
    from mosaic_broker.storage.derived import Derived
    from mosaic_broker.storage.store import Store
    from tests.faults.faulty_disk import FaultyDisk

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 1)
    os.dup2(1, 2)
    sys.argv = argv
    if argv[0] == "busctl":
        return entry.main()
    os.environ["NOTIFY_SOCKET"] = notify
    if careless:
        durable = database.make_durable
        database.make_durable = lambda db: (durable(db), db.pragma("synchronous", "OFF"))
    if disk:
        disk = FaultyDisk(**disk)  # A VFS stays registered while something refers to it.
        # SQLite ignores a failed checkpoint on closing. Only a VFS in Python makes it raise.
        for kind in (Store, Derived):
            kind.close = _ignoring(apsw.IOError, kind.close)
    return daemon.main()


def _ignoring(error, close):
    def quietly(self):
        with suppress(error):
            close(self)

    return quietly


if __name__ == "__main__":
    _serve()
