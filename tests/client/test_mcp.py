"""The official MCP client drives `mosaic mcp`, inside a real run."""

import json
import re
from contextlib import asynccontextmanager

import jsonschema
import trio
from mcp import Client, StdioServerParameters

from mosaic_client import mcp_server
from mosaic_client.mcp_server import RESULT_BYTES
from tests.support.reports import UNCERTAINTY


@asynccontextmanager
async def tools_of(world, role):
    launch = ["launch", role, "--unconfined", "--", "mosaic", "mcp"]
    async with Client(StdioServerParameters(command="busctl", args=launch, env=world.env)) as mcp:

        async def call(name, **arguments):
            result = await mcp.call_tool(name, arguments)
            return result.is_error, result.content[0].text

        yield mcp, call


def objects(schema):
    if schema.get("type") == "object":
        yield schema
    for inner in (*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])):
        yield from objects(inner)


async def test_a_role_is_offered_few_tools_and_each_is_closed_plain_and_described(world):
    async with tools_of(world, "coder") as (mcp, _):
        offered = (await mcp.list_tools()).tools
    names = {tool.name for tool in offered}
    assert {"send_mail", "request_action", "request_review", "vsm_report_uncertainty"} < names
    assert not names & {"create_task", "give_verdict", "vsm_report_audit_finding"}
    for tool in [*offered, *(mcp_server._tool(*each) for each in mcp_server.TOOLS.items())]:
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        assert re.fullmatch(r"\w{1,40}", tool.name)
        assert 40 < len(tool.description) < 2000
        assert not re.search(r'"(\$ref|\$defs|anyOf|oneOf)"', json.dumps(tool.input_schema))
        closed = [found["additionalProperties"] for found in objects(tool.input_schema)]
        assert set(closed) == {False}


async def test_a_model_mails_asks_and_reports_and_is_told_why_not(world):
    async with tools_of(world, "coder") as (mcp, call):
        receipt = await mcp.call_tool("vsm_report_uncertainty", UNCERTAINTY)
        assert receipt.structured_content == json.loads(receipt.content[0].text)
        assert (
            receipt.structured_content["eventId"]
            == world.desk.reports().reports[0].receipt.event_id
        )

        for name, arguments, words in (
            ("vsm_report_uncertainty", UNCERTAINTY | {"source": "S5"}, "`source`"),
            ("send_mail", {"to": "pm", "body": "Hi", "fromRole": "human"}, "`fromRole`"),
            ("send_mail", {"to": "codr", "body": "Hi"}, "pm, cto, coder"),
            ("request_action", {"action": "deploy", "target": "prod"}, "DecisionRequired"),
            ("approve_everything", {}, "send_mail"),
        ):
            failed, text = await call(name, **arguments)
            assert (failed, words in text) == (True, True), text
        assert len(world.events("action.refused")) == 4  # The daemon judged them.

        decision = world.desk.open_decisions().decisions[0].id
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: call("get_decision", id=decision, waitSeconds=30))
            assert not (await call("whoami"))[0]  # A wait holds up no other call.
            world.desk.resolve(decision, "approve")
        allowed = await call("request_action", action="deploy", target="prod", decision=decision)
        assert not allowed[0]


async def test_mail_is_bounded_and_calls_ride_out_a_restart(world):
    async with tools_of(world, "coder") as (_, call):
        for n in range(12):
            world.desk.send("coder", f"Note {n} " + "é" * (50_000 if n % 2 else 5))
        _, text = await call("read_mail")
        assert len(text.encode()) <= RESULT_BYTES
        assert len(re.findall("^Message .* from human", text, re.MULTILINE)) == 10
        _, rest = await call("read_mail", after=int(re.search(r"after=(\d+)", text)[1]))
        assert "Note 11" in rest

        world.stop_daemon()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.to_thread.run_sync, world.start_daemon)
            assert not (await call("send_mail", to="human", body="Still here."))[0]
    assert [message.body for message in world.desk.inbox().messages] == ["Still here."]
