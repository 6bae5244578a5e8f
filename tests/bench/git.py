"""On a repository of 10,000 commits: what the gate adds to git, and a landing to its suites."""

import statistics
import time

from tests.bench.figures import Figure
from tests.support.teams import LANDING, Team
from tests.support.world import World

COMMITS, FILES, ROUNDS, SUITE = 10_000, 2000, 15, "sleep 1"


def history():
    for n in range(COMMITS):
        text = f"line {n}\n" * 100
        yield (
            f"commit refs/heads/main\ncommitter A <a@example.invalid> {10**9 + n} +0000\n"
            f"data 7\nChange\nM 644 inline src/{n % 40}/{n % FILES}\ndata {len(text)}\n{text}\n"
        )


def timed(shell, script):
    start = time.perf_counter()
    shell(script)
    return time.perf_counter() - start


def measure():
    with World() as world:
        world.git("init", "--initial-branch=main")
        world.git("fast-import", "--quiet", input="".join(history()))
        world.git("reset", "--hard")
        world.add_remote()
        world.start_daemon()
        team = Team(world, LANDING | {"suites": [SUITE]})
        yield from _gate(team)
        yield _landing(team)


def _gate(team):
    """The baseline is the operator's own git, in the checkout."""

    def directly(script):
        team.world.execute("sh", "-ec", script).check_returncode()

    pushes, fetches = ([], []), ([], [])
    commit = "git add .; git -c user.name=A -c user.email=a@example.invalid commit -qm More"
    for n in range(ROUNDS):
        for side, shell in enumerate((directly, team.coder.must)):
            shell(f"echo {n} > side{side}; {commit}")
            pushes[side].append(timed(shell, f"git push -q origin HEAD:refs/heads/side{side}"))
            shell("git fetch -q")
            fetches[side].append(timed(shell, "git fetch -q"))
    for name, times in (("a small push", pushes), ("an empty fetch", fetches)):
        direct, gated = map(statistics.median, times)
        detail = f"{gated:.3f} s against {direct:.3f} s, {gated / direct:.1f} x"
        yield Figure(f"The gate adds to {name}", gated - direct, "s", detail, 0.5)


def _landing(team):
    """From the verdict to the closed task. The branch has moved, so each needs a real merge."""
    world, start, landings, suites = team.world, team.tip("main"), [], []
    world.busctl("standing", "landings", "--uses", ROUNDS, "--for", "1h").check_returncode()
    for n in range(ROUNDS // 2):
        ref, commit = team.started("Work"), team.push(f"work{n}", start=start)
        team.coder.request_review(ref, commit)
        began = time.perf_counter()
        world.desk.give_verdict(ref, "approve", commit)
        world.wait_for("task.closed", subject=ref)
        landings.append(time.perf_counter() - began)
        suites.append(timed(team.coder.must, SUITE))
    landing, suite = statistics.median(landings), statistics.median(suites)
    detail = f"{landing:.2f} s against {suite:.2f} s, {landing / suite:.2f} x"
    return Figure("A landing adds to its suites", landing - suite, "s", detail, 2)
