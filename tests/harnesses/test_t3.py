"""A role seated in the real T3 Code, with a real harness and the scripted model."""

import json
import os
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.harnesses.model import KEY
from tests.support.world import until

pytestmark = [pytest.mark.t3, pytest.mark.timeout(300)]

T3 = Path(__file__).parents[2] / "node" / "t3"


@pytest.fixture(params=["claude", "codex"])
def harness(request):
    return request.param


@pytest.fixture
def mode():
    return "interactive"


class Host:
    def __init__(self, world):
        self.world, self.home = world, world.home / ".t3"
        self.start()

    def start(self):
        quiet = {
            "stdout": self.world.log.with_name("t3.log").open("ab"),
            "stderr": -2,
            "cwd": self.world.home,
        }
        with quiet["stdout"]:
            serve = (
                T3,
                "serve",
                "--host",
                "127.0.0.1",
                "--port",
                3999 + self.world.daemon.pid % 1000,
            )
            self.server = self.world.spawn(
                *serve, env={"T3CODE_TELEMETRY_ENABLED": "false"}, **quiet
            )
        self.origin = f"http://127.0.0.1:{serve[-1]}"

        def answers():
            with suppress(httpx.HTTPError):
                return httpx.get(f"{self.origin}/.well-known/t3/environment", timeout=1).is_success

        until(
            lambda: answers() and (self.home / "userdata/server-runtime.json").exists(), pause=0.3
        )

    @property
    def token(self):
        return json.loads((self.world.places.config / "keys/t3").read_text())["token"]

    def dispatch(self, type, **fields):
        command = {
            "type": type,
            "commandId": os.urandom(8).hex(),
            "createdAt": "2026-01-01T00:00:00.000Z",
        }
        headers = {"authorization": f"Bearer {self.token}"}
        httpx.post(
            f"{self.origin}/api/orchestration/dispatch", json=command | fields, headers=headers
        ).raise_for_status()


@pytest.fixture
def host(world, seat, harness):
    seated = {"harness": "t3", "t3.agent": harness}
    world.set_variables(seated, "coder")
    hosting = Host(world)
    done = world.busctl("t3", "setup", "--program", T3, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    hosting.thread = done.json["threads"]["coder"]
    yield hosting
    print(world.busctl("log", "--all").stdout, world.log.with_name("t3.log").read_text()[-3000:])


def levels(world):
    return [
        f["level"] for f in world.busctl("doctor", "--json").json["findings"] if f["check"] == "t3"
    ]


def test_a_role_gets_mail_answers_under_its_own_stamp_and_has_a_push_held(world, seat, model, host):
    sent = world.desk.send("coder", "Ship the cart.").id
    assert "you have mail" in model.hears()
    assert "# Coder" in json.dumps(model.request)
    assert "Ship the cart." in model.uses("read_mail")
    model.uses("send_mail", to="human", body="On it.", inReplyTo=sent)
    status = world.desk.role_status("coder")
    (reply,) = world.desk.waiting_mail()
    assert (reply.from_role, reply.from_run) == ("coder", status.run)
    assert (status.harness, status.confinement, status.guards.sealed) == ("t3", "confined", True)

    assert "Decision" in model.runs(
        "git commit -q --allow-empty -m Cart; git push origin HEAD:main"
    )
    assert seat.remote_head("main") == seat.start
    assert "DecisionRequired" in model.runs("npm publish")
    seen = model.runs(
        f"ls {host.home}; cat /proc/*/cmdline /proc/*/environ | tr '\\0' '\\n' "
        f"| grep -ai -e bearer -e dummy -e {host.token[:9]}"
    )
    assert "No such file" in seen
    assert not any(secret in seen for secret in (host.token, KEY, "BEARER_TOKEN", "Bearer "))
    model.says()
    assert world.wait_for("turn.ended").body["outputTokens"]
    deliveries = [event.body for event in world.events("message.delivered", subject=sent)]
    assert [each["address"] for each in deliveries if each["transport"] == "t3"] == [host.thread]
    assert levels(world) == ["ok"]

    host.dispatch("thread.session.stop", threadId=host.thread)
    assert world.wait_for("session.ended").body["reason"] == "stopped"
    assert "Now the till." in seat.told("Now the till.") + model.uses("read_mail")
    assert "On it." in json.dumps(model.request)
    assert world.holder("coder") != status.run
    model.fails(500)
    world.wait_for("turn.failed")
    model.recovers()
    assert "cut your last turn short" in model.hears() + model.uses("read_mail")
    model.says()
    assert host.token not in world.log.read_text() + repr(world.events())


@pytest.mark.parametrize("harness", ["claude"])
def test_mail_waits_for_an_archived_thread_an_absent_t3_and_the_wake_budget(
    world, seat, model, host, pm
):
    assert "T3 Code" in world.busctl("launch", "coder").stderr
    host.dispatch("thread.archive", threadId=host.thread)
    assert levels(world) == ["fail"]
    host.server.terminate()
    host.server.wait()
    world.set_variables({"limits.wakesPerHour": 1}, "coder")
    pm.send("coder", "Ship the cart.")
    pm.send("coder", "And the till.")
    assert "does not answer" in world.wait_for("message.failed").body["detail"]
    host.start()
    assert (
        world.busctl("t3", "setup", "--program", T3, "--json").json["threads"]["coder"]
        != host.thread
    )
    model.hears()
    assert "And the till." in model.uses("read_mail")
    seat.rests()

    pm.send("coder", "And the shelf.")
    until(lambda: "woken too often" in repr(world.events("message.failed")))
    assert len(world.events("wake.sent")) == 1
    assert model.requests.empty()
    assert "you have mail" in seat.told("Go on.")
