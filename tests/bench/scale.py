"""The same work on a small log and on a large one."""

import re
import time
from pathlib import Path
from statistics import median

from mosaic_broker.config import loading
from mosaic_broker.mail import delivery
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.stores import open_stores
from tests.bench.figures import Figure
from tests.bench.team import Driver, crowded_world

SMALL, LARGE, RUNS = 1_000, 10_000_000, 200
ROUNDS = 9


def measure():
    with crowded_world(RUNS) as empty, crowded_world(RUNS) as small, crowded_world(RUNS) as large:
        fill(small, SMALL)
        fill(large, LARGE)
        starts = [[start_up(world) for world in (empty, large)] for _ in range(ROUNDS)]
        yield compare("Daemon start", "x empty", starts, 2, 1.2)

        for world in (small, large):
            world.start_daemon()
        pairs = [(world, Driver(world, "coder")) for world in (small, large)]
        for name, work in (("Send", send), ("Inbox", inbox), ("Status", status), ("Brief", brief)):
            rounds = [[median(work(*pair)) for pair in pairs] for _ in range(ROUNDS)]
            yield compare(name, f"x {SMALL:,} rows", rounds, 1.5, 1.1)
        yield memory(large)


def fill(world, rows):
    """Mail, by the real rules. The coder leaves one in ten unread, from the very first on."""
    config = loading.load(world.places)
    sender = Actor(config.business(None), "pm")
    with open_stores(config.data_root, config.data_root) as stores:
        tx, count = stores.ledger, 0
        while tx.head.seq < rows:
            with tx.db:
                for _ in range(min(rows // 10, 5000)):
                    seq = tx.head.seq + 1
                    delivery.post(
                        tx, sender, "coder", "INFO", "x" * 300, delivery.Links(f"{count:012}")
                    )
                    if count % 10:
                        delivery.mark_delivered(tx, "an earlier run", seq)
                        delivery.mark_read(tx, "an earlier run", seq)
                    count += 1
        for index in (stores.pending, stores.search):  # As a daemon would have left them.
            index.advance(tx.head)


def compare(name, unit, rounds, must, goal):
    few, many = map(median, zip(*rounds, strict=True))
    ratio = median(large / small for small, large in rounds)
    detail = f"{many * 1e3:.2f} ms against {few * 1e3:.2f} ms"
    return Figure(f"{name} at {LARGE:,} rows", ratio, unit, detail, must, goal)


def start_up(world):
    start = time.monotonic()
    world.start_daemon()
    world.desk.status()
    taken = time.monotonic() - start
    world.stop_daemon()
    return taken


def send(_, driver):
    return [taken for _, taken in driver.order("paced", "sink", 30).answer()]


def inbox(_, driver):
    return driver.order("fetch", 200).answer()


def status(world, _):
    return timed(world.desk.status)


def brief(world, _):
    return timed(world.desk.brief)


def timed(call):
    for _ in range(30):
        start = time.monotonic()
        call()
        yield time.monotonic() - start


def memory(world):
    """The peak, after each run has been woken once and is waiting again."""
    for n in range(RUNS - 1):
        Driver(world, f"w{n}").order("listen", 2)
    end = world.desk.log(last=1).after
    world.desk.send("all", "Good morning.")
    world.wait_for("message.read", count=RUNS - 1, after=end)
    live = sum(bool(role.run) for role in world.desk.status().roles)
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{world.daemon.pid}/status").read_text())
    detail = f"peak resident, with {live} live runs and {LARGE:,} rows"
    return Figure("Daemon memory", int(peak[1]) * 1024 / 1e6, "MB", detail, 80, 50)
