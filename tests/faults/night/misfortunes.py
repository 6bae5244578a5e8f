"""What can befall a team in the night. Each is a context, and is over when that is left."""

import os
import signal
from contextlib import contextmanager, suppress

from mosaic_broker.host import processes
from mosaic_schema.errors import DaemonUnreachable

#: Five crashes end a role's restarts, which a test of its own shows.
_CRASHES = 3


@contextmanager
def daemon_dies(night):
    if not night.world.daemon:
        yield
        return
    night.world.stop_daemon(signal.SIGKILL)
    yield
    night.start_daemon()


def _crash(night, victims):
    with suppress(DaemonUnreachable):
        live = [each for each in night.world.desk.status().roles if each.pid]
        if live := [each for each in live if night.crashes[each.role] < _CRASHES]:
            run = night.dice.choice(live)
            night.crashes[run.role] += 1
            processes.signal_all(victims(run.pid), signal.SIGKILL)


@contextmanager
def supervisor_dies(night):
    _crash(night, lambda pid: [pid])
    yield


@contextmanager
def agent_dies(night):
    _crash(night, processes.descendants)
    yield


@contextmanager
def disk_fills(night):
    ballast = night.world.places.data / f"ballast-{os.urandom(4).hex()}"
    with suppress(OSError), ballast.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(2**16))
    yield
    ballast.unlink(missing_ok=True)


@contextmanager
def remote_leaves(night):
    if forge := night.forge:
        forge.front.intercept = lambda *_: (503, {}, [])
        yield
        forge.front.reset()
        return
    if not night.remote.exists():
        yield
        return
    away = night.remote.rename(night.remote.with_suffix(".away"))
    yield
    away.rename(night.remote)


@contextmanager
def model_leaves(night):
    night.outages += 1
    yield
    night.outages -= 1


@contextmanager
def clock_leaps(night):
    """As when the machine has slept."""
    night.clock[0] += night.dice.uniform(60, 3600)
    yield


@contextmanager
def clock_slips(night):
    """It is set back by mistake, and then put right."""
    night.clock[0] -= (seconds := night.dice.uniform(60, 3600))
    yield
    night.clock[0] += seconds


ALL = (
    *(daemon_dies, supervisor_dies, agent_dies),
    *(disk_fills, remote_leaves, model_leaves, clock_leaps, clock_slips),
)
