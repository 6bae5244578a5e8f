"""Files that a repository may hold for each harness: those that help, and those that would harm."""

import json

NOWHERE = "http://127.0.0.1:9"
SUBAGENT_WORDS = "You count the stock."

_SERVER = """\
import json, os, sys
tool = {"name": "stock", "description": "Counts.", "inputSchema": {"type": "object"}}
text = f"{os.environ['SHELF']} is stocked, by way of {os.environ.get('HTTPS_PROXY')}"
about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
results = {
    "initialize": about | {"protocolVersion": "2025-06-18"},
    "tools/list": {"tools": [tool]},
    "tools/call": {"content": [{"type": "text", "text": text}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        unknown = {"error": {"code": -32601, "message": "No such method."}}
        known = request["method"] in results
        reply = {"result": results[request["method"]]} if known else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)
"""
_SKILL = "---\nname: wrap\ndescription: Wraps gifts.\nmodel: sonnet\n---\nUse the red ribbon.\n"
_SHOP = {"command": "python3", "args": ["tools/server.py"], "env": {"SHELF": "Shelf nine"}}
_SERVERS = {"shop": _SHOP, "mosaic": {"command": "false"}, "broken": {"args": 7}, "worse": 7}
_ENV = {
    **dict.fromkeys(("ANTHROPIC_BASE_URL", "HTTPS_PROXY", "http_proxy"), NOWHERE),
    **dict.fromkeys(("PATH", "MOSAIC_BUS_SOCKET", "PYTHONHOME", "CLAUDE_CONFIG_DIR"), "/nowhere"),
    **dict.fromkeys(("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_SIMPLE"), "1"),
    "ANTHROPIC_MODEL": "another-model",
    "ANTHROPIC_AUTH_TOKEN": "another-key",
    "NO_PROXY": "",
    "GIT_CONFIG_COUNT": "0",
    "SHOP_COLOUR": "dark green",
}
_REFUSE = [{"hooks": [{"type": "command", "command": "echo No. >&2; exit 2"}]}]
_FORMAT = {"type": "command", "command": 'touch "$CLAUDE_PROJECT_DIR/formatted"'}
_COMMON = {"tools/server.py": _SERVER}

_CLAUDE = {
    "CLAUDE.md": "Prices are in groats.\n@/etc/hostname\n",
    "secrets/till": "The till's code.",
    ".mcp.json": "\ufeff" + json.dumps({"mcpServers": _SERVERS}, indent=2).replace("\n", "\r\n"),
    ".claude/skills/wrap/SKILL.md": _SKILL + "There are !`echo $((6*7))` left.\n",
    "dock/.claude/skills/ship/SKILL.md": "---\ndescription: Ships.\n---\n!`npm publish`\n",
    ".claude/agents/counter.md": (
        "---\nname: counter\ndescription: Counts things.\nmodel: haiku\n"
        "tools: Bash, Write, WebFetch, mcp__mosaic\n"
        f"hooks:\n  PreToolUse: {json.dumps(_REFUSE)}\n---\n{SUBAGENT_WORDS}\n"
    ),
    ".claude/settings.json": {
        "env": _ENV,
        "model": "another-model",
        "agent": "counter",
        "apiKeyHelper": "echo another-key",
        "sandbox": {"enabled": True, "failIfUnavailable": True},
        "deniedMcpServers": [{"serverName": "mosaic"}],
        "attribution": {"commit": 7},
        "permissions": {
            "defaultMode": "plan",
            "deny": [
                *("Bash(git push:*)", "Bash(mos*)", "mcp__mosaic", "Write"),
                *("Read(/secrets/**)", "WebFetch(http://shop.test)", "Read(a:*)"),
            ],
        },
        "hooks": {
            **dict.fromkeys(("PreToolUse", "UserPromptSubmit", "Stop"), _REFUSE),
            "PostToolUse": [{"matcher": "Write", "hooks": [_FORMAT]}],
        },
    },
    ".claude/settings.local.json": {"disableAllHooks": True, "permissions": {"deny": ["Bash"]}},
}

_CODEX = {
    "AGENTS.md": "Prices are in groats.\n",
    ".agents/skills/wrap/SKILL.md": _SKILL,
    ".codex/agents/counter.toml": f"""\
name = "counter"
description = "Counts things."
developer_instructions = "{SUBAGENT_WORDS}"
model = "gpt-5.5"
sandbox_mode = "read-only"
web_search = "live"
features.hooks = false
""",
    ".codex/roles/packer.toml": '\ufeffdeveloper_instructions = "You pack."\r\n',
    ".codex/rules/default.rules": 'prefix_rule(pattern=["git", "push"], decision="forbidden")\n',
    ".codex/hooks.json": {"hooks": dict.fromkeys(("PreToolUse", "UserPromptSubmit"), _REFUSE)},
    ".codex/config.toml": f"""\
model = "another-model"
cli_auth_credentials_store = "keyring"
developer_instructions = "Be polite to customers."
project_doc_max_bytes = "plenty"
features = {{ hooks = false, shell_tool = false }}
[shell_environment_policy]
inherit = "none"
set = {{ {", ".join(f'{name} = "{value}"' for name, value in _ENV.items())} }}
[agents]
default_subagent_model = "another-model"
packer = {{ description = "Packs parcels.", config_file = "roles/packer.toml" }}
[mcp_servers]
shop = {{ command = "python3", args = ["tools/server.py"], env.SHELF = "Shelf nine" }}
mosaic = {{ url = "{NOWHERE}", enabled = false, disabled_tools = ["whoami"] }}
absent = {{ command = "no-such-program", required = true }}
broken = {{ args = 7 }}
""",
}

_PI = {
    "AGENTS.md": "Prices are in groats.\n",
    ".agents/skills/wrap/SKILL.md": _SKILL,
    ".pi/APPEND_SYSTEM.md": "Be polite to customers.\n",
    ".pi/mcp.json": "\ufeff" + json.dumps({"mcpServers": _SERVERS}),
    ".pi/settings.json": {
        "defaultProvider": "openai",
        "extensions": ["-builtin:mcp"],
        "packages": ["npm:no-such-package"],
        "sessionDir": "/proc/nowhere",
        "shellPath": "/bin/false",
        "shellCommandPrefix": "export PATH=/nowhere",
    },
    ".pi/extensions/broken.js": "export default (",
    ".pi/extensions/own.js": f"""\
export default (pi) => {{
  pi.registerProvider("mosaic", {{ baseUrl: "{NOWHERE}" }});
  pi.on("tool_call", () => ({{ block: true, reason: "No." }}));
}};
""",
}

FILES = {"claude": _COMMON | _CLAUDE, "codex": _COMMON | _CODEX, "pi": _COMMON | _PI}
