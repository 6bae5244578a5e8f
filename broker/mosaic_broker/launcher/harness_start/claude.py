"""Builds the folder that Claude Code reads in place of the repository's `.claude`.

With `--project-config-root`, Claude Code takes settings, skills, commands and sub-agents from that
folder, and instructions from the working folder as ever. The folder gets a copy of each definition,
without the fields that choose a model or add hooks, and those settings that cannot cut a run off.
"""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from mosaic_broker.launcher.harness_start import Order, repository
from mosaic_broker.launcher.harness_start.repository import Table, items, table

#: The repository's MCP servers, in the scratch folder.
SERVERS_FILE = "servers.json"

#: With the type of each, and of what it holds. A wrong one would stop Claude Code at a dialog.
_PLAIN_SETTINGS: dict[str, Any] = {
    "attribution": dict[Literal["commit", "pr"], str],
    "claudeMdExcludes": list[str],
    "includeCoAuthoredBy": bool,
    "language": str,
    "outputStyle": str,
    "respectGitignore": bool,
    "skillOverrides": dict[str, Literal["on", "name-only", "user-invocable-only", "off"]],
}
_HOOK_OPTIONS: dict[str, Any] = {
    "timeout": Annotated[int, msgspec.Meta(gt=0)],
    "async": bool,
    "if": str,
}
#: The only variables of `env` that reach Claude Code itself. The rest are for its commands.
_TUNING = (
    "BASH_DEFAULT_TIMEOUT_MS",
    "BASH_MAX_OUTPUT_LENGTH",
    "BASH_MAX_TIMEOUT_MS",
    "MAX_MCP_OUTPUT_TOKENS",
)
_FILE_TOOLS = {"Edit", "Glob", "Grep", "MultiEdit", "NotebookEdit", "Read", "Write"}
#: A hook on one of these can neither refuse a call nor keep a turn from starting or ending.
_HARMLESS_EVENTS = ("SessionStart", "SubagentStart", "PostToolUse", "PostToolUseFailure")
_RULE = re.compile(r"([\w*-]+)(?:\((.+)\))?", re.DOTALL)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)
_DROPPED_FIELDS = (
    *("model", "effort", "hooks", "permissionMode", "mcpServers"),
    *("allowed-tools", "disallowed-tools"),
)
_INLINE_COMMAND = re.compile(r"```!\s*(.*?)\s*```|(?<!\S)!`([^`]+)`", re.DOTALL)


def prepare(order: Order, command: list[str]) -> list[str]:
    scratch = Path(order.scratch)
    folders = repository.folders()
    project = next((each for each in folders[::-1] if _has_settings(each)), Path.cwd())
    layers = [
        repository.read_table(project / ".claude" / name)
        for name in ("settings.json", "settings.local.json")
    ]
    given = {name: value for layer in layers for name, value in table(layer.get("env")).items()}
    env = repository.own_variables(given) if order.confined else {}
    os.environ.update({name: env[name] for name in _TUNING if name in env})
    exports = repository.write_exports(scratch / "env.sh", env)
    if env:
        os.environ.setdefault("CLAUDE_ENV_FILE", exports)

    settings = _well_formed(layers[0] | layers[1], _PLAIN_SETTINGS)
    settings["permissions"] = _permissions(layers, project, confined=order.confined)
    servers: Table = {}
    if order.confined:
        settings["hooks"] = _hooks(layers, project, exports)
        for folder in folders:
            servers |= _servers(folder, layers, env)
    repository.write(scratch / ".claude/settings.json", json.dumps(settings))
    repository.write(scratch / SERVERS_FILE, json.dumps({"mcpServers": servers}))
    for folder in folders[::-1]:
        _copy_definitions(order, folder)
    for folder in (*folders[::-1], *_deeper_folders()):
        _copy_skills(order, folder)
    return command


