"""Loads the whole configuration folder, and warns of settings that load but cannot be meant."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mosaic_broker.config import variables
from mosaic_broker.config.businesses import load_business, project_file
from mosaic_broker.config.files import files_in, invalid, read_json, read_text, shaped
from mosaic_broker.config.layers import Layer, layer
from mosaic_broker.config.model import Config, Seat
from mosaic_broker.config.roles import is_policy, load_definition
from mosaic_broker.host.places import Places
from mosaic_client.hook import HARNESSES

_NO_BRANCH = re.compile(r"^(origin|refs)/|\.\.|[~^:\\;|]|^/|/$|//|\{.*\}")


def load(places: Places) -> Config:
    """Raises `InvalidConfiguration` at the first mistake."""
    system = _system_layer(places)
    definitions = {
        path.stem: load_definition(path)
        for path in files_in(places.config / "roles", ".json")
        if not is_policy(path)
    }
    folder = places.config / "businesses"
    businesses = {
        path.stem: load_business(path, system, definitions) for path in files_in(folder, ".json")
    }
    if not businesses:
        problem = "it holds no business file. Run `busctl setup`, or `busctl init`."
        raise invalid(folder, "", problem, "missing")
    contracts = (read_text(path).strip() for path in files_in(places.config / "contracts", ".md"))
    return Config(places.config, data_root(places), "\n\n".join(contracts), businesses)


def system_settings(places: Places) -> variables.Settings:
    return variables.settings_of(_system_layer(places).values)


def data_root(places: Places) -> Path:
    """Needs only the system file, so the stores can be found when the rest is broken."""
    root = Path(_system_layer(places).values.get("dataRoot", places.data))
    try:
        return root.expanduser().resolve()
    except RuntimeError as error:  # A loop of links.
        problem = f"{error}. Correct the path."
        raise invalid(places.config / "config.json", "dataRoot", problem) from None


def edition(config: Config) -> dict[Path, int]:
    """When each file behind `config` was last changed."""
    files = [path for pattern in ("**/*.json", "**/*.md") for path in config.folder.glob(pattern)]
    files += map(project_file, config.worked_in())
    return {path: path.stat().st_mtime_ns for path in files if path.exists()}


def _system_layer(places: Places) -> Layer:
    path = places.config / "config.json"
    raw = shaped(read_json(path), dict[str, Any], path)
    version = raw.pop("configVersion", 1)
    if version != 1 or version is True:
        problem = "only the number 1 is known. Set it, or upgrade Mosaic Bus."
        raise invalid(path, "configVersion", problem)
    execution = shaped(raw.pop("execution", {}), dict[str, Any], path, "execution")
    raw |= {f"execution.{key}": value for key, value in execution.items()}
    return layer(variables.SYSTEM, raw, path)


def warnings(config: Config) -> list[str]:
    """Each once, with all the roles that it concerns."""
    roles: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for business in config.businesses.values():
        for project in business.projects.values():
            for seat in project.seats.values():
                for problem in _problems(seat):
                    roles[business.id, problem][seat.role] = None
    told = [f"{name} ({', '.join(found)}): {problem}" for (name, problem), found in roles.items()]
    retired = (each for business in config.businesses.values() for each in business.retired)
    return [*dict.fromkeys(retired), *told]


def _problems(seat: Seat) -> Iterator[str]:
    settings = seat.settings
    if settings.agent not in HARNESSES and not settings.command:
        near = [name for name in HARNESSES if name in settings.harness.lower()] or HARNESSES
        yield (
            f"`harness` is {settings.harness!r}, which no launch can start. "
            f"Use {' or '.join(near)}, or set `command`."
        )
    for key, globs in (
        ("git.protectedBranches", settings.protected_branches),
        ("git.workingBranch", settings.working_branches),
    ):
        for glob in filter(_NO_BRANCH.search, globs):
            yield f"`{key}` has {glob!r}, which names no branch. Give one such as dev or release/*."
    for key, paths in (
        ("sandbox.readOnly", settings.sandbox_read_only),
        ("sandbox.writable", settings.sandbox_writable),
    ):
        for path in paths:
            if not os.path.exists(os.path.expanduser(path)):
                yield f"`{key}` has {path}, which does not exist. Create it, or correct it."
    for key, commands in (
        ("suites", settings.suites),
        ("workspace.setup", settings.workspace_setup),
    ):
        if any("\N{NO-BREAK SPACE}" in command for command in commands):
            yield f"`{key}` has a no-break space, at which a shell splits no words. Retype it."
    names_tracker = settings.tracker_base_url or settings.tracker_project_id
    if names_tracker and settings.tracker_kind == "local":
        yield "A tracker is named, but `tracker.kind` is local. Set it to vikunja to use that."
    for action in set(settings.discord_answerable) & set(settings.require_signature):
        yield f"{action} needs a passkey, so it cannot be answered in Discord. Take it out of one."
    for item in seat.beyond_role:
        yield f"{item} is not in the role's file, and a variable can only narrow. Add it there."
