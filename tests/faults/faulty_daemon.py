"""The real daemon, on a disk that the test makes faulty."""

import json
import signal
import sys
from contextlib import suppress

import apsw

from mosaic_broker.daemon import entry
from mosaic_broker.host.processes import module_command
from mosaic_broker.storage import database
from mosaic_broker.storage.derived import Derived
from mosaic_broker.storage.store import Store
from tests.faults.faulty_disk import FaultyDisk

_WAIT_SECONDS = 60


class FaultyDaemon:
    """The test's end. One that exits by itself is still there to be waited for."""

    def __init__(self, world):
        self.world = world

    def start(self, disk=None, *, careless=False):
        """Whether the daemon got ready. `disk` has the arguments of a `FaultyDisk`.

        A `careless` daemon runs with synchronous=OFF.
        """
        return self.world.try_daemon([*module_command(__name__), json.dumps([disk, careless])])

    def stop(self, number=signal.SIGTERM):
        return self.world.stop_daemon(number)

    def wait(self):
        self.world.daemon.wait(_WAIT_SECONDS)
        return self.stop()


def main():
    disk, careless = json.loads(sys.argv.pop())
    if careless:
        durable = database.make_durable
        database.make_durable = lambda db: (durable(db), db.pragma("synchronous", "OFF"))
    if disk:
        disk = FaultyDisk(**disk)  # A VFS stays registered while something refers to it.
        # SQLite ignores a failed checkpoint on closing. Only a VFS in Python makes it raise.
        for kind in (Store, Derived):
            kind.close = _ignoring(apsw.IOError, kind.close)
    return entry.main()


def _ignoring(error, close):
    def quietly(self):
        with suppress(error):
            close(self)

    return quietly


if __name__ == "__main__":
    sys.exit(main())
