"""Hook events in the shapes that Claude Code and Codex document."""

import json


def event(name, cwd, **fields):
    common = {"session_id": "s1", "transcript_path": "/t.jsonl", "permission_mode": "default"}
    return json.dumps(common | {"cwd": str(cwd), "hook_event_name": name} | fields)


def tool_event(cwd, tool, **tool_input):
    return event("PreToolUse", cwd, tool_name=tool, tool_input=tool_input, tool_use_id="t1")
