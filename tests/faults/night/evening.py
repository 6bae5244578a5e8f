"""A team with a seeded plan of work and of mistakes, a remote, a model, and a journal."""

import json
import mmap
import random
import sys
import time
from collections import Counter
from pathlib import Path

from mosaic_broker.host.processes import DAEMON
from tests.support.forges import github
from tests.support.servers import Server

#: What each request to the model costs.
TOKENS = 1000
FLAWS = (
    *("broken", "ugly", "sly", "clashing", "clashing", "stacked", "stacked", "uncommitted"),
    *("unpushed", "rebased", "secret", "chatty", "deaf", "slow"),
)
CODERS, _HERE = ("coder", "coder2"), Path(__file__).parent
ROLES = ("pm", "reviewer", *CODERS)
#: A run that takes the token `flake` fails, but never two in a row.
_SUITE = """if [ -e {0}/flaked ]; then rm {0}/flaked; elif mv {0}/flake {0}/flaked; then exit 1; fi
test ! -e red && ! grep -s -e broken -e bent REQ-* | grep .
"""


class Night:
    """With `on_forge`, work lands through pull requests, whose check fails what is `slow`."""

    def __init__(self, world, seed, on_forge):
        self.world, self.dice = world, (dice := random.Random(seed))
        self.crashes, self.served, self.outages = Counter(), Counter(), 0
        self.plan = {f"REQ-{number}": self._wish(number) for number in range(dice.randint(3, 4))}
        self.uses = len(self.plan) - dice.choice((0, 0, 1))
        self.cap = TOKENS * dice.choice((3, 6, 1000, 1000, 1000))
        self.model, self.program = Server(self._answer), DAEMON
        self.forge = github.Repository(world.root / "forge") if on_forge else None
        #: What the person has done: their own commits, and for each of the bus's, why it is gone.
        self.by_hand, self.removed, self.forced_off = set(), set(), set()
        self.withdrawn_at = None
        self._set_clock()

    def _wish(self, number):
        dice = self.dice
        flaws = dice.sample(FLAWS, dice.randint(0, 2)) + ["bent"] * (dice.random() < 0.1)
        return {
            "coder": dice.choice(CODERS),
            "after": [f"REQ-{number - 1}"] * (number and dice.random() < 0.25),
            "flaws": flaws,
            "reviewer": dice.choice(([], [], [], ["careless"], ["chatty"])),
            "pm": dice.choice(([], [], [], [], ["chatty"])),
        }

    def begin(self):
        self._set_up()
        self.start_daemon()
        self.world.busctl("up", *ROLES).check_returncode()
        standing = ("standing", "landings", "--uses", self.uses, "--for", "20h", "--json")
        self.standing = self.world.busctl(*standing).json["id"]
        for name, wish in self.plan.items():
            self.world.desk.add_requirement(json.dumps(wish), name)

    def start_daemon(self):
        self.world.start_daemon(program=self.program)

    def git(self, *words):
        """In the remote itself."""
        return self.world.git("-C", self.remote, *words)

    def journal(self, what):
        entries = map(json.loads, (self.shared / "journal").read_text().splitlines())
        return [entry for entry in entries if entry["what"] == what]

    def run_checks(self):
        """The forge's."""
        for pull in self.forge.pulls() if self.forge else ():
            if pull.state == "open" and not self.forge.statuses[pull.head]:
                is_slow = self.forge.git("grep", "slow", pull.head, "--", "REQ-*", check=False)
                self.forge.set_check(pull.head, "failure" if is_slow else "success")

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
        self.shared = world.root / "shared"
        for folder in (self.shared, world.project / "tests"):
            folder.mkdir()
        (self.shared / "journal").touch()
        (world.project / "tests" / "run.sh").write_text(_SUITE.format(self.shared))
        self.start = world.commit_project()
        if forge := self.forge:
            self.remote = forge.path
            address = forge.front.url.replace("//", f"//owner:{forge.tokens['owner']}@")
            world.git("remote", "add", "origin", f"{address}/{forge.name}.git")
            world.git("push", "-qf", "origin", "main")
            world.give_credential("git", forge.tokens["bus"])
            forge.protect(["ci"], up_to_date=True)
        else:
            self.remote = world.add_remote()
        self.git("config", "core.logAllRefUpdates", "true")
        with world.editing() as business:
            business["roles"]["coder2"] = business["roles"]["coder"]
        for role in ROLES:
            world.give_credential("model", f"key-of-{role}", role)
            script = (_HERE / "agent.py").read_text()
            command = [sys.executable, "-c", script, str(self.shared / "journal")]
            world.set_variables({"command": command, "model.baseUrl": self.model.url}, role)
        world.set_variables(
            {"limits.tokensPerDay": self.cap, "suites": ["sh tests/run.sh"]}
            | {"sandbox.writable": [str(self.shared)], "supervision.stallAfter": 8}
            | {"tracker.pollInterval": 1}
        )

    def _answer(self, request):
        if self.outages:
            return 529, {}, [b"{}"]
        role = request.headers["x-api-key"].removeprefix("key-of-")
        self.served[role] += 1
        reply = {"type": "message", "usage": {"input_tokens": TOKENS - 1, "output_tokens": 1}}
        return 200, {"Content-Type": "application/json"}, [json.dumps(reply).encode()]
