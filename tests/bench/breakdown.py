"""Where the time of a send goes. The real daemon runs with a stopwatch on two of its functions."""

import json
import sys
from statistics import median

from tests.bench import floor
from tests.bench.figures import Figure
from tests.bench.team import Driver, crowded_world
from tests.bench.throughput import BOUNDS, ROUNDS, SECONDS, rate, start_redis

TIMED = """
import collections, json, time
from mosaic_broker.daemon.entry import main
from mosaic_broker.storage.writer import Writer

spent = collections.Counter()

def timed(name):
    function = getattr(Writer, name)
    def wrapper(*arguments):
        start = time.perf_counter()
        result = function(*arguments)
        spent.update({name: time.perf_counter() - start, f"{name} calls": 1})
        return result
    setattr(Writer, name, wrapper)

timed("_attempt")
timed("_commit")
main()
print(json.dumps(spent))
"""
FLOORS = {
    "appending": "a bare append",
    "inserting": "two bare INSERTs",
    "checking": "bare checks too",
}


def measure():
    for clients in BOUNDS:
        with crowded_world(clients) as world:
            world.start_daemon(program=(sys.executable, "-c", TIMED))
            redis, drivers = start_redis(world), [Driver(world, f"w{n}") for n in range(clients)]
            servers = (None, redis, *(start_floor(world, kind) for kind in FLOORS))
            rounds = [[rate(drivers, server) for server in servers] for _ in range(ROUNDS)]
            world.stop_daemon()
            spent = json.loads(world.log.read_text().splitlines()[-1])
        ours, theirs, *floors = zip(*rounds, strict=True)
        sends, appends = spent["_attempt calls"], sum(theirs) * SECONDS
        parts = {
            "rule, SQL and hashes": spent["_attempt"],
            "COMMIT and sync": spent["_commit"] - spent["_attempt"],
            "sockets, trio, client": sends * ROUNDS / sum(ours) - spent["_commit"],
        }
        for name, seconds in parts.items():
            share = seconds / sends / (ROUNDS * SECONDS / appends)
            detail = (
                f"{seconds / sends * 1e6:.0f} µs; {sends / spent['_commit calls']:.1f} a commit"
            )
            yield Figure(f"{clients} at once: {name}", share, "x a Redis append", detail)
        for name, rates in zip(("the daemon", *FLOORS.values()), (ours, *floors), strict=True):
            ratio = median(one / other for one, other in zip(rates, theirs, strict=True))
            yield Figure(f"{clients} at once: {name}", ratio, "x Redis", f"{median(rates):,.0f}/s")


def start_floor(world, kind):
    path = str(world.project / f"{kind}.sock")
    server = world.spawn(sys.executable, floor.__file__, kind, path, world.root / kind, stderr=None)
    server.stdout.readline()
    return path
