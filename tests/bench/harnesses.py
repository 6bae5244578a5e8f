"""How soon a real, idle harness calls its model after a send, and what its supervisor weighs."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from mosaic_broker.launcher.harnesses import HARNESSES
from tests.bench.figures import Figure
from tests.harnesses.model import Model
from tests.harnesses.seat import Seat
from tests.support import ordinary
from tests.support.world import World

WAKES = 30


def measure():
    isolated = ordinary.python("-m", __name__, harnesses=True, stdout=subprocess.PIPE, check=True)
    return [Figure(*fields) for fields in json.loads(isolated.stdout)]


def _figures(harness):
    with World() as world, Model(harness) as model:
        world.start_daemon()
        seat = Seat(world, model, harness, "headless")
        seat.up()
        wakes, steps = [], []
        for number in range(WAKES):
            seat.becomes("idle")
            start = time.perf_counter()
            seat.told("x" * 300)
            wakes.append(model.heard_at - start)
            start = time.perf_counter()  # The baseline: from one request of a turn to the next.
            model.uses("whoami")
            steps.append(model.heard_at - start)
            model.says()
            world.wait_for("turn.ended", count=number + 1)
        peak = peak_mb(Path(f"/proc/{world.desk.role_status('coder').pid}/status").read_text())
    wake, step = statistics.median(wakes), statistics.median(steps)
    detail = f"{wake / step:.2f} x a tool call, slowest {max(wakes):.2f} s"
    yield Figure(f"Send to model request, {harness}", wake, "s", detail, 0.5)
    own_status = "print(open('/proc/self/status').read())"
    bare = peak_mb(subprocess.check_output([sys.executable, "-c", own_status], text=True))
    yield Figure(f"Supervisor's peak, {harness}", peak, "MB", f"{peak / bare:.1f} x Python", 60)


def peak_mb(status):
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


if __name__ == "__main__":
    print(json.dumps([f for name in HARNESSES for f in _figures(name)]))
