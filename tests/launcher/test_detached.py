import signal
import sys

import pytest

from mosaic_broker.host import processes
from mosaic_schema import errors
from tests.support.packages import need
from tests.support.runs import states
from tests.support.screens import Screen
from tests.support.world import until

ECHO = """
import json, subprocess
while True:
    for message in json.loads(subprocess.getoutput("mosaic inbox --wait 600 --json"))["messages"]:
        subprocess.run(["mosaic", "send", message["fromRole"], "Hi", "--reply-to", message["id"]])
"""
FULL_SCREEN = """
import curses, os, signal, subprocess
def tell(what):
    subprocess.run(["mosaic", "send", "human", what], capture_output=True)
def main(screen):
    signal.signal(signal.SIGINT, lambda *_: tell("interrupted"))
    while True:
        screen.addstr(0, 0, "size %d %d " % screen.getmaxyx())
        if screen.getch() == ord("q"):
            return
curses.wrapper(main)
raise SystemExit(5)
"""


@pytest.fixture(autouse=True)
def _team(world):
    need("tmux")
    need("bwrap", "bubblewrap")
    world.set_variables({"command": [sys.executable, "-c", ECHO], "workspace": "shared"})


@pytest.mark.boundary
@pytest.mark.parametrize("mode", [[], ["--unconfined"]], ids=["confined", "unconfined"])
def test_a_full_screen_program_gets_keys_resizes_and_ctrl_c(world, mode):
    command = ["busctl", "launch", "coder", *mode, "--", sys.executable, "-c", FULL_SCREEN]
    with Screen(world, *command) as screen:
        screen.shows("size 24 80")
        screen.resize(100, 30)
        screen.shows("size 30 100")
        screen.press("C-c")
        assert world.wait_for("message.sent").body["excerpt"] == "interrupted"
        screen.press("q")
        assert world.wait_for("session.ended").body["exitCode"] == 5


def test_a_detached_run_can_be_attached_read_and_stopped(world):
    prompt = (
        'printf "Trust this folder? "; read answer; echo "said $answer"; exec tail -f /dev/null'
    )
    flags = ["--detach", "--json", "--unit", "u1", "--address", "t3:42", "--source-revision", "abc"]
    run = world.busctl("launch", "coder", *flags, "--", "sh", "-c", prompt).json["run"]
    assert world.holder("coder") == run
    assert world.sql("SELECT unit, address, source_revision FROM runs") == [("u1", "t3:42", "abc")]
    assert world.busctl("launch", "coder", "-d", "--json").json["error"] == "RoleHeld"

    with Screen(world, "busctl", "attach", "coder") as screen:
        screen.shows("Trust this folder?")
        screen.press("yes", "Enter")
        screen.shows("said yes")
    assert world.busctl("logs", "coder", "-n", "1").stdout == "said yes\n"
    assert world.busctl("stop", "coder").returncode == 0
    assert world.holder("coder") is None
    assert "said yes" in world.busctl("logs", "coder").stdout
    assert "launch coder -d" in world.busctl("attach", "coder").stderr


def test_up_and_down_cover_the_whole_team(world, pm):
    assert list(world.busctl("up", "--json").json["runs"]) == ["cto", "coder", "reviewer"]
    pm.send("coder", "There?")
    assert pm.inbox(wait_seconds=60).messages[0].from_role == "coder"
    assert len(world.busctl("down", "--json").json["roles"]) == 4
    assert [role.run for role in world.desk.status().roles] == [None] * 4


def test_a_paused_run_is_frozen_until_it_is_resumed(world, pm):
    world.busctl("up", "coder")
    pm.send("coder", "There?")
    pm.inbox(wait_seconds=60)
    world.busctl("pause", "coder")
    status = world.desk.role_status("coder")
    assert status.paused
    inside = processes.descendants(status.pid)[2:]  # The first two are bubblewrap.
    until(lambda: states(inside) == {"T"})

    pm.send("coder", "Still?")
    world.busctl("resume", "coder")
    assert len(pm.inbox(wait_seconds=60).messages) == 2


def test_an_approved_launch_starts_the_configured_command_and_outlives_the_daemon(world, pm):
    with pytest.raises(errors.UnknownName):
        pm.act("role.launch", "coder -- touch planted")
    with pytest.raises(errors.DecisionRequired) as pending:
        pm.act("role.launch", "coder")
    assert world.holder("coder") is None
    decision = world.desk.resolve(pending.value.details["decision"], "approve")
    assert world.wait_for("session.launched", role="coder").body["requestedBy"] == "pm"
    assert pm.act("role.launch", "coder", decision.id).decision == decision.id
    assert len(pm.inbox().messages) == 1

    run = world.holder("coder")
    world.restart(signal.SIGTERM)
    pm.send("coder", "There?")
    assert pm.inbox(wait_seconds=60).messages[-1].from_run == run
    verbs = [event.body["verb"] for event in world.events("human.input")]
    assert verbs.count("launch") == 1


def test_a_role_that_lists_the_action_launches_at_once_and_hears_of_a_failure(world, pm):
    with world.editing("roles/pm.json") as role:
        role["authority"]["withinRole"].append("role.launch")
    world.set_variables({"command": ["no-such-program"]}, "cto")
    assert pm.act("role.launch", "cto").class_ == "within-role"
    assert "failed" in pm.inbox(wait_seconds=60).messages[0].body
    assert "no-such-program" in world.desk.inbox().messages[0].body
