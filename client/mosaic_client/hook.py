"""`mosaic hook HARNESS`: relays one hook event to the daemon, which does the thinking.

This runs on every tool call, so it imports next to nothing. A harness lets a tool call through
when its hook crashes, so whatever goes wrong before one ends in exit status 2 and a reason.
"""

import json
import os
import select
import sys
import time
from zlib import crc32

from mosaic_client import relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HARNESSES = ("claude", "codex", "pi")
SHELL_TOOLS = ("Bash", "Monitor", "PowerShell")
EDIT_TOOLS = ("Edit", "MultiEdit", "NotebookEdit", "Write", "apply_patch")
#: A sub-agent that used these would take mail away from the agent that it is meant for.
MAIL_TOOLS = ("mcp__mosaic__read_mail", "mcp__mosaic__ack_mail")
#: Well within the time-out that the launcher gives the harness.
DEADLINE_SECONDS = 8
WAIT_SECONDS = 7 * 24 * 3600

PASS, BLOCK = 0, 2
_MOMENTS = {
    "SessionStart": "session-start",
    "UserPromptSubmit": "turn-start",
    "PostToolUse": "after-tool",
    "PostToolUseFailure": "after-tool",
    "Stop": "turn-end",
}
_SUBAGENT_MOMENTS = {
    "PostToolUse": "after-tool",
    "PostToolUseFailure": "after-tool",
    "SubagentStop": "turn-end",
}
_NOT_YOUR_MAIL = "Mosaic Bus blocked this: mail is for the agent that started you. Report to it."
_WAITING_TOOLS = ("read_mail", "get_decision", "Output", "Monitor", "write_stdin", "wait", "sleep")
_WAITING_WORDS = {"sleep", "wait", "--wait", "watch", "--watch"}
_PATCH_HEADINGS = ("*** Add File", "*** Update File", "*** Delete File", "*** Move to")
_USAGE = """\
usage: mosaic hook claude|codex|pi [--wait]

Relays the hook event on stdin. Exit 0 passes, and exit 2 blocks with the reason on stderr.
With --wait, waits for new mail, then prints it on stderr and exits 2, which wakes the agent.
After a StopFailure event, it waits until the failed turn is to be given again.

example:
  mosaic hook claude < event.json"""


def run(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in HARNESSES or arguments[1:] not in ([], ["--wait"]):
        asked = arguments[-1:] in (["--help"], ["-h"])
        print(_USAGE, file=sys.stdout if asked else sys.stderr)
        return PASS if asked else BLOCK
    waits = "--wait" in arguments
    deadline = time.monotonic() + DEADLINE_SECONDS
    gating = True  # Until the event shows otherwise.
    try:
        event = json.loads(_read_stdin(deadline))
        name = event["hook_event_name"]
        gating = name == "PreToolUse"
        in_subagent = bool(event.get("agent_id"))
        if gating and in_subagent and event["tool_name"] in MAIL_TOOLS:
            print(_NOT_YOUR_MAIL, file=sys.stderr)
            return BLOCK
        if gating:
            _gate(event, deadline)
        elif name in ("PermissionRequest", "Notification") and not waits:
            say_waiting("at a prompt")
        elif in_subagent:
            if name in _SUBAGENT_MOMENTS:
                moment = {"moment": _SUBAGENT_MOMENTS[name], "subagent": True}
                relay.call("Nudge", moment | {"call": digest(event)}, deadline)
        elif waits:
            failed = f"{event.get('error')}: {event.get('last_assistant_message')}"
            text = wait(failure(failed) if name == "StopFailure" else None)
            print(text, end="", file=sys.stderr)
            return BLOCK if text else PASS
        elif name in _MOMENTS:
            _nudge(name, deadline, digest(event))
        return PASS
    except OSError as error:
        reason = (
            f"the daemon at {relay.agent_socket()} did not answer ({error}). Retry in a minute."
        )
    except BaseException as error:
        reason = _explain(error)
    print(f"Mosaic Bus {'blocked this' if gating else 'has no mail'}: {reason}", file=sys.stderr)
    return BLOCK if gating else PASS


def _explain(error: BaseException) -> str:
    from mosaic_schema.errors import Refusal

    if isinstance(error, Refusal):
        return f"{error.name}: {error.message}"
    return f"the hook could not read its event ({type(error).__name__}: {error}). Tell the human."


def _gate(event: "dict[str, Any]", deadline: float) -> None:
    tool, given = event["tool_name"], event["tool_input"]
    call = {"cwd": event.get("cwd") or os.getcwd()}
    if tool == "apply_patch":
        lines = (line.strip().partition(": ") for line in given["command"].split("\n"))
        call["paths"] = [path for heading, _, path in lines if heading in _PATCH_HEADINGS]
    elif tool in EDIT_TOOLS:
        call["paths"] = [given.get("file_path") or given["notebook_path"]]
    elif tool in SHELL_TOOLS and not (tool == "Monitor" and "command" not in given):
        call["command"] = given["command"] + ""  # Anything but text must not pass for no command.
    else:
        return
    if event.get("agent_id"):
        call["subagent"] = True
    relay.call("CheckTool", call, deadline)


def digest(event: "dict[str, Any]") -> str | None:
    """Of a tool call and its result, so that the daemon can tell a loop. None for a wait."""
    tool, given = str(event.get("tool_name") or ""), event.get("tool_input")
    command = given.get("command") if isinstance(given, dict) else None
    if not tool or tool.endswith(_WAITING_TOOLS) or _WAITING_WORDS & set(str(command).split()):
        return None
    call = [tool, command or given, event.get("tool_response"), event.get("error")]
    call.append(event.get("agent_id"))  # Several sub-agents may well read the same file.
    return f"{crc32(json.dumps(call, sort_keys=True).encode()):08x}"


def _nudge(name: str, deadline: float, call: str | None) -> None:
    parameters = {"moment": _MOMENTS[name]} | ({"call": call} if call else {})
    if text := relay.call("Nudge", parameters, deadline)["text"]:
        context = {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}
        print(json.dumps({"decision": "block", "reason": text} if name == "Stop" else context))


def say_waiting(note: str) -> None:
    relay.call("Signal", {"state": "waiting", "note": note}, time.monotonic() + DEADLINE_SECONDS)


def failure(detail: str, resets_at: float | None = None) -> "dict[str, Any]":
    """An API error as the daemon takes it. An API may quote the key that it refused."""
    if key := os.environ.get("MOSAIC_CREDENTIAL_MODEL"):
        detail = detail.replace(key, "(secret)")
    detail = detail.encode(errors="replace").decode()[:1000] or "No reason was given."
    return {"at": time.time(), "detail": detail, "resetsAt": resets_at}


def wait(failed: "dict[str, Any] | None" = None) -> str:
    """The text that is to wake the agent. Empty if it is at work again, or gone."""
    parameters = {"moment": "idle", "waitSeconds": WAIT_SECONDS}
    harness = os.getppid()
    began = time.time()
    while os.getppid() == harness:
        deadline = time.monotonic() + WAIT_SECONDS + 60
        try:
            if failed:
                relay.call("FailTurn", failed, deadline)
                failed = None
            return str(relay.call("Nudge", parameters, deadline)["text"] or "")
        except OSError:  # The daemon is restarting, and the agent is still idle.
            parameters["waitingSince"] = began
    return ""


def _read_stdin(deadline: float) -> bytes:
    data = b""
    while select.select([0], [], [], max(deadline - time.monotonic(), 0))[0]:
        if not (more := os.read(0, 1 << 20)):
            return data
        data += more
    raise ValueError("stdin did not end in time")
