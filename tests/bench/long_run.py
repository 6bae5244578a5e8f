"""Five hundred landings in one project: the bus's own share of one, and how that grows.

The suite only counts its runs. Each task changes the one source file and adds a test file, and is
offered and approved at once, on a branch that has not moved. The last landings take turns with
those around the 50th in a second installation, so both meet the same machine. That one starts
with as many more files as the first has gained, so that only their histories differ.
"""

import os
import statistics
import time

from tests.bench.figures import Figure
from tests.support.teams import Team
from tests.support.world import World

LANDINGS = int(os.environ.get("LANDINGS") or 500)
EARLY, COMPARED = 50, 20


class Project:
    def __init__(self, world, files=0):
        (world.project / "tests").mkdir()
        for number in range(files):
            (world.project / "tests" / f"old{number}").touch()
        world.commit_project()
        world.add_remote()
        (folder := world.root / "runs").mkdir()
        self.runs, self.count = folder / "count", 0
        world.start_daemon()
        suite = f"echo >> {self.runs}"
        limits = {"limits.writesPerSecond": 0, "sandbox.writable": [str(folder)]}
        self.team = Team(world, {"suites": [suite], **limits})
        self.team.grant(10_000)

    def land(self):
        """The seconds from the request to the task's close."""
        team, self.count = self.team, self.count + 1
        name = f"task{self.count}"
        ref = team.started(name)
        commit = team.push(name, f"echo {name} >> code; mkdir -p tests; touch tests/{name}")
        began = time.perf_counter()
        team.coder.request_review(ref, name)
        team.judge.give_verdict(ref, "approve", commit)
        while team.world.desk.get_task(ref).state != "done":
            time.sleep(0.02)
        took = time.perf_counter() - began
        while team.tip(name):  # Its clearing up is no part of the next one.
            time.sleep(0.02)
        return took


def measure():
    with World() as first, World() as second:
        old, young = Project(first), Project(second, LANDINGS - EARLY - COMPARED // 2)
        for project, landings in ((old, LANDINGS - COMPARED), (young, EARLY - COMPARED // 2)):
            for _ in range(landings):
                project.land()
        pairs = [(old.land(), young.land()) for _ in range(COMPARED)]
        late, early = (statistics.median(each) for each in zip(*pairs, strict=True))
        runs = len(old.runs.read_text()) / old.count
    return [
        Figure("Suite runs for a landing", runs, "runs", f"over {old.count} landings", 1),
        Figure("The bus's own share of a landing", early, "s", "from the request to the close", 2),
        Figure(f"Landing {LANDINGS} against the 50th", late / early, "x", f"{late:.2f} s", 1.2),
    ]
