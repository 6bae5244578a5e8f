"""Checks the variables that one file sets, and merges the layers."""

import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import to_builtins

from mosaic_broker.config.files import invalid, shaped
from mosaic_broker.config.roles import check_actions
from mosaic_broker.config.variables import (
    PROJECT,
    QUESTION,
    REGISTRY,
    RETIRED,
    lowest,
    override,
    union,
    union_by_key,
)
from mosaic_broker.host import destinations
from mosaic_schema.actions import ACTIONS


class Layer(NamedTuple):
    name: str
    values: dict[str, Any]
    #: A sentence for each retired variable that the file still has.
    retired: tuple[str, ...] = ()


class Resolved(NamedTuple):
    values: dict[str, Any]
    provenance: dict[str, str]


def layer(name: str, raw: dict[str, Any], path: Path, place: str = "") -> Layer:
    """Checks the variables that one file sets. `place` is where they stand in it."""
    values = {}
    retired = []
    for key, value in raw.items():
        where = f"{place}.{key}".lstrip(".")
        if key in RETIRED:
            retired.append(f"{path}: `{where}` is retired, since {RETIRED[key]}. It can go.")
            continue
        if key not in REGISTRY:
            allowed = [known for known, variable in REGISTRY.items() if name in variable.layers]
            near = difflib.get_close_matches(key, allowed) or allowed
            problem = f"there is no such variable. Remove it, or use one of {', '.join(near)}."
            raise invalid(path, where, problem, "unknown-key")
        variable = REGISTRY[key]
        if name not in variable.layers:
            layers = " or ".join(variable.layers)
            problem = f"the {name} layer may not set this. Move it to the {layers} layer."
            raise invalid(path, where, problem, "wrong-layer")
        values[key] = _checked(key, shaped(value, variable.type, path, where), path, where)
    return Layer(name, values, tuple(retired))


def _checked(key: str, value: Any, path: Path, where: str) -> Any:
    """What a variable's type cannot say."""
    match key:
        case "model.prices":
            return to_builtins(value)
        case "network.allow":
            return [_host(text, path, where) for text in value]
        case "authority":
            check_actions(value, path, where)
        case "gating.commands" | "decisions.requireSignature":
            _require_known(value, ACTIONS, path, where)
        case "discord.answerable":
            _require_known(value, (QUESTION, *ACTIONS), path, where)
    return value


def _require_known(names: Iterable[str], known: tuple[str, ...], path: Path, where: str) -> None:
    if unknown := set(names).difference(known):
        problem = f"{min(unknown)!r} is not an action. Use one of {', '.join(known)}."
        raise invalid(path, where, problem)


def _host(text: str, path: Path, where: str) -> str:
    try:
        return str(destinations.entry(text))
    except ValueError as error:
        named = repr(text) if "@" not in text else "an entry with a user's name"
        way = "Write one host in each entry, as example.org, *.example.org or 10.0.0.5:8080."
        raise invalid(path, where, f"{named} cannot be used: {error}. {way}") from None


def resolve(layers: Iterable[Layer]) -> Resolved:
    """Merges layers, least specific first, and notes which of them decided each value."""
    values = {key: v.default for key, v in REGISTRY.items() if v.default is not None}
    provenance = dict.fromkeys(values, "default")
    for name, given, _ in layers:
        for key, new in given.items():
            merge = REGISTRY[key].merge
            # The operator may raise a default limit. A project's file, which agents edit, may not.
            may_raise = merge is lowest and provenance[key] == "default" and name != PROJECT
            if key not in values or may_raise:
                merge = override
            merged = merge(values.get(key), new)
            if merge is override or merged != values[key]:
                adds = merge in (union, union_by_key)
                provenance[key] = f"{provenance[key]}+{name}" if adds else name
            values[key] = merged
    return Resolved(values, provenance)
