"""Real Apprise and real delivery commands, against stand-ins on loopback."""

import json
import queue
import re
import signal
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio

from mosaic_broker.config import loading
from mosaic_broker.integrations import outbound
from mosaic_broker.integrations.channels import Arrived, Channel, Undelivered
from mosaic_broker.mail import delivery
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.stores import open_stores
from mosaic_broker.storage.writer import Writer
from mosaic_schema import errors
from mosaic_schema.decisions import Option
from mosaic_schema.reports import Evidence


class Service(ThreadingHTTPServer):
    def __init__(self):
        self.posts, self.status, self.open = queue.Queue(), 200, threading.Event()
        self.open.set()
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                service.posts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                service.open.wait()
                self.send_response(service.status)
                self.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)

    def next(self):
        return self.posts.get(timeout=60)


@pytest.fixture
def phone(world, request):
    with Service() as service:
        threading.Thread(target=service.serve_forever, args=(0.01,), daemon=True).start()
        url = world.home / "phone.url"
        scheme = getattr(request, "param", "json://127.0.0.1:{}/s3cret")
        url.write_text(scheme.format(service.server_port) + "\n")
        url.chmod(0o600)
        with world.editing() as business:
            business["notifications"] = {"phone": {"file": str(url)}}
        yield service
        service.open.set()
        assert "s3cret" not in world.log.read_text() + repr(world.events())
        world.stop_daemon()
        service.shutdown()


@pytest.mark.parametrize("phone", ["ntfy://127.0.0.1:{}/s3cret?mode=private"], indirect=True)
def test_a_decision_asked_twenty_times_goes_out_once(world, phone, coder):  # Field case 12.
    for _ in range(20):
        with pytest.raises(errors.DecisionRequired) as pending:
            coder.act("deploy", "prod", reason="The release is ready.")
    coder.send("human", "Last.")
    first, second = phone.next(), phone.next()
    assert first["title"] == "Decision from coder in acme"
    assert "The release is ready." in first["message"]
    assert first["message"].endswith(f"busctl open {pending.value.details['decision'][:8]}")
    assert "Last." in second["message"]
    delivered = world.wait_for("message.delivered").body
    assert (delivered["transport"], delivered["address"]) == ("notification", "phone")


def test_agent_text_can_ping_nobody_and_add_no_markup(phone, coder):
    text = "@everyone <@&1> <!here> **b** `c` [a](https://a.invalid) <b>x</b> :fire: \x1b[2J\n# H"
    coder.send("human", text)
    body = phone.next()["message"]
    assert not re.search(r"[@<>*`\[\]#\x1b]|://|:fire:", body)
    assert "everyone" in body
    assert [line[0] for line in body.splitlines()] == ["│", "│", "b"]


def test_a_failure_is_recorded_and_retried_across_a_restart(world, phone, coder):
    phone.status = 500
    first = coder.send("human", "Important.")
    assert "refused" in world.wait_for("message.failed", count=2).body["detail"]
    world.stop_daemon(signal.SIGKILL)
    phone.status = 200
    world.start_daemon()
    assert world.wait_for("message.delivered").subject == first.id

    world.restart()
    second = coder.send("human", "Next.")
    assert world.wait_for("message.delivered", count=2).subject == second.id
    assert len(world.desk.inbox().messages) == 2  # Delivered is not read.


def test_a_service_that_hangs_holds_up_no_mail(phone, pm, coder):
    phone.open.clear()
    coder.send("human", "Stuck in the post.")
    phone.next()
    coder.send("pm", "Not stuck.")
    assert pm.inbox().messages[0].body == "Not stuck."


