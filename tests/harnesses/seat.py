"""The coder of a world, seated in a real harness in front of a scripted model."""

import json
import os
import shutil
import socket
from pathlib import Path

from mosaic_broker.host.places import role_home
from tests.harnesses.model import KEY

_OWN_COPIES = Path(__file__).parents[2] / "node" / "bin"


def is_isolated():
    """Whether this is where `tests.support.ordinary` runs things. No harness starts elsewhere."""
    only_loopback = [name for _, name in socket.if_nameindex()] == ["lo"]
    programs = {Path(shutil.which(name) or "").parent for name in ("claude", "codex", "pi")}
    return only_loopback and os.geteuid() != 0 and programs == {_OWN_COPIES}


class Seat:
    def __init__(self, world, model, harness, mode):
        assert is_isolated(), "Use `make test-harnesses` or `make bench`."
        self.world, self.model, self.harness = world, model, harness
        self.start = world.commit_project()
        self.remote = world.add_remote()
        self.home = role_home(world.places.data, "acme", "coder")
        (key := world.root / "model.key").write_text(f"{KEY}\n")
        key.chmod(0o600)
        with world.editing() as business:
            business["roles"]["coder"]["credentials"] = {"model": {"file": str(key)}}
        settings = {"harness": harness, "harness.mode": mode, "model.baseUrl": model.url}
        world.set_variables(settings | {"limits.wakesPerHour": 0}, "coder")

    def commits(self, files):
        """Puts files in the repository, before the coder has a clone. A table is saved as JSON."""
        for name, content in files.items():
            (file := self.world.project / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content if isinstance(content, str) else json.dumps(content))
        for command in (["add", "."], ["commit", "-m", "Add files"], ["push", "origin", "main"]):
            self.world.git("-C", self.world.project, *command)
        self.start = self.remote_head("main")

    def gets_tools(self, *tools):
        file = self.world.places.config / "roles/coder.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"tools": tools}))
        self.world.desk.reload()

    def has_own_login(self):
        """As with a subscription, the harness reaches the model itself, and no route counts."""
        world, url = self.world, self.model.url
        with world.editing() as business:
            coder = business["roles"]["coder"]
            del coder["credentials"], coder["vars"]["model.baseUrl"]
            coder["vars"]["network.allow"] = [f"127.0.0.1:{self.model.server_port}"]
            coder["vars"]["sandbox.env"] = ["ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN"]
        world.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": KEY}
        (self.home / ".codex").mkdir(parents=True)
        (self.home / ".codex/config.toml").write_text(
            'model_provider = "own"\n[model_providers.own]\nname = "own"\n'
            f'base_url = "{url}"\nenv_key = "ANTHROPIC_AUTH_TOKEN"\n'
        )

    def up(self, *flags):
        started = self.world.busctl("up", "coder", *flags)
        assert started.returncode == 0, started.stderr
        self.run = self.world.holder("coder")

    def down(self):
        assert self.world.busctl("stop", "coder").returncode == 0
        return self.world.wait_for("session.ended", subject=self.run)

    def told(self, text):
        """Mails the idle coder, and returns what its model then hears."""
        self.world.desk.send("coder", text)
        return self.model.hears()

    def rests(self):
        self.model.says()
        self.becomes("idle")

    def becomes(self, state):
        try:
            return self.world.await_state("coder", state)
        except AssertionError as error:
            error.add_note(self.world.busctl("status").stdout + self.world.busctl("log").stdout)
            raise

    def logs(self):
        return self.world.busctl("logs", "coder").stdout

    def workspace(self):
        return self.world.places.data / "workspaces/acme/coder/shop"

    def remote_head(self, branch):
        return self.world.git("-C", self.remote, "rev-parse", branch)

    def acknowledges(self):
        """As the model, in a turn."""
        waiting = [message.id for message in self.world.desk.waiting_mail("coder")]
        self.model.runs(" ".join(["mosaic", "ack", *waiting]))
