"""The README's commands in published libraries, with real harnesses and a scripted model."""

import os
import queue
import shutil
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harnesses.model import Model
from tests.harnesses.seat import is_isolated
from tests.support.world import until
from tests.toolchains.libraries import LIBRARIES
from tests.toolchains.machine import Machine, lay

pytestmark = [pytest.mark.toolchains, pytest.mark.timeout(600)]


def play(model, over):
    while not over.is_set():
        try:
            heard = model.hears(0.2)
        except queue.Empty:
            continue
        if "work is done" in heard and "has mail for you" not in heard:
            model.says()
        else:
            model.calls(model.dialect.shell("scripted-turn"))


@pytest.mark.parametrize(
    ("name", "harness"),
    [("humanize", "claude"), ("shell-quote", "codex"), ("itoa", "pi"), ("go-cmp", "claude")],
)
def test_a_good_change_reaches_main_and_one_that_breaks_the_tests_does_not(name, harness):
    assert is_isolated()
    library, over = LIBRARIES[name], threading.Event()
    with ExitStack() as stack:
        model, machine = stack.enter_context(Model(harness)), stack.enter_context(Machine())
        stack.callback(lambda: print(machine.busctl("log", "--all").stdout))
        stack.callback(over.set)
        threading.Thread(target=play, args=(model, over), daemon=True).start()
        machine.env["PATH"] += os.pathsep + os.path.dirname(shutil.which(harness))
        programs = {
            "scripted-turn": Path(__file__).with_name("agent.py").read_text(),
            "REQ-1": f"#!/bin/sh\necho '{library.comment} A good change.' >> {library.file}\n",
            "REQ-2": f'#!/bin/sh\nsed -i -f - {library.file} <<"END"\n{library.breaking}\nEND\n',
        }
        lay(machine.home / ".local/bin", programs, 0o755)
        library.copy_to(machine)
        start = machine.git("rev-parse", "HEAD")

        settings = machine.set_up("--harness", harness, "--base-url", model.url)
        machine.busctl("up").check_returncode()
        machine.busctl("send", "pm", "REQ-1: a comment. REQ-2: a mistake.").check_returncode()
        machine.busctl("standing", "landings", "--uses", 10, "--for", "10h").check_returncode()

        until(lambda: len(machine.desk.list_tasks().tasks) == 2, 200, 0.2)
        refs = {task.requirement_ref: task.ref for task in machine.desk.list_tasks().tasks}
        good, bad = machine.outcome(refs["REQ-1"]), machine.outcome(refs["REQ-2"])
        assert (good.kind, bad.kind) == ("task.closed", "landing.returned"), (good, bad)
        assert settings["suites"][-1] in str(bad.body)

        changes = machine.git("-C", machine.remote, "diff", "--numstat", start, "main")
        assert changes.split() == ["1", "0", library.file]
        assert len(machine.busctl("brief", "--json").json["landed"]) == 1
