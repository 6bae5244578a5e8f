"""A team as `busctl setup` leaves it, with a seeded plan of work, a remote and a model."""

import json
import mmap
import random
import sys
import time
from collections import Counter
from pathlib import Path

from tests.support.servers import Server

#: What each request to the model costs.
TOKENS = 1000
FLAWS = ("broken", "ugly", "sly", "clashing", "clashing")
CODERS, _HERE = ("coder", "coder2"), Path(__file__).parent
ROLES = ("pm", "reviewer", *CODERS)


class Night:
    def __init__(self, world, seed):
        self.world, self.dice = world, (dice := random.Random(seed))
        self.crashes, self.served, self.outages = Counter(), Counter(), 0
        self.plan = {}
        for number in range(dice.randint(3, 5)):
            after = [f"REQ-{number - 1}"] * (number and dice.random() < 0.25)
            flaws = dice.sample(FLAWS, dice.randint(0, 2))
            self.plan[f"REQ-{number}"] = dice.choice(CODERS), flaws, after
        self.uses = len(self.plan) - dice.choice((0, 0, 1))
        self.cap = TOKENS * dice.choice((2, 4, 1000, 1000))
        self.model = Server(self._answer)
        self._set_clock()
        self._set_up()

    def begin(self):
        self.world.start_daemon()
        self.world.busctl("up", *ROLES).check_returncode()
        standing = ("standing", "landings", "--uses", self.uses, "--for", "20h", "--json")
        self.standing = self.world.busctl(*standing).json["id"]
        self.world.desk.send("pm", json.dumps(self.plan))

    def _set_clock(self):
        """To half an hour before the next midnight, when caps start afresh."""
        (file := self.world.root / "offset").write_bytes(bytes(8))
        with file.open("r+b") as opened:
            self.clock = memoryview(mmap.mmap(opened.fileno(), 8)).cast("d")
        self.clock[0] = -(time.time() + 1800) % 86400
        self.world.env |= {"PYTHONPATH": str(_HERE / "clock"), "CLOCK_OFFSET_FILE": str(file)}
        self.world.env["TZ"] = "UTC"

    def _set_up(self):
        world = self.world
        self.start = world.commit_project()
        self.remote = world.add_remote()
        with world.editing() as business:
            business["roles"]["coder2"] = business["roles"]["coder"]
        for role in ROLES:
            world.give_credential("model", f"key-of-{role}", role)
            command = [sys.executable, "-c", (_HERE / "agent.py").read_text()]
            world.set_variables({"command": command, "model.baseUrl": self.model.url}, role)
        limits = {"limits.tokensPerDay": self.cap, "suites": ["! grep broken REQ-*"]}
        world.set_variables(limits)

    def _answer(self, request):
        if self.outages:
            return 529, {}, [b"{}"]
        role = request.headers["x-api-key"].removeprefix("key-of-")
        self.served[role] += 1
        reply = {"type": "message", "usage": {"input_tokens": TOKENS - 1, "output_tokens": 1}}
        return 200, {"Content-Type": "application/json"}, [json.dumps(reply).encode()]
