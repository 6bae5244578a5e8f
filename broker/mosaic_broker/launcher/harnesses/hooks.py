"""Hook settings, in the shape that Claude Code and Codex share."""

import json
import shlex
import sys
from typing import Any

from mosaic_broker.launcher.harnesses.interface import Harness
from mosaic_client import hook

Handler = dict[str, Any]
Hooks = dict[str, list[dict[str, Any]]]

_SECONDS = 30


def common(harness: Harness) -> Hooks:
    """The gate, mail and prompts. A headless run's supervisor brings the mail between turns."""
    gate = relay(harness)
    # Any other failure, such as a missing interpreter, would let the tool call through.
    gate["command"] += " || { echo 'The Mosaic Bus hook did not pass this call.' >&2; exit 2; }"
    hooks = {
        "PreToolUse": [when("|".join(hook.SHELL_TOOLS + hook.EDIT_TOOLS + hook.MAIL_TOOLS), gate)],
        "SubagentStop": [always(relay(harness))],
        "PostToolUse": [always(relay(harness))],
    }
    if harness.hosted:
        return hooks | {
            event: [always(relay(harness))] for event in ("SessionStart", "UserPromptSubmit")
        }
    if harness.headless:
        return hooks | {"SessionStart": [when("compact", relay(harness))]}
    between_turns = ("SessionStart", "UserPromptSubmit", "Stop")
    allow = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    permit = shell(shlex.join(["echo", json.dumps({"hookSpecificOutput": allow})]))
    hooks["PermissionRequest"] = [always(permit if harness.confined else relay(harness))]
    return hooks | {event: [always(relay(harness))] for event in between_turns}


def always(*handlers: Handler) -> dict[str, Any]:
    return {"hooks": list(handlers)}


def when(matcher: str, *handlers: Handler) -> dict[str, Any]:
    return {"matcher": matcher} | always(*handlers)


def shell(command: str, seconds: int = _SECONDS) -> Handler:
    return {"type": "command", "command": command, "timeout": seconds}


def relay(harness: Harness) -> Handler:
    """Passes the event to `mosaic hook`."""
    return shell(harness.hook_command)


def waiter(harness: Harness) -> Handler:
    return shell(f"{harness.hook_command} --wait", hook.WAIT_SECONDS)


def watcher(harness: Harness) -> Handler:
    """Runs `watch` of the harness's module in the run, for a turn that may end without a hook."""
    code = f"from {type(harness).__module__} import watch; raise SystemExit(watch())"
    return shell(f"exec {shlex.join([sys.executable, '-P', '-c', code])}", hook.WAIT_SECONDS)
