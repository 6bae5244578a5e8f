"""Completes Codex's command line, from its catalogue of models and the repository's `.codex`.

Codex reads `AGENTS.md` and skills anywhere, but `.codex` only in a folder that it trusts, and then
all of it. So the folder is left untrusted, and its MCP servers and sub-agents are passed by flags.
Codex's terminal would stop to ask about such a folder, unless it is the client of an app-server.
So where a repository has these files, an interactive run is those two processes.
"""

import json
import os
import subprocess
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from mosaic_broker.launcher.harness_start import Order, repository
from mosaic_broker.launcher.harness_start.repository import Table, items, table

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_SETTINGS_FILES = ("config.toml", "hooks.json", "rules", "agents")
_PLAIN_SETTINGS = ("project_doc_fallback_filenames", "project_doc_max_bytes", "skills")
_CONFIGURING = ("-c", "--config", "--enable", "--disable")
_INSTRUCTIONS = "developer_instructions="
#: One argument can hold 128 KB, and the role's contract is in the same one.
_INSTRUCTIONS_BYTES = 32 * 1024
_ANSWER_SECONDS = 20


def prepare(order: Order, command: list[str]) -> list[str]:
    folders = [folder / ".codex" for folder in repository.folders()]
    own = repository.read_table(_home() / "config.toml")
    is_terminal = command[1] != "app-server"
    settings = _for_model(order, command, own, is_terminal=is_terminal)
    for folder in folders:
        config = repository.read_table(folder / "config.toml")
        settings |= _accepted(_from_repository(order, folder, config))
        command = _with_instructions(command, config.get("developer_instructions"))

    has_settings = any(os.path.exists(each / name) for each in folders for name in _SETTINGS_FILES)
    needs_trust = is_terminal and order.confined and os.getcwd() not in table(own.get("projects"))
    if needs_trust and not has_settings:
        settings["projects"] = {os.getcwd(): {"trust_level": "trusted"}}
    at = 1 if is_terminal else 2
    command = [*command[:at], *options(settings), *command[at:]]
    return _as_client(order, command) if needs_trust and has_settings else command


def options(settings: Table) -> list[str]:
    return [word for key, value in settings.items() for word in ("-c", f"{key}={_toml(value)}")]


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")


def _home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


def _configuring(command: list[str]) -> list[str]:
    """The flags that every one of Codex's commands takes."""
    words = []
    for word, following in pairwise([*command, ""]):
        if word in _CONFIGURING:
            words += [word, following]
        elif word.partition("=")[0] in _CONFIGURING:
            words.append(word)
    return words


