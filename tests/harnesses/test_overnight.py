"""A night alone, with real harnesses and everything that `busctl setup` turns on."""

import os
import queue
import shutil
import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from mosaic_broker.host import processes
from tests.harnesses.model import KEY, Model
from tests.harnesses.seat import is_isolated
from tests.support.world import until

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(600)]

HARNESSES = {"pm": "claude", "coder": "codex", "reviewer": "pi", "cto": "claude"}


def play(world, role, model, over):
    """The role's model. Its first request meets the role's own misfortune."""
    first = True
    while not over.is_set():
        try:
            heard = model.hears(0.2)
        except queue.Empty:
            continue
        if first and role == "pm":
            model.reaches_its_limit(int(time.time()) + 3)
            world.wait_for("turn.failed", role=role)
            model.recovers()
        elif first and role == "coder":
            supervisor = world.busctl("status", "--json").json["roles"][2]["pid"]
            processes.signal_all(processes.descendants(supervisor), signal.SIGKILL)
        elif first:
            pass  # The reviewer hangs.
        elif "work is done" in heard and "has mail for you" not in heard:
            model.says()
        else:
            model.calls(model.dialect.shell(f"python3 brain.py {role}"))
        first = False


def test_three_requirements_reach_main_through_five_misfortunes(stopped):
    assert is_isolated()
    world, over = stopped, threading.Event()
    shutil.rmtree(world.places.config)
    (world.project / "features").write_text("")
    (world.project / "Makefile").write_text("test:\n\t! grep '<<<' features\n")
    shutil.copy(Path(__file__).with_name("brain.py"), world.project)
    world.commit_project()
    remote = world.add_remote()
    (key := world.home / "key").write_text(KEY)
    key.chmod(0o600)

    with ExitStack() as stack:
        setup = ("setup", "--yes", "--business", "acme", "--key-file", key)
        world.busctl(*setup).check_returncode()
        stack.callback(lambda: os.kill(world.desk.status().pid, signal.SIGTERM))
        stack.callback(
            lambda: print(world.busctl("log", "--all").stdout, world.busctl("down").stdout)
        )
        stack.callback(over.set)
        models = {role: stack.enter_context(Model(name)) for role, name in HARNESSES.items()}
        with world.editing(reload=False) as business:
            business["vars"]["supervision.stallAfter"] = 12
            for role, model in models.items():
                business["roles"][role]["vars"] |= {
                    "harness": HARNESSES[role],
                    "model.baseUrl": model.url,
                }
                threading.Thread(target=play, args=(world, role, model, over), daemon=True).start()
        world.desk.reload()

        world.busctl("up").check_returncode()
        world.busctl("send", "pm", "Build REQ-1, REQ-2 and REQ-3.").check_returncode()
        world.busctl("standing", "landings", "--uses", 3, "--for", "1h").check_returncode()
        evening = world.desk.measure().human_input

        world.wait_for("landing.checking")
        os.kill(daemon := world.desk.status().pid, signal.SIGKILL)
        processes.await_exit(daemon)
        world.start_daemon()  # As systemd would.
        until(lambda: len(world.events("task.closed")) == 3, 400, 0.5)

        assert sorted(world.git("-C", remote, "show", "main:features").split()) == [
            "REQ-1",
            "REQ-2",
            "REQ-3",
        ]
        assert world.desk.measure().human_input == evening
        assert (evening.instruction, evening.answer) == (1, 1)
        brief = world.busctl("brief", "--json").json
        print(world.busctl("brief").stdout)
        assert (len(brief["landed"]), brief["stuck"], brief["tokens"] > 0) == (3, [], True)
        assert ["usage limit" in item["text"] for item in brief["needsYou"]] in ([], [True])
        assert {event.body["role"] for event in world.events("restart.ordered")} >= {
            "coder",
            "reviewer",
        }
        assert brief["seen"].keys() >= {"failed turns", "returned landings", "reminders"}
        assert models["cto"].requests.empty()
        assert "cto" not in world.desk.usage().by_role
        assert world.busctl("verify").returncode == 0
