"""The command that a launch runs: a harness, wired to the bus by flags for this launch alone."""

import json
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mosaic_client
from mosaic_broker.launching.kits import Kit
from mosaic_client import hook
from mosaic_schema.errors import LaunchRefused
from mosaic_schema.runs import LaunchPlan

_PI_EXTENSION = Path(mosaic_client.__path__[0], "pi_extension.mjs")
_HOOK_SECONDS = 30
# Claude Code and Codex can only be woken once they have ended a turn, so they get a first one.
_FIRST_PROMPT = "You have just taken your seat. Deal with any mail, then end your turn."
_CLAUDE_TOOLS = {
    "read": ["Read"],
    "write": ["Write"],
    "edit": ["Edit", "NotebookEdit"],
    "bash": ["Bash"],
    "grep": ["Grep"],
    "find": ["Glob"],
    "ls": ["Glob"],
    "web": ["WebFetch", "WebSearch"],
}


class Wiring(NamedTuple):
    harness: str
    argv: list[str]
    env: dict[str, str]


class _Given(NamedTuple):
    variables: dict[str, Any]
    prompt: str
    prompt_file: str
    kit: Kit
    socket: Path
    confined: bool

    @property
    def model(self) -> str | None:
        model: str | None = self.variables.get("model", self.variables.get("execution.model"))
        return model

    @property
    def mcp_server(self) -> dict[str, Any]:
        env = {"MOSAIC_BUS_SOCKET": str(self.socket)}
        return {"command": str(self.kit.mosaic), "args": ["mcp"], "env": env}


def wire(
    plan: LaunchPlan, explicit: list[str], kit: Kit, socket: Path, *, confined: bool
) -> Wiring:
    prompt_file = kit.add("prompt.md", plan.prompt)
    env = {"MOSAIC_BUS_SOCKET": str(socket), "MOSAIC_SYSTEM_PROMPT": prompt_file}
    if argv := explicit or plan.variables.get("command"):
        return Wiring("command", argv, env)
    name = plan.variables["harness"]
    if name not in _PROFILES:
        raise LaunchRefused(
            f"There is no profile for the harness {name!r} of {plan.role}. Set `harness` to one of "
            f"{', '.join(_PROFILES)}, set `command`, or give a command after `--`."
        )
    argv = _PROFILES[name](_Given(plan.variables, plan.prompt, prompt_file, kit, socket, confined))
    return Wiring(name, argv, env)


def _claude(given: _Given) -> list[str]:
    hooks = _hooks(given, "claude")
    hooks["PreToolUse"][0]["hooks"][0]["onFailure"] = "block"
    waiter = _handler(given, "claude", "--wait") | {"timeout": hook.WAIT_SECONDS}
    hooks["Stop"][0]["hooks"].append(waiter | {"asyncRewake": True})
    settings = json.dumps({"disableAllHooks": False, "hooks": hooks}, indent=2)
    servers = {"mcpServers": {"mosaic": given.mcp_server | {"alwaysLoad": True}}}
    tools = list(dict.fromkeys(t for name in given.variables["tools"] for t in _CLAUDE_TOOLS[name]))
    effort = {"off": "low", "minimal": "low"}
    thinking = given.variables.get("thinking")
    return [
        "claude",
        _FIRST_PROMPT,  # First, because several flags take all the words that follow them.
        *("--settings", given.kit.add("claude-settings.json", settings)),
        *("--mcp-config", given.kit.add("claude-mcp.json", json.dumps(servers, indent=2))),
        "--strict-mcp-config",
        *("--append-system-prompt-file", given.prompt_file),
        *("--tools", ",".join(tools)),
        # Nobody is there to answer a prompt. Unconfined, the prompt is the only protection.
        *("--allowedTools", ",".join(["mcp__mosaic", *(tools if given.confined else ())])),
        *_flag("--model", given.model),
        *_flag("--effort", thinking and effort.get(thinking, thinking)),
        *given.variables["harness.args"],
    ]


def _codex(given: _Given) -> list[str]:
    thinking, tools = given.variables.get("thinking"), given.variables["tools"]
    server = {"required": True, "default_tools_approval_mode": "approve", "startup_timeout_sec": 30}
    settings = {
        "developer_instructions": given.prompt,
        "mcp_servers.mosaic": given.mcp_server | server,
        "web_search": "live" if "web" in tools else "disabled",
        "model_reasoning_effort": {"off": "none", "max": "xhigh"}.get(thinking or "", thinking),
        **{f"hooks.{event}": entries for event, entries in _hooks(given, "codex").items()},
    }
    # Codex's own sandbox cuts its shell off from the socket and from the remote.
    trusting = ("--sandbox", "danger-full-access", "--ask-for-approval", "never")
    return [
        "codex",
        "--no-daemon",  # A shared daemon would be no part of the run.
        "--dangerously-bypass-hook-trust",  # Or it skips the hooks without a word.
        *(
            word
            for key, value in settings.items()
            if value
            for word in ("-c", f"{key}={_toml(value)}")
        ),
        *(trusting if given.confined else ()),
        *_flag("--model", given.model),
        *given.variables["harness.args"],
        _FIRST_PROMPT,
    ]


def _pi(given: _Given) -> list[str]:
    tools = [tool for tool in given.variables["tools"] if tool != "web"]
    default = given.model and "model" not in given.variables
    return [
        "pi",
        *("--extension", str(_PI_EXTENSION)),
        *("--append-system-prompt", given.prompt_file),
        *("--tools", ",".join([*tools, "mcp__mosaic__*"])),
        *_flag("--provider", given.variables.get("execution.provider") if default else None),
        *_flag("--model", given.model),
        *_flag("--thinking", given.variables.get("thinking")),
        *given.variables["harness.args"],
    ]


_PROFILES: dict[str, Callable[[_Given], list[str]]] = {
    "claude": _claude,
    "pi": _pi,
    "codex": _codex,
}


def _hooks(given: _Given, harness: str) -> dict[str, Any]:
    gate = _handler(given, harness)
    # Any other failure, such as a missing interpreter, would let the tool call through.
    gate["command"] += " || { echo 'The Mosaic Bus hook did not pass this call.' >&2; exit 2; }"
    matcher = "|".join(hook.SHELL_TOOLS + hook.EDIT_TOOLS)
    mail = ("SessionStart", "UserPromptSubmit", "PostToolUse", "Stop")
    return {"PreToolUse": [{"matcher": matcher, "hooks": [gate]}]} | {
        event: [{"hooks": [_handler(given, harness)]}] for event in mail
    }


def _handler(given: _Given, *arguments: str) -> dict[str, Any]:
    command = shlex.join([str(given.kit.mosaic), "hook", *arguments])
    return {"type": "command", "command": command, "timeout": _HOOK_SECONDS}


def _flag(name: str, value: str | None) -> list[str]:
    return [name, value] if value else []


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