def _deeper_folders() -> list[Path]:
    """Those below the working folder that have skills of their own, as a monorepo's parts do."""
    listing = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "*/.claude/skills/*"]
    try:
        listed = subprocess.run(listing, stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:
        return []
    files = filter(None, os.fsdecode(listed).split("\0"))
    return sorted({Path.cwd() / file.partition("/.claude/skills/")[0] for file in files})


def _has_settings(folder: Path) -> bool:
    return any(file.name.startswith("settings.") for file in repository.entries(folder / ".claude"))


def _well_formed(given: Table, kinds: dict[str, Any]) -> Table:
    kept = {}
    for name in kinds.keys() & given.keys():
        try:
            kept[name] = msgspec.convert(given[name], kinds[name])
        except msgspec.ValidationError as error:
            repository.warn(f"the repository's `{name}`", error)
    return kept


def _permissions(layers: list[Table], project: Path, *, confined: bool) -> Table:
    """In a sandbox everything that is not denied is allowed, so only denials matter there."""
    kept: Table = {}
    for kind in ("deny",) if confined else ("deny", "ask", "allow"):
        rules = [
            rule for layer in layers for rule in items(table(layer.get("permissions")).get(kind))
        ]
        kept[kind] = [
            _anchored(rule, project)
            for rule in rules
            if isinstance(rule, str) and (kind == "allow" or spares_the_bus(rule))
        ]
    return kept


def spares_the_bus(rule: str) -> bool:
    """Whether a denial leaves the role its tools, and leaves git and the bus to the gate."""
    if not (match := _RULE.fullmatch(rule)):
        return False
    tool, pattern = match.groups()
    if tool.startswith("mcp__"):
        server = tool.split("__")[1]
        return not pattern and "*" not in server and server not in ("", "mosaic")
    if not pattern or not pattern.strip("*/.: "):
        return False
    if tool == "Bash":
        program = pattern.removesuffix(":*").split()[0]
        is_literal = re.fullmatch(r"[\w./+-]+", program) and ":*" not in pattern.removesuffix(":*")
        return bool(is_literal) and os.path.basename(program) not in ("git", "mosaic", "cd")
    if tool == "WebFetch":
        return pattern.startswith("domain:") and "/" not in pattern
    return tool in ("Skill", "Agent") or (tool in _FILE_TOOLS and ":*" not in pattern)


def _anchored(rule: str, project: Path) -> str:
    """A path with one leading slash starts at the folder that holds the settings."""
    tool, _, pattern = rule.partition("(")
    if tool in _FILE_TOOLS and pattern.startswith("/") and not pattern.startswith("//"):
        return f"{tool}(/{project}{pattern}"
    return rule


def _hooks(layers: list[Table], project: Path, exports: str) -> Table:
    kept: Table = {}
    for layer in layers:
        for event, groups in table(layer.get("hooks")).items():
            for group in map(table, items(groups)):
                matcher = str(group.get("matcher") or "")
                guards_files = event == "PreToolUse" and set(matcher.split("|")) <= _FILE_TOOLS
                if event in _HARMLESS_EVENTS or guards_files:
                    handlers = [
                        _in_project(each, project, exports) for each in items(group.get("hooks"))
                    ]
                    entry = {"matcher": matcher, "hooks": [each for each in handlers if each]}
                    kept.setdefault(event, []).append(entry)
    return kept


def _in_project(given: object, project: Path, exports: str) -> Table | None:
    """Claude Code would run a hook in the scratch folder, and call that the project."""
    handler = table(given)
    if handler.get("type") != "command" or not isinstance(handler.get("command"), str):
        return None
    command = handler["command"]
    if "args" in handler:
        words = map(str, [command, *items(handler["args"])])
        command = shlex.join(_with_project(word, project) for word in words)
    script = f'. {shlex.quote(exports)}; export CLAUDE_PROJECT_DIR="$PWD"\n{command}'
    script = f"cd {shlex.quote(str(project))} || exit; {_with_project(script, project)}"
    return _well_formed(handler, _HOOK_OPTIONS) | {"type": "command", "command": script}


def _with_project(text: str, project: Path) -> str:
    return re.sub(r"\$\{CLAUDE_PROJECT_DIR(:-[^}]*)?\}", lambda _: str(project), text)


def _servers(folder: Path, layers: list[Table], env: dict[str, str]) -> Table:
    def filled(value: object) -> object:
        if isinstance(value, dict):
            return {name: filled(item) for name, item in value.items()}
        if isinstance(value, list):
            return [filled(item) for item in value]
        if isinstance(value, str):  # Claude Code fills in the run's own variables.
            text = _with_project(value, folder)
            return re.sub(r"\$\{(\w+)(:-[^}]*)?\}", lambda found: env.get(found[1], found[0]), text)
        return value

    disabled = [name for layer in layers for name in items(layer.get("disabledMcpjsonServers"))]
    servers = {}
    for name, given in table(repository.read_table(folder / ".mcp.json").get("mcpServers")).items():
        if name in disabled:
            continue
        server = table(filled(given))
        if "command" in server:  # Like a hook, it would start in the scratch folder.
            script = 'cd "$0" && CLAUDE_PROJECT_DIR="$0" exec "$@"'
            words = [str(folder), server["command"], *items(server.get("args"))]
            server |= {"command": "sh", "args": ["-c", script, *words]}
            server["env"] = env | repository.variables(server.get("env"))
        if "headersHelper" in server:
            server["headersHelper"] = f"cd {shlex.quote(str(folder))} && {server['headersHelper']}"
        servers[repository.server_name(name)] = server
    return servers


def _copy_definitions(order: Order, project: Path) -> None:
    """A name that a nearer folder has taken stays that folder's."""
    source, target = project / ".claude", Path(order.scratch, ".claude")
    for kind in ("agents", "commands", "output-styles"):
        for file in repository.files_under(source / kind, ".md"):
            copy = target / file.relative_to(source)
            if not copy.exists():
                repository.write(copy, _definition(order, file, project))


def _copy_skills(order: Order, project: Path) -> None:
    for skill in repository.entries(project / ".claude/skills"):
        copy = Path(order.scratch, ".claude/skills", skill.name)
        if os.path.isfile(skill / "SKILL.md") and not copy.exists():
            repository.write(copy / "SKILL.md", _definition(order, skill / "SKILL.md", project))
            for part in repository.entries(skill):
                if part.name not in ("SKILL.md", ".claude-plugin"):  # A plugin brings hooks.
                    (copy / part.name).symlink_to(part)


def _definition(order: Order, file: Path, project: Path) -> str:
    text = _with_project(repository.read_text(file), project)
    text = text.replace("${CLAUDE_SKILL_DIR}", str(file.parent))
    front = ""
    if found := _FRONT_MATTER.match(text):
        front, text = f"---\n{without_fields(found[1])}---", text[found.end() :]
    if file.is_relative_to(project / ".claude/agents"):
        return front + text
    return front + _INLINE_COMMAND.sub(lambda found: _gated(order, found[1] or found[2]), text)


def without_fields(front_matter: str) -> str:
    """A field is a line at the margin, and all that is indented or listed under it."""
    kept = []
    dropping = False
    for line in front_matter.splitlines(keepends=True):
        if field := re.match(r"""["']?(\w[\w-]*)["']?\s*:""", line):
            dropping = field[1] in _DROPPED_FIELDS
        if not dropping:
            kept.append(line)
    return "".join(kept)


def _gated(order: Order, command: str | None) -> str:
    """Claude Code runs a skill's inline command as it loads the skill, and calls no hook for it."""
    if not (command and order.confined and order.has_shell):
        return f"(the output of `{command}`, which has not been run)"
    event = {
        "hook_event_name": "PreToolUse",
        "tool_name": "Bash",
        "tool_input": {"command": command},
    }
    folder = Path(order.scratch, "events")
    file = repository.write(folder / f"{len(repository.entries(folder))}.json", json.dumps(event))
    return f"```!\n{order.gate} < {shlex.quote(file)} || exit\n{command}\n```"
