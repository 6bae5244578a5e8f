import json
import signal
import socket
import sys
from contextlib import ExitStack

import pytest
import varlink

from mosaic_schema import errors, limits
from mosaic_schema.agent import Agent
from mosaic_schema.operator import Operator

MARK = "canary7c1f"
AUDIT = {"subject": MARK, "reportedSeverity": "info", "observation": MARK}
EVIDENCE = {"class": "file", "ref": MARK}


def call(method, parameters=None, **envelope):
    name = method if isinstance(method, str) else method.qualified
    return json.dumps({"method": name, "parameters": parameters, **envelope}).encode() + b"\0"


def mail(body=MARK, **more):
    return call(Agent.send, {"to": "pm", "body": body, **more})


def replies(connection):
    rest = b""
    while data := connection.recv(1 << 20):
        *frames, rest = (rest + data).split(b"\0")
        yield from map(json.loads, frames)


def converse(connection, data):
    """Sends `data`, shuts the sending half, and gives every reply."""
    with connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return list(replies(connection))


def names(answers):
    return [answer.get("error", "ok").rpartition(".")[2] for answer in answers]


def as_operator(world):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(world.places.operator_socket))
    return connection


def assert_nothing_kept(world):
    world.stop_daemon()
    files = [world.log, *(path for path in world.places.data.rglob("*") if path.is_file())]
    assert {world.bus_file, world.reports_file} <= set(files)
    assert [path for path in files if MARK.encode() in path.read_bytes()] == []


def test_bad_input_gets_a_named_error_is_not_kept_and_disturbs_nobody(world, coder):
    cases = [
        (b"\0", "MalformedCall"),
        (mail()[:-3] + b"\0", "MalformedCall"),
        (mail()[:-1] + b"{}\0", "MalformedCall"),
        (b'["%s"]\0' % MARK.encode(), "MalformedCall"),
        (mail(MARK + "?").replace(b"?", b"\xff"), "MalformedCall"),
        (mail(**{MARK + "?": 1}).replace(b"?", b"\xff"), "MalformedCall"),
        (call(MARK + "?").replace(b"?", b"\xc3"), "MalformedCall"),
        (mail(MARK + "\ud800"), "MalformedCall"),
        (mail(key="?").replace(b'"?"', b"[" * 50_000 + b"]" * 50_000), "MalformedCall"),
        (call(Agent.send, {"to": "pm", "body": MARK}, upgrade=True), "MalformedCall"),
        (mail(key="?").replace(b'"?"', b"[" * 7_000 + b"]" * 7_000), "MalformedCall"),
        (call(Agent.send, [MARK]), "InvalidParameter"),
        (call(Agent.send, {"body": MARK}), "InvalidParameter"),
        (mail([MARK]), "InvalidParameter"),
        (mail(**{"class": MARK}), "InvalidParameter"),
        (call(Agent.inbox, {"after": 10**30}), "InvalidParameter"),
        (call(Agent.inbox, {"waitSeconds": -1}), "InvalidParameter"),
        (call(f"io.mosaicbus.Agent.{MARK}"), "MethodNotFound"),
        (mail().replace(b".Send", b".Sent"), "MethodNotFound"),
        (call(f"{MARK}.Send"), "InterfaceNotFound"),
    ]
    with coder.connect() as stalled:
        stalled.sendall(mail()[:-1])
        for data, name in cases:
            answers = converse(coder.connect(), data + call(Agent.who_am_i))
            assert names(answers) == [name, "ok"], data[:200]
            assert answers[0]["parameters"]["message"]
            assert converse(coder.connect(), data) == answers[:1]  # Alone, it is read another way.
        assert names(converse(coder.connect(), mail()[:-1])) == ["MalformedCall"]
    oversized = mail(MARK * limits.FRAME_BYTES) + mail()
    assert names(converse(coder.connect(), oversized)) == ["FrameTooLarge"]
    assert names(converse(as_operator(world), b"{" + MARK.encode() + b"\0")) == ["MalformedCall"]
    assert names(converse(coder.connect(), mail(role="pm"))) == ["InvalidParameter"]
    assert names(converse(as_operator(world), mail())) == ["InterfaceNotFound"]
    coder.send("pm", "Undisturbed.")
    assert world.sql("SELECT body FROM messages") == [("Undisturbed.",)]
    assert_nothing_kept(world)


def test_a_field_that_claims_authority_is_refused_at_any_depth(world, reviewer):  # Field case 1.
    for field in ("fromRole", "from", "role", "run", "business", "source", "authority", "id"):
        claim = {field: "human"}
        nested = AUDIT | {"evidence": [EVIDENCE, EVIDENCE | claim]}
        frames = (
            call(Agent.send, {"to": "pm", "body": MARK}, **claim),
            mail(**claim),
            call(Agent.report_audit_finding, nested),
        )
        answers = converse(reviewer.connect(), b"".join(frames))
        assert names(answers) == ["MalformedCall", "InvalidParameter", "InvalidParameter"]
        named = [answer["parameters"]["parameter"] for answer in answers[1:]]
        assert named == [field, f"evidence[1].{field}"]
    assert_nothing_kept(world)


