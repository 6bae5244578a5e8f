"""`mosaic mcp`: the agent interface as MCP tools, on stdio.

Each method that declares a tool's name becomes a tool, with a schema made from its request type.
The daemon says which of them this role is offered.
A call is passed on, and the daemon judges it. The reply comes back as text of a bounded size, in
which what agents wrote is set apart from what the daemon says.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
import trio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from mosaic_client import rendering
from mosaic_client.awaiting import AsyncClient
from mosaic_schema import __version__
from mosaic_schema.agent import Agent
from mosaic_schema.decisions import Decision
from mosaic_schema.errors import Refusal, UnknownName
from mosaic_schema.inert import inert, inert_json
from mosaic_schema.mail import Messages
from mosaic_schema.methods import Method
from mosaic_schema.reports import Strict
from mosaic_schema.requirements import Requirements
from mosaic_schema.tasks import Task, Tasks
from mosaic_schema.wire import Nothing, Reply, Request

TOOLS = {method.tool: method for method in Agent.methods() if method.tool}

# Harnesses give up on a tool after a minute.
_RECONNECT_SECONDS = 20
_WAIT_SECONDS = 30
_PAGE = 10
#: Where Claude Code and Codex put their own id for a tool call.
_CALL_IDS = ("claudecode/toolUseId", "callId")
#: Under the smallest limit of any harness, which is Pi's 20 KB.
RESULT_BYTES = 18_000
#: To a model these would be noise. The client sets the first two, and the daemon checks the limits.
_UNSHOWN_FIELDS = ("waitingSince", "key", "expectUpdated", "expiresInSeconds", "approves", "branch")
_UNSHOWN_KEYS = ("title", "default", "pattern", "minLength", "maxLength", "maxItems", "maximum")


def serve() -> None:
    trio.run(_serve)


async def _serve() -> None:
    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        offered = list(TOOLS)
        with suppress(Refusal):  # Without the daemon, each call says what is wrong.
            offered = (await bus.call(Agent.who_am_i, Nothing())).tools
        if listed := os.environ.get("MOSAIC_TOOLS_LISTED"):  # A hook holds the first turn for it.
            await trio.Path(listed).write_text("listed\n")
        return types.ListToolsResult(tools=[_tool(name, TOOLS[name]) for name in offered])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if call.name not in TOOLS:
                raise UnknownName(f"There is no such tool. Use one of {', '.join(TOOLS)}.")
            method = TOOLS[call.name]
            request = _request(method, call.arguments or {})
            text, data = _result(method, await bus.call(method, request, _call_id(method, call)))
        except Refusal as refusal:
            told = types.TextContent(text=f"{refusal.name}: {inert(refusal.message)}")
            return types.CallToolResult(content=[told], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=data)

    server: Server[Any] = Server(
        "mosaic",
        version=__version__,
        instructions="Mosaic Bus connects you to your team and to the human.",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with AsyncClient(patience=_RECONNECT_SECONDS) as bus, stdio_server() as (reads, writes):
        await server.run(reads, writes, server.create_initialization_options())


def _tool(name: str, method: Method[..., Any]) -> types.Tool:
    return types.Tool(
        name=name,
        description=method.doc,
        input_schema=_input_schema(method.request),
        annotations=types.ToolAnnotations(read_only_hint=method.effect == "read"),
    )


def _call_id(method: Method[..., Any], call: types.CallToolRequestParams) -> str | None:
    """Only a report records it."""
    meta: Mapping[str, Any] = call.meta or {}
    given = next(filter(None, map(meta.get, _CALL_IDS)), None)
    return str(given)[:200] if given and issubclass(method.request, Strict) else None


def _request(method: Method[..., Any], arguments: dict[str, Any]) -> Any:
    if issubclass(method.request, Strict):
        return arguments  # As they are: converting would hide a null from the daemon.
    try:
        request: Any = msgspec.convert(arguments, method.request)
    except msgspec.ValidationError:
        return arguments  # For the daemon to refuse, in its words and in its record.
    if getattr(request, "wait_seconds", None):
        request.wait_seconds = min(request.wait_seconds, _WAIT_SECONDS)
    if hasattr(request, "limit"):
        request.limit = min(request.limit or _PAGE, _PAGE)
    return request


def _input_schema(request: type[Request]) -> dict[str, Any]:
    """A JSON Schema that is closed, and has no reference to resolve."""
    (root,), definitions = msgspec.json.schema_components([request], ref_template="{name}")

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            return plain(definitions[node["$ref"]])
        if "anyOf" in node:  # An optional field. Leaving it out says all that null would.
            return plain(next(option for option in node["anyOf"] if option.get("type") != "null"))
        flat = {key: value for key, value in node.items() if key not in _UNSHOWN_KEYS}
        if "enum" in flat:
            flat["type"] = "string"
        if "items" in flat:
            flat["items"] = plain(flat["items"])
        if "properties" in flat:
            flat.pop("description", None)  # The docstring of its type.
            flat["properties"] = {
                name: plain(field)
                for name, field in flat["properties"].items()
                if name not in _UNSHOWN_FIELDS or name in node.get("required", ())
            }
        return flat

    return plain(root)


def _result(method: Method[..., Any], reply: Reply) -> tuple[str, dict[str, Any] | None]:
    """The text, and the same as data where that is small and holds nobody's words.

    Where there is data, a harness may show the model that in place of the text.
    """
    if isinstance(reply, Messages):
        text = rendering.mail_within(reply.messages, RESULT_BYTES - 200)
        if reply.more:
            text += f"\n\nMore is waiting: call again with after={reply.messages[-1].seq}."
        return text, None
    if isinstance(reply, Task) and method.effect != "read":  # The caller knows the rest.
        return rendering.task_line(reply), {"ref": reply.ref, "state": reply.state}
    if isinstance(reply, Decision) and method is not Agent.outcome:
        words = f"Decision {reply.id} is {reply.state}."
        if reply.state == "open":
            words += f" {reply.route_to} answers by mail."
        return words, {"id": reply.id, "state": reply.state, "routeTo": reply.route_to}
    if isinstance(reply, Requirements):
        text = rendering.requirements(reply.requirements)
        if reply.next:
            text += f"\nFor more, call again with skip={reply.next}."
        return rendering.cut(text, RESULT_BYTES, "`mosaic requirement show` has it whole"), None
    document = inert_json(msgspec.json.encode(reply).decode())
    data = msgspec.to_builtins(reply) if len(document.encode()) <= RESULT_BYTES else None
    match reply:
        case Decision():
            text = f"id: {reply.id}\n{rendering.decision(reply)}"
        case Task():
            text, data = rendering.task(reply), None
        case Tasks():
            newest_first = reversed(reply.tasks)
            text = "\n".join(map(rendering.task_line, newest_first)) or "There is no such task."
            data = None
        case _:
            text = document
    return rendering.cut(text, RESULT_BYTES, "the `mosaic` command shows it whole"), data
