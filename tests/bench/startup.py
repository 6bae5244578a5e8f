"""Whole processes: the hook and `mosaic send` against bare Python, and what confinement adds."""

import json
import statistics
import sys
import time

from tests.bench.figures import Figure
from tests.support.hooks import event, tool_event
from tests.support.world import World

ROUNDS = 60

# Runs inside the run. The commands take turns, so that a change in load reaches them all.
TIMER = """
import json, statistics, subprocess, sys, time
rounds, commands = json.load(sys.stdin)
times = {name: [] for name in commands}
for _ in range(rounds):
    for name, (argv, stdin) in commands.items():
        start = time.perf_counter()
        subprocess.run(argv, input=stdin.encode(), stdout=subprocess.DEVNULL, check=True)
        times[name].append(time.perf_counter() - start)
print(json.dumps({name: statistics.median(taken) for name, taken in times.items()}))
"""


def measure():
    with World() as world:
        world.commit_project()
        world.start_daemon()
        yield from _commands(world)
        yield _confinement(world)


def _commands(world):
    hook = ["mosaic", "hook", "claude"]
    commands = {
        "bare": ([sys.executable, "-c", "pass"], ""),
        "Hook before a command": (
            hook,
            tool_event(world.project, "Bash", command="make test | tail"),
        ),
        "Hook after a tool": (hook, event("PostToolUse", world.project)),
        "mosaic send": (["mosaic", "send", "pm", "x" * 300], ""),
    }
    timer = ("launch", "coder", "--", sys.executable, "-c", TIMER)
    taken = world.busctl(*timer, input=json.dumps([ROUNDS, commands])).json
    bare = taken.pop("bare")
    for name, seconds in taken.items():
        detail = f"{seconds * 1e3:.1f} ms against {bare * 1e3:.1f} ms"
        must = 4.5 if name == "mosaic send" else 2.2
        yield Figure(name, seconds / bare, "x python -c pass", detail, must)


def _confinement(world):
    times = {(): [], ("--unconfined",): []}
    for _ in range(ROUNDS // 3):
        for flags, taken in times.items():
            start = time.perf_counter()
            world.busctl("launch", "coder", *flags, "--", "true").check_returncode()
            taken.append((time.perf_counter() - start) * 1e3)
    confined, plain = map(statistics.median, times.values())
    detail = f"{confined:.0f} ms against {plain:.0f} ms unconfined, {confined / plain:.2f} x"
    return Figure("Confinement adds to a launch", confined - plain, "ms", detail, 100)
