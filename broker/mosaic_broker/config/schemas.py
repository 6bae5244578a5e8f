"""JSON Schemas of the four kinds of file, for editors. They derive from what loads the files."""

from typing import Any

import msgspec

from mosaic_broker.config import businesses, roles, variables
from mosaic_schema.actions import ACTIONS, GATED_ONLY
from mosaic_schema.runs import Reference

Schema = dict[str, Any]

KINDS = ("system", "role", "business", "project")


def schema_of(kind: str) -> Schema:
    whole = {"system": _system, "role": _role, "business": _business, "project": _project}[kind]()
    for form in whole.get("anyOf", [whole]):
        form["properties"]["$schema"] = {"type": "string"}
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return head | whole | {"title": f"A {kind} file of Mosaic Bus"}


def _system() -> Schema:
    whole = _variables(variables.SYSTEM)
    keys = whole["properties"]
    prefix = "execution."
    nested = {key.removeprefix(prefix): keys[key] for key in keys if key.startswith(prefix)}
    keys |= {"configVersion": {"const": 1}, "execution": whole | {"properties": nested}}
    return whole


def _role() -> Schema:
    actions = {"type": "array", "items": {"enum": [a for a in ACTIONS if a not in GATED_ONLY]}}
    authority = _of(roles.Authority, withinRole=actions, crossRole=actions)
    second = _of(roles.VersionTwo, roleVersion={"const": 2}, authority=authority)
    return {"anyOf": [second, _of(roles.VersionOne, roleVersion={"const": 1})]}


def _business() -> Schema:
    secrets = _each(_of(Reference) | {"minProperties": 1, "maxProperties": 1})
    instance = _of(businesses.Instance, vars=_variables(variables.AGENT), credentials=secrets)
    return _of(
        businesses.BusinessFile,
        projects=_each(_of(businesses.ProjectEntry, vars=_variables(variables.PROJECT))),
        roles=_each(instance),
        vars=_variables(variables.BUSINESS),
        credentials=secrets,
        notifications=secrets,
    )


def _project() -> Schema:
    allowed = _variables(variables.PROJECT)
    return _of(
        businesses.ProjectFile, vars=allowed, roles=_each(_of(businesses.ProjectRole, vars=allowed))
    )


def _variables(layer: str) -> Schema:
    properties = {
        key: _of(variable.type) | {"description": variable.meaning}
        for key, variable in variables.REGISTRY.items()
        if layer in variable.layers
    }
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _each(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def _of(kind: Any, **properties: Schema) -> Schema:
    """With no references, and with these `properties` in place of the type's own."""
    whole = msgspec.json.schema(kind)
    known = whole.pop("$defs", {})

    def spelled_out(part: Any) -> Any:
        match part:
            case {"$ref": str(name)}:
                return spelled_out(known[name.rpartition("/")[2]])
            case {"pattern": str(pattern)} if pattern.endswith(r"\Z"):  # Python's own sign.
                return part | {"pattern": pattern.removesuffix(r"\Z") + "$"}
            case dict():
                return {key: spelled_out(value) for key, value in part.items()}
            case list():
                return list(map(spelled_out, part))
        return part

    found: Schema = spelled_out(whole)
    found.get("properties", {}).update(properties)
    return found