def test_each_size_limit_admits_its_bound_and_refuses_one_more(coder):
    text = "é" * (limits.TEXT_BYTES // 2)
    sent = coder.send("pm", text)
    with pytest.raises(errors.TextTooLong, match="body"):
        coder.send("pm", text + "x")

    ids = [coder.send("coder", "Note").id] * limits.LIST_ITEMS
    coder.ack(ids)
    with pytest.raises(errors.ListTooLong, match="ids"):
        coder.ack([*ids, sent.id])

    for size, name in ((limits.FRAME_BYTES, "ok"), (limits.FRAME_BYTES + 1, "FrameTooLarge")):
        padded = call(Agent.who_am_i)[:-1].ljust(size) + b"\0"
        assert names(converse(coder.connect(), padded)) == [name]


def test_a_run_with_all_its_connections_open_is_told_so_and_starves_nobody(world, coder, pm):
    with ExitStack() as stack:
        for _ in range(limits.CONNECTIONS_PER_RUN - 1):
            last = stack.enter_context(coder.connect())
        last.sendall(call(Agent.who_am_i))
        assert names([next(replies(last))]) == ["ok"]
        for body in ("Short", "Long" * 60_000) * 2:
            refused = coder.mosaic("send", "pm", "-", "--json", input=body)
            assert refused.json["error"] == "TooManyConnections"
        script = "import mosaic_client as m, trio; trio.run(m.AsyncClient().send, 'pm', 'x' * 9**6)"
        assert "TooManyConnections" in coder.execute(sys.executable, "-c", script).stderr
        pm.send("coder", "Hello")
        assert world.holder("coder") == coder.id
    assert coder.mosaic("whoami").returncode == 0


def test_pipelined_calls_are_answered_in_order_and_oneway_calls_not_at_all(world, coder):
    frames = (
        call(Agent.inbox, {"waitSeconds": 0.05}),
        call(Agent.send, {"to": "pm", "body": "0"}, oneway=True),
        call(Agent.send, {"to": "nobody", "body": "Lost"}, oneway=True),
        *(mail(str(number)) for number in range(1, 30)),
        call(Agent.who_am_i, more=True),
    )
    waited, *sent, me = converse(coder.connect(), b"".join(frames))
    stored = world.desk.inbox("pm").messages
    assert waited["parameters"]["messages"] == []
    assert [message.body for message in stored] == [str(number) for number in range(30)]
    assert [answer["parameters"]["id"] for answer in sent] == [m.id for m in stored[1:]]
    assert (me["parameters"]["run"], me.get("continues")) == (coder.id, None)

    with coder.connect() as hasty:
        hasty.sendall(call(Agent.send, {"to": "cto", "body": "Bye"}, oneway=True))
    world.wait_for("message.routed", count=31)


def test_a_stream_needs_more_and_goes_on_after_a_half_close(world):
    assert names(converse(as_operator(world), call(Operator.follow))) == ["ExpectedMore"]
    with as_operator(world) as connection:
        connection.sendall(call(Operator.follow, {"kinds": ["human.input"]}, more=True))
        connection.shutdown(socket.SHUT_WR)
        pages = replies(connection)
        assert next(pages)["parameters"]["events"] == []
        world.desk.send("pm", "Hello")
        page = next(pages)
        assert (page["continues"], len(page["parameters"]["events"])) == (True, 1)


def test_a_flood_of_refusals_becomes_a_count_that_survives_shutdown(world, coder):
    assert names(converse(coder.connect(), mail(role="human") * 200)) == ["InvalidParameter"] * 200
    first = world.events("action.refused")[0]
    assert (first.actor_role, first.actor_run) == ("coder", coder.id)
    assert first.body.items() >= {"error": "InvalidParameter", "method": "Send", "count": 1}.items()

    world.restart(signal.SIGTERM)
    counts = [event.body["count"] for event in world.events("action.refused")]
    assert sum(counts) == 200
    assert len(counts) <= 3


FOREIGN_AGENT = """
import os, varlink
with varlink.Client("unix:" + os.environ["MOSAIC_BUS_SOCKET"]) as client:
    with client.open("io.mosaicbus.Agent") as bus:
        print(bus.WhoAmI()["role"], bus.Send(to="pm", body="Hello")["id"])
        try:
            bus.Send(to="codr", body="Hello")
        except varlink.VarlinkError as error:
            print(error.error())
"""


def test_the_varlink_package_introspects_and_calls_both_sockets(world, coder):
    sockets = {Agent: world.places.agent_socket, Operator: world.places.operator_socket}
    for interface, path in sockets.items():
        with varlink.Client(f"unix:{path}") as client, client.open("org.varlink.service") as bus:
            assert bus.GetInfo()["interfaces"] == ["org.varlink.service", interface.interface]
            varlink.Interface(bus.GetInterfaceDescription("org.varlink.service")["description"])
            text = bus.GetInterfaceDescription(interface.interface)["description"]
        declared = {method.name for method in interface.methods()} | {"UnknownName"}
        assert declared <= set(varlink.Interface(text).members)

    result = coder.execute(sys.executable, "-c", FOREIGN_AGENT)
    assert result.returncode == 0, result.stderr
    address = f"unix:{sockets[Operator]}"
    with varlink.Client(address) as client, client.open(Operator.interface) as bus:
        (message,) = bus.Inbox(role="pm")["messages"]
        assert next(bus.Follow(_more=True))["events"]
    assert result.stdout.split() == ["coder", message["id"], "io.mosaicbus.Agent.UnknownName"]
