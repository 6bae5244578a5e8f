"""Whole processes: the hook and two verbs against bare Python, and what confinement adds."""

import json
import statistics
import time

from tests.bench.figures import Figure
from tests.support.hooks import event, tool_event
from tests.support.ordinary import CHECKOUT
from tests.support.released import bare_environment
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
        # A hook in the site folder of a developer's Python would flatter every ratio.
        scripts = bare_environment(world.root, CHECKOUT)
        world.env["PATH"] = f"{scripts}:{world.env['PATH']}"
        world.start_daemon(program=(str(scripts / "mosaic-busd"),))
        yield from _commands(world, str(scripts / "python"))
        yield _status(world, str(scripts / "python"))
        yield _confinement(world)


def _commands(world, python):
    hook = ["mosaic", "hook", "claude"]
    commands = {
        "bare": ([python, "-c", "pass"], ""),
        "Hook before a command": (
            hook,
            tool_event(world.project, "Bash", command="make test | tail"),
        ),
        "Hook after a tool": (hook, event("PostToolUse", world.project)),
        "mosaic send": (["mosaic", "send", "pm", "x" * 300], ""),
    }
    timer = ("launch", "coder", "--", python, "-c", TIMER)
    taken = world.busctl(*timer, input=json.dumps([ROUNDS, commands])).json
    bare = taken.pop("bare")
    for name, seconds in taken.items():
        detail = f"{seconds * 1e3:.1f} ms against {bare * 1e3:.1f} ms"
        must = 4.5 if name == "mosaic send" else 2.2
        yield Figure(name, seconds / bare, "x python -c pass", detail, must)


def _status(world, python):
    commands = {"bare": ([python, "-c", "pass"], ""), "status": (["busctl", "status"], "")}
    taken = world.execute(python, "-c", TIMER, input=json.dumps([ROUNDS, commands])).json
    detail = f"{taken['status'] * 1e3:.1f} ms against {taken['bare'] * 1e3:.1f} ms"
    return Figure(
        "busctl status", taken["status"] / taken["bare"], "x python -c pass", detail, 8, 5
    )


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
