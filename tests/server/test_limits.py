"""One run at its limits, against a daemon whose memory is capped."""

import json
import select
import socket
import threading
from contextlib import ExitStack, suppress

import pytest

from mosaic_broker.host.processes import DAEMON
from mosaic_schema import errors, limits

CAP = 256 * 1024 * 1024


@pytest.fixture
def world(stopped):
    stopped.start_daemon(program=("prlimit", f"--data={CAP}", "--", *DAEMON))
    return stopped


@pytest.fixture
def connections(coder):
    """Opens as many more of the coder's connections as it is given."""
    with ExitStack() as stack:
        yield lambda count: [stack.enter_context(coder.connect()) for _ in range(count)]


def call(method, **parameters):
    envelope = {"method": f"io.mosaicbus.Agent.{method}", "parameters": parameters}
    return json.dumps(envelope).encode() + b"\0"


def reply(connection):
    data = b""
    while not data.endswith(b"\0") and (more := connection.recv(1 << 16)):
        data += more
    return json.loads(data[:-1])


def stuff(connection, data):
    """Sends for as long as the daemon takes it, and never reads."""
    connection.setblocking(False)
    with suppress(BlockingIOError):
        while True:
            connection.send(data)


def assert_others_are_served(world, pm):
    for n in range(5):
        sent = world.desk.send("pm", f"Ping {n}")
        assert pm.inbox(wait_seconds=30).messages[0].id == sent.id
        pm.ack([sent.id])
    assert world.busctl("launch", "cto", "--unconfined", "--", "mosaic", "whoami").returncode == 0
    assert world.daemon.poll() is None


def test_a_flooding_run_is_held_to_its_rate(world, pm, coder, connections):
    world.set_variables({"limits.writesPerSecond": 20}, "coder")
    flooding, done, refused = connections(60), threading.Event(), threading.Event()

    def flood():
        while not done.is_set():
            for connection in flooding:
                connection.sendall(call("Send", to="reviewer", body="x" * 300))
            if "RateLimited" in str([reply(connection) for connection in flooding]):
                refused.set()

    flooder = threading.Thread(target=flood)
    flooder.start()
    assert refused.wait(60)
    assert_others_are_served(world, pm)
    done.set()
    flooder.join()
    assert coder.who_am_i().holder  # Reading is not rationed.
    world.stop_daemon()
    ((stored, seconds),) = world.sql(
        "SELECT count(*), (julianday(max(at)) - julianday(min(at))) * 86400 "
        "FROM messages WHERE from_role = 'coder'"
    )
    assert 200 <= stored <= 200 + 20 * (seconds + 1)
    ((events, count),) = world.sql(
        "SELECT count(*), sum(body ->> 'count') FROM events WHERE kind = 'action.refused'"
    )
    assert count > 10 * events


def test_a_reader_that_never_reads_holds_one_reply_a_connection(world, pm, connections):
    for _ in range(4):
        world.desk.send("coder", "x" * limits.TEXT_BYTES)
    deaf = connections(limits.CONNECTIONS_PER_RUN - 1)
    for connection in deaf:
        stuff(connection, call("Inbox") * 100)
    for connection in deaf:
        assert select.select([connection], [], [], 60)[0]
    assert_others_are_served(world, pm)


def test_frames_that_never_end_or_nest_deeply_harm_nobody(world, pm, connections):
    nested, *unfinished = connections(limits.CONNECTIONS_PER_RUN - 1)
    for connection in unfinished:
        connection.sendall(b" " * limits.FRAME_BYTES)
    for opening in (b"[", b'{"a":'):
        nested.sendall(call("Send")[:-4] + b'{"to":' + opening * 200_000 + b"\0")
        assert reply(nested)["error"].endswith("MalformedCall")
    assert_others_are_served(world, pm)


def test_hundreds_of_idle_connections_use_up_only_their_own_runs(world, pm, coder, connections):
    held = connections(400)[: limits.CONNECTIONS_PER_RUN - 1]
    with pytest.raises(errors.TooManyConnections):
        coder.client().who_am_i()
    with ExitStack() as stack:
        for _ in range(300):
            operator = stack.enter_context(socket.socket(socket.AF_UNIX))
            operator.connect(str(world.places.operator_socket))
        assert_others_are_served(world, pm)
    held[-1].sendall(call("WhoAmI"))
    assert reply(held[-1])["parameters"]["role"] == "coder"


def test_a_role_cannot_bury_the_human_in_decisions(world, pm, coder):
    for n in range(limits.OPEN_DECISIONS_PER_ROLE):
        with pytest.raises(errors.DecisionRequired) as last:
            coder.act("deploy", f"host{n}")
    with pytest.raises(errors.TooManyDecisions):
        coder.act("deploy", "one more")
    coder.withdraw(last.value.details["decision"])
    for run in (coder, pm):
        with pytest.raises(errors.DecisionRequired):
            run.act("deploy", "one more")