def test_crashes_stuck_decisions_and_grave_findings_are_told(world, phone, cto, coder, reviewer):
    world.set_variables({"decisions.stuckAfter": 0.01})
    options = [Option("a", "A"), Option("b", "B")]
    coder.ask("For the holder", options, "a", "technical")
    for severity in ("advisory", "critical"):
        reviewer.report_audit_finding(severity, severity, "Seen.", [Evidence("file", "a.py")])
    assert "reviewer filed a critical audit finding" in phone.next()["message"]
    stuck = coder.ask("For nobody", options, "a", "delivery")
    assert "waits for pm, which nobody holds" in phone.next()["message"]

    world.busctl("launch", "pm", "--unconfined", "--", "false")
    world.busctl("stop", "reviewer")
    coder.launcher.send_signal(signal.SIGKILL)
    assert "of coder vanished" in phone.next()["message"]
    world.restart()
    world.desk.resolve(stuck.id, "a")
    assert world.sql("SELECT count(*) FROM messages WHERE to_role = 'human'") == [(3,)]
    assert len(world.desk.inbox().messages) == 2


def test_a_delivery_command_gets_the_message_and_address_and_no_authority(world):
    script = f"""
import subprocess, sys
status = subprocess.run(["busctl", "status", "--json"], capture_output=True, text=True).stdout
open({str(world.home / "got")!r}, "a").write(sys.stdin.read() + "\\n" + status)
"""
    world.set_variables({"delivery.command": [sys.executable, "-c", script]}, "pm")
    sent = world.desk.send("pm", "$(touch planted) `id`")
    pm = world.launch("pm", "--address", "t3:thread-7")
    assert world.wait_for("message.delivered").body["address"] == "t3:thread-7"
    message, status = map(json.loads, (world.home / "got").read_text().splitlines())
    assert (message["id"], message["body"]) == (sent.id, "$(touch planted) `id`")
    assert (message["fromRole"], message["address"]) == ("human", "t3:thread-7")
    assert status["error"] == "NotTheOperator"
    assert len(pm.inbox(wait_seconds=30).messages) == 1


async def test_retries_back_off_and_one_bad_message_blocks_no_other(stopped, autojump_clock):
    config, attempts = loading.load(stopped.places), []
    sender = Actor(config.business(None), "pm")

    class Picky(Channel):
        async def attempt(self, tx, message):
            attempts.append((message.body, trio.current_time()))
            if message.body == "bad":
                raise Undelivered("refused")
            return Arrived()

    with open_stores(config.data_root, config.data_root) as stores:
        bus = Writer(stores.ledger, print)
        with trio.move_on_after(3600):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(bus.run)
                for body in ("bad", "good"):
                    await bus.submit(
                        lambda tx, body=body: delivery.post(
                            tx, sender, "human", "INFO", body, delivery.Links()
                        )
                    )
                await outbound.carry(
                    bus, Picky("notification", "phone", None, "acme", "human", config)
                )
    assert attempts[:7] == [("bad", 0), ("good", 0), *(("bad", at) for at in (0, 1, 3, 7, 15))]
    assert attempts[-1][1] - attempts[-2][1] == outbound.LONGEST_PAUSE


def test_what_needs_the_human_overtakes_a_backlog_and_is_in_words(phone, coder):
    phone.open.clear()
    coder.send("human", "In the post.")
    phone.next()
    for n in range(120):
        coder.send("human", f"Note {n}")
    coder.send("human", "May I?", class_="REQUEST")
    coder.send("human", "No database.", class_="BLOCKED")
    asked = coder.ask(
        "Which?\nBe quick.", [Option("opt_a", "Cents"), Option("opt_b", "Floats")], "opt_a"
    )
    phone.open.set()
    posts = [phone.next() for _ in range(4)]
    assert [post["title"].partition(" from coder")[0] for post in posts] == [
        *("Decision", "Blocked work", "Request", "Mail")
    ]
    assert posts[0]["message"].splitlines() == [
        *("│ Which?", "│ Be quick.", "│ 1. Cents", "│ 2. Floats"),
        "The answer goes to coder, and allows nothing.",
        "3 things need you.",
        f"busctl open {asked.id[:8]}",
    ]
    assert "Note 0" in posts[3]["message"]
