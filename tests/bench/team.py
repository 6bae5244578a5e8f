"""A world with many roles, and the driver running as each."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.world import World

DRIVER = [sys.executable, "-IS", "-c", (Path(__file__).parent / "driver.py").read_text()]


def crowded_world(workers):
    """Its write-rate limit is lifted. Every other check is on."""
    world = World()
    with world.editing() as business:
        business["vars"]["limits.writesPerSecond"] = 0
        for role in ("sink", *(f"w{n}" for n in range(workers))):
            business["roles"][role] = {"definition": "coder"}
    return world


class Driver:
    def __init__(self, world, role):
        launch = ("busctl", "launch", role, "--", *DRIVER)
        self._process = world.spawn(*launch, stdin=subprocess.PIPE, stderr=None, text=True)
        self.answer()

    def order(self, *order):
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return self

    def answer(self):
        return json.loads(self._process.stdout.readline())
