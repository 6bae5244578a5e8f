"""What one run asks for costs that run, and nobody else."""

import fnmatch
import itertools
import json
import os
import select
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mosaic_broker.host import processes
from mosaic_broker.reservations import globs
from mosaic_schema import errors
from tests.support.world import until

NAMES = ["".join(letters) for size in range(7) for letters in itertools.product("ab", repeat=size)]
patterns = st.text("ab?*", min_size=1, max_size=4).filter(lambda text: text != "**")


@given(patterns, patterns)
def test_two_globs_overlap_exactly_when_some_name_matches_both(one, other):
    shared = any(fnmatch.fnmatchcase(n, one) and fnmatch.fnmatchcase(n, other) for n in NAMES)
    assert globs.overlap(one, other) == shared


def test_large_comparisons_are_right_and_leave_the_daemon(from_scratch, world, coder, cto):
    for batch in range(4):
        cto.reserve([f"*{'a' * 280}{batch}-{n}" for n in range(50)])
    assert processes.descendants(world.daemon.pid) == []
    coder.reserve([f"*{'a' * 280}x"])
    assert len(processes.descendants(world.daemon.pid)) == 1
    with pytest.raises(errors.PathReserved, match="3-49"):
        coder.reserve([f"b*{'a' * 280}3-49"])
    paths = [f"src/{n}.py" for n in range(100)]
    coder.check_tool(paths=paths)
    with pytest.raises(errors.PathReserved):
        coder.check_tool(paths=[*paths, f"{'a' * 280}0-7"])


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_parser_that_dies_or_hangs_costs_one_call(from_scratch, world, coder, pm, fate):
    coder.check_tool(command="npm test")
    (worker,) = processes.descendants(world.daemon.pid)
    with open(f"/proc/{world.daemon.pid}/maps") as loaded:
        assert "tree_sitter" not in loaded.read()
    os.kill(worker, signal.SIGSTOP)
    tool = {"tool_name": "Bash", "tool_input": {"command": "npm ls"}}
    event = json.dumps({"hook_event_name": "PreToolUse", **tool})
    hook = coder.start("mosaic", "hook", "claude")
    hook.stdin.write(event.encode())
    hook.stdin.close()
    until(lambda: _has_unread_input(worker))
    pm.check_tool(command="npm test")
    os.kill(worker, fate)
    assert "unreadable command" in hook.finish().stderr
    coder.check_tool(command="npm ls")


def _has_unread_input(pid):
    with open(os.open(f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        return select.select([pipe], [], [], 0)[0]


def test_a_search_that_hangs_is_refused_and_the_operator_reads_meanwhile(
    from_scratch, world, coder
):
    coder.send("pm", "apples and avocados")
    assert len(coder.search_mail("a* " * 330).hits) == 1
    with pytest.raises(errors.ListTooLong):
        coder.search_mail(" ".join(f"a{n}*" for n in range(33)))
    (worker,) = processes.descendants(world.daemon.pid)
    os.kill(worker, signal.SIGSTOP)
    search = coder.start("mosaic", "search", "apples")
    until(lambda: _has_unread_input(worker))
    assert world.desk.search("apples").hits
    assert world.events("message.sent")
    assert "TooCostly" in search.finish().stderr


def test_a_runs_bytes_are_limited_in_one_call_and_over_time(world, coder):
    with world.editing() as business:
        business["roles"] |= {f"w{n}": {"definition": "coder"} for n in range(196)}
        business["vars"]["limits.megabytesPerHour"] = 8
    with pytest.raises(errors.TextTooLong, match="199 roles"):
        coder.send("all", "x" * 255 * 1024)
    coder.send("all", "x" * 10_000)
    with pytest.raises(errors.RateLimited, match="8 MB"):
        coder.send("pm", "x" * 10_000)
    coder.send("pm", "Short mail still goes.")
    assert len(world.events("message.sent")) == 200


def test_a_long_page_is_delivered_whole_and_a_long_ack_is_all_or_nothing(world, pm, coder):
    ids = [pm.send("coder", f"n{number}").id for number in range(130)]
    assert len(coder.inbox().messages) == len(world.events("message.delivered")) == 130
    with pytest.raises(errors.NotFound):
        coder.ack([*ids, "no-such-id"])
    assert world.events("message.read") == []
    coder.ack(ids)
    assert coder.inbox().messages == []


def test_a_run_that_has_broadcast_much_lets_others_go_first(world, pm, coder):
    with world.editing() as business:
        business["roles"] |= {f"w{n}": {"definition": "coder"} for n in range(6)}
    world.set_variables({"limits.writesPerSecond": 0, "limits.megabytesPerHour": 0}, "coder")
    for _ in range(20):
        coder.send("all", "x" * 200_000)
    world.set_variables({"limits.writesPerSecond": 200}, "coder")
    with coder.connect() as connection:
        pm.who_am_i()
        call = {"method": "io.mosaicbus.Agent.Send", "parameters": {"to": "pm", "body": "Late"}}
        connection.sendall(json.dumps(call).encode() + b"\0")
        for _ in range(3):
            pm.send("cto", "First")
        assert world.sql("SELECT 1 FROM messages WHERE body = 'Late'") == []
        assert b'"id"' in connection.recv(1000)
