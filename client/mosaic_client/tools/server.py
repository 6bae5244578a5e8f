"""The MCP server. It passes each call on, and the daemon judges it."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec
import trio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from mosaic_client.awaiting import AsyncClient
from mosaic_client.tools.results import result
from mosaic_client.tools.schemas import input_schema
from mosaic_schema import __version__
from mosaic_schema.agent import Agent
from mosaic_schema.errors import Refusal, UnknownName
from mosaic_schema.inert import inert
from mosaic_schema.methods import Method
from mosaic_schema.reports import Strict

TOOLS = {method.tool: method for method in Agent.methods() if method.tool}

# Harnesses give up on a tool after a minute.
_PATIENCE_SECONDS = 20
_WAIT_SECONDS = 30
_PAGE = 10
#: Where Claude Code and Codex put their own id for a tool call.
_CALL_IDS = ("claudecode/toolUseId", "callId")
_INSTRUCTIONS = (
    "Mosaic Bus connects you to the other agents of your team and to the human. It knows your "
    "role from your process, so no tool takes a sender. New mail and the outcomes of decisions "
    "are brought to you: when you have nothing to do, end your turn."
)


def serve() -> int:
    trio.run(_serve)
    return 0


async def _serve() -> None:
    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        if listed := os.environ.get("MOSAIC_TOOLS_LISTED"):  # A hook holds the first turn for it.
            await trio.Path(listed).write_text("listed\n")
        return types.ListToolsResult(tools=[_tool(name, TOOLS[name]) for name in TOOLS])

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if call.name not in TOOLS:
                raise UnknownName(f"There is no such tool. Use one of {', '.join(TOOLS)}.")
            method = TOOLS[call.name]
            request = _request(method, call.arguments or {})
            text, data = result(await bus.call(method, request, _call_id(method, call)))
        except Refusal as refusal:
            told = types.TextContent(text=f"{refusal.name}: {inert(refusal.message)}")
            return types.CallToolResult(content=[told], is_error=True)
        return types.CallToolResult(content=[types.TextContent(text=text)], structured_content=data)

    server: Server[Any] = Server(
        "mosaic",
        version=__version__,
        instructions=_INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with AsyncClient(patience=_PATIENCE_SECONDS) as bus, stdio_server() as (reads, writes):
        await server.run(reads, writes, server.create_initialization_options())


def _tool(name: str, method: Method[..., Any]) -> types.Tool:
    return types.Tool(
        name=name,
        description=method.doc,
        input_schema=input_schema(method.request),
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
