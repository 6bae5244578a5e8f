"""A landing's check with warm caches, against the project's own install and tests outside it.

Both start from a fresh checkout, run the same commands, and find every package in a cache.
"""

import json
import statistics
import subprocess
import time
from datetime import datetime

from tests.bench.figures import Figure
from tests.support import ordinary
from tests.support.teams import Team
from tests.toolchains.libraries import LIBRARIES
from tests.toolchains.machine import Machine

ROUNDS = 3


def measure():
    isolated = ordinary.python(
        "-m", __name__, harnesses=True, toolchains=True, stdout=subprocess.PIPE, check=True
    )
    return [Figure(*fields) for fields in json.loads(isolated.stdout)]


def _outside(machine, commands, number):
    machine.git("clone", "-q", machine.remote, tree := machine.root / "own")
    began = time.perf_counter()
    for command in commands:
        machine.must(command, cwd=tree)
    took = time.perf_counter() - began
    tree.rename(tree.with_name(f"own{number}"))
    return took


def _inside(team, library, number):
    machine = team.world
    ref = team.approved(f"work{number}", f"echo '{library.comment} {number}' >> {library.file}")
    outcome = machine.outcome(ref)
    assert outcome.kind == "task.closed", outcome.body
    began = machine.events("landing.checking", subject=ref)[0]
    return (datetime.fromisoformat(outcome.at) - datetime.fromisoformat(began.at)).total_seconds()


def _figure(name, library):
    with Machine() as machine:
        library.copy_to(machine)
        settings, team = machine.set_up(), Team(machine, {})
        commands = [*settings["workspace.setup"], *settings["suites"]]
        machine.busctl("standing", "landings", "--uses", ROUNDS, "--for", "1h").check_returncode()
        _outside(machine, commands, "-cold")
        checks, owns = [], []
        for number in range(ROUNDS):
            checks.append(_inside(team, library, number))
            owns.append(_outside(machine, commands, number))
    check, own = statistics.median(checks), statistics.median(owns)
    detail = f"against {own:.2f} s outside, {check / own:.2f} x"
    return Figure(f"A landing's check, {name}", check, "s", detail, round(1.3 * own + 2, 2))


if __name__ == "__main__":
    print(json.dumps([_figure(name, library) for name, library in LIBRARIES.items()]))
