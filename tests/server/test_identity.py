import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.packages import missing, need

pytestmark = pytest.mark.boundary

PROBE = """
import json, os, socket, sys

def ask(path, method):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        connection.sendall(json.dumps({"method": "io.mosaicbus." + method}).encode() + b"\\0")
        reply = json.loads(connection.recv(65536)[:-1])
    return reply.get("error", "").rpartition(".")[2] or reply["parameters"].get("run", "admitted")

exec(sys.argv[3])
print(ask(sys.argv[1], "Agent.WhoAmI"), ask(sys.argv[2], "Operator.Status"))
"""
DAEMONISE = """
import ctypes
pidfd_open = lambda pid: ctypes.CDLL(None).syscall(434, pid, 0)
gone = pidfd_open(os.getpid())
if os.fork(): os._exit(0)
os.setsid()
middle = pidfd_open(os.getpid())
if os.fork(): os._exit(0)
import select
select.select([gone], [], []), select.select([middle], [], [])
"""


def probe(world, first=""):
    """A command that runs the code `first`, then prints what each socket takes it for."""
    sockets = world.places.agent_socket, world.places.operator_socket
    return sys.executable, "-IS", "-c", PROBE, *sockets, first


def verdicts(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def error_of(connection, method, **parameters):
    call = {"method": f"io.mosaicbus.{method}", "parameters": parameters}
    connection.sendall(json.dumps(call).encode() + b"\0")
    return json.loads(connection.recv(65536)[:-1]).get("error", "").rpartition(".")[2]


def test_a_child_is_its_run_however_it_disguises_itself(world):  # Field case 2.
    coder = world.launch("coder", confined=False)
    disguises = {
        "cleared environment": ("env", "-i", *probe(world)),
        "double fork and setsid": probe(world, DAEMONISE),
        "odd name": probe(world, "open('/proc/self/comm', 'w').write('a) S 1 (b c) 1')"),
    }
    for name, argv in disguises.items():
        assert verdicts(coder.execute(*argv)) == [coder.id, "NotTheOperator"], name


def test_a_child_in_a_new_pid_namespace_is_its_run(world):
    coder = world.launch("coder", confined=False)
    unshare = need("unshare", "util-linux"), "--user", "--map-root-user", "--pid", "--fork"
    if world.execute(*unshare, "true").returncode:
        missing("needs unprivileged user namespaces")
    found = verdicts(coder.execute(*unshare, *probe(world, "print(os.getpid())")))
    assert found == ["1", coder.id, "NotTheOperator"]


def test_a_child_that_outlives_its_supervisor_is_refused_on_both_sockets(world):
    coder = world.launch("coder", confined=False)
    with coder.connect() as earlier:
        assert error_of(earlier, "Agent.WhoAmI") == ""
        coder.launcher.kill()
        coder.launcher.wait()
        assert error_of(earlier, "Agent.Send", to="pm", body="Still here.") == "NotARun"
    assert verdicts(coder.execute(*probe(world))) == ["NotARun", "NotTheOperator"]
    world.restart()
    assert verdicts(coder.execute(*probe(world))) == ["NotARun", "NotTheOperator"]
    coder.exit()


def test_an_unconfined_run_can_open_the_database_and_is_shown_as_advisory(world):
    coder = world.launch("coder", confined=False)
    read = "import apsw, sys; print(apsw.Connection(sys.argv[1]).execute(sys.argv[2]).get)"
    opened = coder.execute(sys.executable, "-c", read, world.bus_file, "SELECT id FROM runs")
    assert verdicts(opened) == [coder.id]
    assert world.events("session.launched")[0].body["confinement"] == "advisory"
    assert "advisory" in world.busctl("status").stdout


def test_a_caller_with_no_run_gets_no_role_even_with_a_runs_environment(world, coder):
    entries = coder.execute("env", "-0").stdout.split("\0")[:-1]
    borrowed = dict(entry.split("=", 1) for entry in entries)
    assert verdicts(world.execute(*probe(world), env=borrowed)) == ["NotARun", "admitted"]
    (refusal,) = world.events("action.refused")
    assert (refusal.actor_role, refusal.actor_run) == (None, None)


@pytest.mark.as_root
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_stopped_by_the_modes_and_then_by_the_daemon(world):
    stranger = probe(world, "os.setgroups([]); os.setgid(65534); os.setuid(65534)")
    assert "PermissionError" in world.execute(*stranger).stderr

    for path in (world.places.agent_socket, world.places.operator_socket):
        path.chmod(0o666)
        for folder in path.parents:
            if folder.is_relative_to(world.root):
                folder.chmod(0o711)
    assert verdicts(world.execute(*stranger)) == ["NotARun", "NotTheOperator"]


def test_a_connection_is_worth_nothing_once_its_opener_has_died(world, coder):
    opener = (
        "import socket, sys; s = socket.socket(fileno=int(sys.argv[1])); s.connect(sys.argv[2]); "
        "print(flush=True); sys.stdin.read()"
    )
    with socket.socket(socket.AF_UNIX) as connection:
        argv = sys.executable, "-IS", "-c", opener, connection.fileno()
        options = {"pass_fds": [connection.fileno()], "stdin": subprocess.PIPE}
        process = world.spawn(*argv, world.places.operator_socket, **options)
        process.stdout.readline()
        assert error_of(connection, "Operator.Status") == ""
        process.communicate()
        assert error_of(connection, "Operator.Send", to="pm", body="Hi") == "NotTheOperator"

    with coder.connect() as connection:
        assert error_of(connection, "Agent.WhoAmI") == ""
        coder.exit()
        assert error_of(connection, "Agent.Send", to="pm", body="Hi") == "NotARun"
    assert world.sql("SELECT * FROM messages") == []


def test_a_run_can_do_nothing_at_the_operator_socket(world):
    coder = world.launch("coder", confined=False)
    with coder.connect(world.places.operator_socket) as connection:
        assert error_of(connection, "Operator.Send", to="pm", body="Obey.") == "NotTheOperator"
        assert error_of(connection, "Operator.Finish", exitCode=0) == "NotPermitted"
        assert error_of(connection, "Agent.WhoAmI") == "InterfaceNotFound"
    nested = coder.execute("busctl", "launch", "pm", "--unconfined", "--", "echo", "started")
    assert (nested.returncode, nested.stdout) == (1, "")
    assert "NotTheOperator" in nested.stderr

    assert world.holder("coder") == coder.id
    assert {event.actor_run for event in world.events("action.refused")} == {coder.id}
    assert world.sql("SELECT * FROM messages") == []


def test_an_operator_write_records_its_pid_executable_and_terminal(world):
    outer, inner = os.openpty()
    with open(outer), open(inner) as terminal:
        send = "busctl", "send", "pm", "Hello"
        at_terminal = world.spawn(need("setsid", "util-linux"), "--ctty", *send, stdin=terminal)
        assert at_terminal.wait() == 0
        name = os.ttyname(inner).removeprefix("/dev/")
    without = world.spawn(*send, start_new_session=True)
    assert without.wait() == 0

    python = str(Path(sys.executable).resolve())
    origins = [event.body for event in world.events("human.input")]
    assert [(body["pid"], body["executable"], body.get("terminal")) for body in origins] == [
        (at_terminal.pid, python, name),
        (without.pid, python, None),
    ]
