import inspect
import pydoc
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from functools import partial

import pytest
import trio

import mosaic_client
from mosaic_client import AsyncClient, Client
from mosaic_client.operator import OperatorClient
from mosaic_schema import errors
from mosaic_schema.evidence import Backup
from mosaic_schema.operator import Operator

RECONNECTING = """
import sys, trio
from mosaic_client import AsyncClient, Client
blocking, awaiting = Client(), AsyncClient()
for line in sys.stdin:
    print(blocking.send("pm", line).id, trio.run(awaiting.send, "pm", line).id, flush=True)
"""


def blocking(path, method, *arguments, patience=10):
    with Client(str(path), patience=patience) as bus:
        return getattr(bus, method)(*arguments)


def awaiting(path, method, *arguments, patience=10):
    async def call():
        async with AsyncClient(str(path), patience=patience) as bus:
            return await getattr(bus, method)(*arguments)

    return trio.run(call)


def frame_from(connection):
    data = b""
    while not data.endswith(b"\0") and (more := connection.recv(65536)):
        data += more
    return data


@contextmanager
def relay(world, run, mishap):
    """A socket that passes calls on as `run`. In place of the first reply, `mishap` happens."""
    path, mishaps = world.root / "relay.sock", [mishap]

    def serve():
        with suppress(OSError):
            while True:
                with listening.accept()[0] as client, run.connect() as daemon:
                    daemon.sendall(frame_from(client))
                    if mishaps:
                        mishaps.pop()(daemon)
                    else:
                        client.sendall(frame_from(daemon))

    with socket.create_server(str(path), family=socket.AF_UNIX) as listening:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield path
        finally:
            listening.shutdown(socket.SHUT_RDWR)
            thread.join()
            path.unlink()


def test_both_clients_reconnect_to_a_daemon_that_comes_back(world, coder):
    agent = coder.start(sys.executable, "-c", RECONNECTING)
    agent.stdin.write(b"Before\n")
    ids = agent.stdout.readline().decode().split()
    world.stop_daemon()
    agent.stdin.write(b"During\n")
    world.start_daemon()
    ids += agent.stdout.readline().decode().split()
    world.restart()
    ids += agent.finish("After\n").stdout.split()
    assert len(ids) == 6
    assert [message.id for message in world.desk.inbox("pm").messages] == ids


def test_a_send_whose_reply_is_lost_is_stored_once(world, coder):  # Field case 8.
    ids, lost = [], []
    for call in (blocking, awaiting):
        with relay(world, coder, lambda daemon: lost.append(frame_from(daemon))) as path:
            ids.append(call(path, "send", "pm", "Once").id)
        assert ids[-1].encode() in lost[-1]
    assert [message.id for message in world.desk.inbox("pm").messages] == ids


def test_a_report_whose_reply_is_lost_is_unknown_and_never_repeated(world, reviewer):
    for count, call in enumerate((blocking, awaiting), 1):
        with relay(world, reviewer, frame_from) as path, pytest.raises(errors.OutcomeUnknown):
            call(path, "report_audit_finding", "Cart", "info", "It is slow.", [])
        assert len(world.desk.reports().reports) == count


def test_a_wait_whose_reply_is_lost_gets_its_mail_again(world, coder):
    waits = ((blocking, "inbox", 30), (awaiting, "inbox", 30), (blocking, "nudge", "idle", 30))
    for n, (call, *arguments) in enumerate(waits):
        world.desk.send("coder", f"Almost lost {n}")
        with relay(world, coder, frame_from) as path:
            assert f"Almost lost {n}" in repr(call(path, *arguments))
    assert len(world.events("message.delivered")) == len(waits)


def test_a_wait_rides_out_a_restart_longer_than_the_clients_patience(world, coder):
    def restart(_):
        world.restart()
        world.desk.send("coder", "Wake up.")

    for call in (blocking, awaiting):
        with relay(world, coder, restart) as path:
            (message,) = call(path, "inbox", 30, patience=0).messages
        coder.ack([message.id])


def test_a_wait_of_one_task_holds_up_no_other(world, coder):
    script = """
import trio
from mosaic_client import AsyncClient
async def wait(bus):
    print((await bus.inbox(30)).messages[0].body)
async def main():
    async with AsyncClient() as bus, trio.open_nursery() as nursery:
        with trio.move_on_after(0.01):
            await bus.inbox(30)
        nursery.start_soon(wait, bus)
        await bus.send("coder", (await bus.who_am_i()).role)
trio.run(main)
"""
    result = coder.execute(sys.executable, "-c", script)
    assert result.stdout == "coder\n", result.stderr


@pytest.mark.parametrize("call", [blocking, awaiting])
def test_what_fails_before_the_daemon_is_reached_is_a_refusal_too(call, tmp_path):
    call = partial(call, tmp_path / "absent", patience=0)
    with pytest.raises(errors.DaemonUnreachable, match="mosaic-busd"):
        call("send", "pm", "Hello")
    for seconds in (float("inf"), float("nan"), 1e30):
        with pytest.raises(errors.InvalidParameter, match="waitSeconds"):
            call("inbox", seconds)


def test_the_public_names_are_the_clients_and_their_error():
    found = [getattr(mosaic_client, name) for name in mosaic_client.__all__]
    assert found == [AsyncClient, Client, OperatorClient, errors.Refusal]
    assert not hasattr(mosaic_client, "Desk")


def test_the_blocking_client_loads_only_msgspec_and_the_schema():
    script = (
        "import sys; before = set(sys.modules); import mosaic_client; mosaic_client.Client; "
        "print(*set(sys.modules) - before)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    loaded = {name.partition(".")[0] for name in modules}
    foreign = loaded - sys.stdlib_module_names - {"typing_extensions"}  # msgspec's, if installed.
    assert foreign == {"mosaic_client", "mosaic_schema", "msgspec"}
    assert "sqlite3" not in loaded


def test_a_programs_own_subclass_of_a_refusal_changes_nothing(coder):
    class Mine(errors.NotFound):
        pass

    with pytest.raises(errors.NotFound) as refused:
        coder.get_task("7")
    assert not isinstance(refused.value, Mine)


def test_a_stream_ends_with_its_last_reply(world):
    steps = list(world.desk.stream(Operator.backup, Backup(str(world.root / "copy"))))
    assert steps[-1].finished


@pytest.mark.parametrize("client", [Client, AsyncClient, OperatorClient])
def test_methods_have_signatures_and_docstrings(client):
    send = client("/nowhere").send
    assert list(inspect.signature(send).parameters)[:2] == ["to", "body"]
    assert "to: A role of your team" in inspect.getdoc(send)
    assert "send(self, /, to: str, body: str" in pydoc.render_doc(client, renderer=pydoc.plaintext)


@pytest.mark.parametrize("call", [blocking, awaiting])
@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (b'{"error":"org.varlink.service.MethodNotFound","parameters":{}}', "has no Send"),
        (b'{"parameters":{}}', "has done Send"),
    ],
)
def test_a_daemon_of_another_version_is_named_as_that(call, reply, words, tmp_path):
    def serve():
        with listening.accept()[0] as client:
            frame_from(client)
            client.sendall(reply + b"\0")

    with socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as listening:
        threading.Thread(target=serve, daemon=True).start()
        with pytest.raises(errors.OtherVersion, match=f"{words}.*restarts it"):
            call(tmp_path / "s", "send", "pm", "Hello.")