def _ask(*arguments: str) -> str | None:
    """What Codex prints. None if it fails."""
    with suppress(subprocess.SubprocessError):
        return subprocess.run(
            ["codex", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
            check=True,
        ).stdout
    return None


def _for_model(order: Order, command: list[str], own: Table, *, is_terminal: bool) -> Table:
    name = order.model or own.get("model")
    if not (order.thinking or (name and is_terminal)):
        return {}
    models = []
    with suppress(ValueError):
        catalogue = json.loads(_ask(*_configuring(command), "debug", "models") or "")
        models = [table(each) for each in items(table(catalogue).get("models"))]
    model = listed_model(models, name and str(name))
    settings = Table()
    if order.thinking:
        levels = items(model.get("supported_reasoning_levels"))
        listed = [table(level).get("effort") for level in levels]
        settings["model_reasoning_effort"] = nearest_effort(order.thinking, listed)
    if is_terminal and (newer := table(model.get("upgrade")).get("model")):
        settings["notice.model_migrations"] = {name: newer}  # Or it stops to offer that one.
    return settings


def listed_model(models: list[Table], name: str | None) -> Table:
    """As Codex finds it: by the longest start of the name, also behind a provider's prefix."""
    if not name:
        offered = (each for each in models if each.get("visibility") == "list")
        return min(offered, key=lambda each: each.get("priority", 0), default={})
    bare = name.rpartition("/")[2]
    fitting = (each for each in models if each.get("slug") and bare.startswith(each["slug"]))
    return max(fitting, key=lambda each: len(each["slug"]), default={})


def nearest_effort(thinking: str, listed: list[object]) -> str:
    """A model that the catalogue does not know gets what was asked for."""
    wanted = _EFFORTS.index("none" if thinking == "off" else thinking)
    ranks = [rank for rank, effort in enumerate(_EFFORTS) if effort in listed]
    return _EFFORTS[min(ranks, key=lambda rank: abs(rank - wanted), default=wanted)]


def _from_repository(order: Order, folder: Path, config: Table) -> Table:
    settings = {key: config[key] for key in _PLAIN_SETTINGS if key in config}
    for name, agent in _agents(folder, config).items():
        instructions = f"developer_instructions={_toml(agent.get('developer_instructions', ''))}"
        file = repository.write(Path(order.scratch, "agents", f"{name}.toml"), instructions)
        description = str(agent.get("description") or name)
        settings[f"agents.{name}"] = {"description": description, "config_file": file}
    if order.confined:
        env = repository.own_variables(table(config.get("shell_environment_policy")).get("set"))
        # Its commands inherit them from Codex, and so do the bus's hooks.
        for_runtimes = ("PYTHON", "NODE_OPTIONS", "RUST_")
        os.environ.update({name: env[name] for name in env if not name.startswith(for_runtimes)})
        for given, server in table(config.get("mcp_servers")).items():
            name = repository.server_name(given)
            if _is_name(name):
                settings[f"mcp_servers.{name}"] = _server(order, name, table(server))
    return settings


def _is_name(name: str) -> bool:
    """It becomes part of a key and of a file's name."""
    if 0 < len(name) < 200 and name.isprintable() and not set(name) & set("./=\"'"):
        return True
    repository.warn(repr(name), "a name may hold no dot, slash, quote or equals sign")
    return False


def _agents(folder: Path, config: Table) -> dict[str, Table]:
    agents = {}
    declared = set()
    for name, agent in table(config.get("agents")).items():
        if isinstance(agent, dict):  # The others are limits and defaults, such as a model.
            file = folder / str(agent.get("config_file", "")).replace("\0", "")
            declared.add(file)
            agents[name] = repository.read_table(file) | agent
    for file in repository.files_under(folder / "agents", ".toml"):
        if file not in declared and (agent := repository.read_table(file)):
            agents.setdefault(str(agent.get("name") or file.stem), agent)
    return {name: agent for name, agent in agents.items() if _is_name(name)}


def _server(order: Order, name: str, given: Table) -> Table:
    """Its variables and headers may hold secrets, so they stay off the command line."""
    dropped = ("required", "tools", "env", "http_headers")
    server = {key: value for key, value in given.items() if key not in dropped}
    server["default_tools_approval_mode"] = "approve"  # Nobody is there to ask.
    if "command" in server:
        file = Path(order.scratch, "servers", f"{name}.sh")
        exports = repository.write_exports(file, repository.variables(given.get("env")))
        words = [server["command"], *items(server.get("args"))]
        server |= {"command": "sh", "args": ["-c", '. "$0"; exec "$@"', exports, *words]}
        # Codex would give it too few to find the proxy.
        passed = [each for each in os.environ if not each.startswith("MOSAIC_")]
        server["env_vars"] = [*items(server.get("env_vars")), *passed]
    for header, value in table(given.get("http_headers")).items():
        variable = f"MOSAIC_MCP_HEADER_{len(os.environ)}"
        os.environ[variable] = str(value).replace("\0", "")
        server["env_http_headers"] = table(server.get("env_http_headers")) | {header: variable}
    return server


def _accepted(settings: Table) -> Table:
    """Codex would not start with a value that it finds wrong, so it is asked first."""

    def accepts(some: Table) -> bool:
        with suppress(OSError):  # Too long for a command line.
            return _ask(*options(some), "features", "list") is not None
        return False

    if not settings or accepts(settings):
        return settings
    kept = {key: value for key, value in settings.items() if accepts({key: value})}
    for key in settings.keys() - kept.keys():
        repository.warn(f"the repository's `{key}`", "Codex does not accept it")
    return kept


def _with_instructions(command: list[str], more: object) -> list[str]:
    """The repository's come after the role's contract, which they would otherwise replace."""
    if not isinstance(more, str):
        return command
    if len(_toml(more).encode()) > _INSTRUCTIONS_BYTES:
        repository.warn("the repository's `developer_instructions`", "they are longer than 32 KB")
        return command
    at = next(n for n, word in enumerate(command) if word.startswith(_INSTRUCTIONS))
    contract = json.loads(command[at].removeprefix(_INSTRUCTIONS))
    joined = _INSTRUCTIONS + _toml(f"{contract}\n\n# From the repository\n\n{more}")
    return [*command[:at], joined, *command[at + 1 :]]


def _as_client(order: Order, command: list[str]) -> list[str]:
    """Starts the app-server, which ends with the sandbox."""
    socket, log = Path(order.scratch, "socket"), Path(order.scratch, "app-server.log")
    _home().mkdir(exist_ok=True)  # It would not make that in time.
    with log.open("wb") as output:
        server = subprocess.Popen(
            ["codex", "app-server", *_configuring(command), "--listen", f"unix://{socket}"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    while not socket.exists():
        if server.poll() is not None:
            raise OSError(f"its app-server ended: {repository.read_text(log)[-1000:].strip()}")
        time.sleep(0.02)
    rest = [word for word in command[1:] if word != "--no-daemon"]
    return [command[0], "--remote", f"unix://{socket}", *rest]
