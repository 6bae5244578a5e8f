"""Durable sends against Redis and a bare sync, and how soon a blocked reader wakes."""

import os
import shutil
import sys
import time
from statistics import median

from tests.bench.figures import Figure
from tests.bench.team import Driver, crowded_world

#: Short turns, so that a change in the disk's pace meets both sides of a ratio.
ROUNDS, SECONDS = 25, 0.5
BOUNDS = {1: (0.8, 1), 32: (0.4, 0.5)}


def measure():
    with crowded_world(max(BOUNDS)) as world:
        world.start_daemon()
        redis = start_redis(world)
        drivers = [Driver(world, f"w{n}") for n in range(max(BOUNDS))]
        for clients, (must, goal) in BOUNDS.items():
            rounds = [
                (
                    *(rate(drivers[:clients], to) for to in (None, redis)),
                    syncs(world),
                )
                for _ in range(ROUNDS)
            ]
            ours, theirs, bare = map(median, zip(*rounds, strict=True))
            detail = f"{ours:,.0f}/s against {theirs:,.0f}/s; bare fdatasync {bare:,.0f}/s"
            ratio = median(one / other for one, other, *_ in rounds)
            yield Figure(
                f"Durable sends, {clients} at once", ratio, "x Redis", detail, must, goal, True
            )
        yield wake_up(*drivers[:2])


def start_redis(world):
    program = shutil.which("redis-server") or sys.exit("The benchmark needs redis-server.")
    path = str(world.project / "redis.sock")  # Where a confined run can see it.
    settings = {"port": 0, "unixsocket": path, "dir": world.root, "save": "", "appendonly": "yes"}
    settings |= {"appendfsync": "always", "auto-aof-rewrite-percentage": 0}
    server = world.spawn(program, *(w for k, v in settings.items() for w in (f"--{k}", v)))
    next(line for line in server.stdout if b"ready to accept" in line.lower())
    return path


def rate(drivers, redis):
    start = time.monotonic() + 0.2
    ordered = [driver.order("flood", redis, start, SECONDS) for driver in drivers]
    return sum(driver.answer() for driver in ordered)


def syncs(world, count=200):
    with (world.root / "bare").open("ab", buffering=0) as file:
        start = time.monotonic()
        for _ in range(count):
            file.write(bytes(300))
            os.fdatasync(file.fileno())
    return count / (time.monotonic() - start)


def wake_up(sender, reader, count=150):
    sends, wakes = [], []
    for _ in range(5):
        sends += [taken for _, taken in sender.order("paced", "sink", count).answer()]
        reader.order("listen", count)
        sent = sender.order("paced", "w1", count).answer()
        wakes += [woke - start for (start, _), woke in zip(sent, reader.answer(), strict=True)]
    send, wake = median(sends), median(wakes)
    detail = f"{wake * 1e3:.2f} ms against {send * 1e3:.2f} ms, both 4 ms apart"
    return Figure("Send to a reader's wake-up", wake / send, "x one send", detail, 3, 1.5)
