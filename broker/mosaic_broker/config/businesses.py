"""Reads a business file, with the project files that it points to, and resolves each role's seat.

`place_of` goes the other way, from a folder to the business and project that it belongs to.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import field

from mosaic_broker.config import credentials, variables
from mosaic_broker.config.files import (
    Location,
    check_name,
    files_in,
    invalid,
    present,
    read_json,
    shaped,
)
from mosaic_broker.config.layers import Layer, layer, resolve
from mosaic_broker.config.model import Business, Project, Seat
from mosaic_broker.config.roles import Definition
from mosaic_broker.host.places import Places
from mosaic_schema.actions import ActionClass
from mosaic_schema.errors import InvalidConfiguration
from mosaic_schema.reports import Grant
from mosaic_schema.wire import BUS, EVERYONE, HUMAN, Request, Text


class Arbiters(Request):
    delivery: str | None = None
    technical: str | None = None


class BusinessFile(Request):
    business_version: Literal[1]
    id: str
    human: Text
    projects: dict[str, Any]
    roles: dict[str, Any]
    arbiters: Arbiters = field(default_factory=Arbiters)
    vars: dict[str, Any] = field(default_factory=dict)
    credentials: dict[str, Any] = field(default_factory=dict)
    notifications: dict[str, Any] = field(default_factory=dict)


class ProjectEntry(Request):
    root: Location
    #: What its project file could set, kept where no change to the checkout can take it away.
    vars: dict[str, Any] = field(default_factory=dict)


class Instance(Request):
    definition: str
    vars: dict[str, Any] = field(default_factory=dict)
    credentials: dict[str, Any] = field(default_factory=dict)
    reporting: Grant = field(default_factory=Grant)


class ProjectFile(Request):
    project_version: Literal[1]
    vars: dict[str, Any] = field(default_factory=dict)
    roles: dict[str, Any] = field(default_factory=dict)


class ProjectRole(Request):
    vars: dict[str, Any]


def project_file(root: Path) -> Path:
    return root / ".mosaic" / "project.json"


def load_business(path: Path, system: Layer, definitions: dict[str, Definition]) -> Business:
    file = shaped(read_json(path), BusinessFile, path)
    check_name(file.id, path, "id")
    if file.id != path.stem:
        raise invalid(path, "id", f"{file.id!r} is not the file's name. Set it to {path.stem!r}.")
    for name, entries in (("projects", file.projects), ("roles", file.roles)):
        if not entries:
            raise invalid(path, name, "it is empty. Add at least one.")
    instances = {role: _instance(role, raw, path, definitions) for role, raw in file.roles.items()}
    layers = [system, layer(variables.BUSINESS, file.vars, path, "vars")]

    own = {
        role: layer(variables.AGENT, instance.vars, path, f"roles.{role}.vars")
        for role, instance in instances.items()
    }
    retired = [words for each in (*layers, *own.values()) for words in each.retired]

    def seat(role: str, *of_project: Layer) -> Seat:
        definition = definitions[instances[role].definition]
        return _seat(role, instances[role], definition, [*layers, *of_project, own[role]], path)

    projects = {}
    for id, raw in file.projects.items():
        root = _project_root(id, raw, path)
        entry = layer(variables.PROJECT, raw.get("vars", {}), path, f"projects.{id}.vars")
        for_all, by_role = _project_layers(root, list(instances))
        for each in (entry, for_all, *by_role.values()):
            retired += each.retired
        seats = {role: seat(role, entry, for_all, by_role[role]) for role in instances}
        values = resolve([*layers, entry, for_all]).values
        _check_tracker(values, id, path)
        if ("discord.userId" in values) != ("discord" in file.credentials):
            problem = "Discord needs both this and the bot's token, as `credentials.discord`."
            raise invalid(path, "vars.discord.userId", f"{problem} Set both.")
        projects[id] = Project(id, root, variables.settings_of(values), seats)
    return Business(
        file.id,
        path,
        file.human,
        _arbiters(file, path, definitions),
        variables.settings_of(resolve(layers).values),
        {role: seat(role) for role in instances},
        projects,
        credentials.references(file.notifications, path, "notifications"),
        credentials.references(file.credentials, path, "credentials"),
        tuple(retired),
    )


def _instance(role: str, raw: Any, path: Path, definitions: dict[str, Definition]) -> Instance:
    check_name(role, path, "roles")
    if role in (HUMAN, EVERYONE, BUS):
        raise invalid(path, f"roles.{role}", "the bus keeps this name for itself. Choose another.")
    instance = shaped(raw, Instance, path, f"roles.{role}")
    if instance.definition not in definitions:
        problem = (
            f"there is no roles/{instance.definition}.json. "
            f"Write it, or use one of {', '.join(definitions)}."
        )
        raise invalid(path, f"roles.{role}.definition", problem)
    return instance


def _arbiters(file: BusinessFile, path: Path, definitions: dict[str, Definition]) -> dict[str, str]:
    """One that has a definition and no instance yet is left out, so the human decides for it."""
    named = {"delivery": file.arbiters.delivery, "technical": file.arbiters.technical}
    for domain, role in named.items():
        if role is not None and role not in (*file.roles, *definitions):
            problem = f"{role!r} is not a role here. Use one of {', '.join(file.roles)}."
            raise invalid(path, f"arbiters.{domain}", problem)
    return {domain: role for domain, role in named.items() if role and role in file.roles}


def _project_root(id: str, raw: Any, path: Path) -> Path:
    check_name(id, path, "projects")
    root = Path(shaped(raw, ProjectEntry, path, f"projects.{id}").root).expanduser()
    if not os.path.isdir(root):
        problem = f"{root} is not a folder. Create it, or correct the path."
        raise invalid(path, f"projects.{id}.root", problem)
    return root.resolve()


def _project_layers(root: Path, roles: list[str]) -> tuple[Layer, dict[str, Layer]]:
    """What the project file, if there is one, sets for everybody and for each role."""
    path = project_file(root)
    file = shaped(read_json(path), ProjectFile, path) if present(path) else ProjectFile(1)
    by_role = dict.fromkeys(roles, Layer(variables.PROJECT, {}))
    for role, raw in file.roles.items():
        if role not in roles:
            problem = f"the business has no such role. Use one of {', '.join(roles)}."
            raise invalid(path, f"roles.{role}", problem)
        given = shaped(raw, ProjectRole, path, f"roles.{role}").vars
        by_role[role] = layer(variables.PROJECT, given, path, f"roles.{role}.vars")
    return layer(variables.PROJECT, file.vars, path, "vars"), by_role


def _seat(
    role: str, instance: Instance, definition: Definition, layers: list[Layer], path: Path
) -> Seat:
    """The last of `layers` is the role's own."""
    within, cross = definition.authority.within_role, definition.authority.cross_role
    ceiling = {"tools": definition.tools, "network": definition.network}
    values, provenance = resolve([Layer("role", ceiling | {"authority": within + cross}), *layers])
    classes: dict[str, ActionClass] = {
        action: "within-role" if action in within else "cross-role"
        for action in values["authority"]
    }
    held = credentials.references(instance.credentials, path, f"roles.{role}.credentials")
    beyond = [
        f"`{key}`: {item!r}"
        for key, allowed in (("tools", definition.tools), ("authority", within + cross))
        for item in layers[-1].values.get(key, ())
        if item not in allowed
    ]
    return Seat(
        role,
        definition,
        variables.settings_of(values),
        values,
        provenance,
        classes,
        instance.reporting,
        held,
        beyond,
    )


def _check_tracker(values: dict[str, Any], project: str, path: Path) -> None:
    for key in ("tracker.baseUrl", "tracker.projectId"):
        if values["tracker.kind"] == "vikunja" and key not in values:
            problem = f"a Vikunja tracker needs it, for the project {project}. Set it."
            raise invalid(path, f"vars.{key}", problem)


class Place(NamedTuple):
    business: BusinessFile
    project: str
    root: Path


def place_of(places: Places, folder: Path) -> Place | None:
    """The innermost project around it. None if there is none, or two businesses share it."""
    around = []
    for path in files_in(places.config / "businesses", ".json"):
        with suppress(InvalidConfiguration, RuntimeError):  # Whoever loads the file says why.
            business = shaped(read_json(path), BusinessFile, path)
            for id, entry in business.projects.items():
                root = Path(shaped(entry, ProjectEntry, path).root).expanduser().resolve()
                if folder.is_relative_to(root):
                    around.append(Place(business, id, root))
    around.sort(key=lambda place: len(place.root.parts), reverse=True)
    if not around or any(other.root == around[0].root for other in around[1:]):
        return None
    return around[0]
