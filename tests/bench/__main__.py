"""Runs the benchmarks that are named, or all of them. Exits 1 if a figure misses its must."""

import sys

from tests.bench import (
    backlog,
    breakdown,
    git,
    guards,
    harnesses,
    landings,
    long_run,
    neighbours,
    proxy,
    scale,
    startup,
    tasks,
    throughput,
    tokens,
)

PARTS = {
    "throughput": throughput.measure,
    "breakdown": breakdown.measure,
    "scale": scale.measure,
    "tasks": tasks.measure,
    "backlog": backlog.measure,
    "startup": startup.measure,
    "neighbours": neighbours.measure,
    "git": git.measure,
    "landings": landings.measure,
    "long-run": long_run.measure,
    "guards": guards.measure,
    "proxy": proxy.measure,
    "harnesses": harnesses.measure,
    "tokens": tokens.measure,
}

missed = False
for name in sys.argv[1:] or PARTS:
    for figure in PARTS[name]():
        print(figure, flush=True)
        missed |= figure.missed
sys.exit(missed)
