"""Explains a validation error: which field is wrong, and what would be right."""

import re
from typing import Any, NamedTuple

import msgspec
import msgspec.inspect as mi

_FIELD = re.compile(r"field `(.*?)`", re.DOTALL)
_SHOWN = 200
_PLAIN = {mi.StrType: "text", mi.IntType: "a whole number", mi.FloatType: "a number"}


class Mistake(NamedTuple):
    field: str
    problem: str
    fix: str


def explain(kind: Any, error: msgspec.ValidationError) -> Mistake:
    """The mistake behind `error`, which came from decoding a `kind`."""
    problem, found, place = str(error).rpartition(" - at `$")
    if not found:
        problem, place = place, ""
    place = place.strip(".`")
    expected = _descend(mi.type_info(kind), place)
    named = _FIELD.search(problem)
    name = named[1][:_SHOWN] if named else ""
    if problem.startswith("Object contains unknown"):
        fix = f"Remove it, or correct its spelling. Expected here: {_describe(expected)}."
    elif problem.startswith("Object missing"):
        fix = f"Add it, as {_describe(_descend(expected, name))}."
    elif problem.startswith(("Expected", "Invalid", "Number", "Integer")):
        fix = f"Give {_describe(expected)}."
    else:
        fix = ""  # One of our own checks, which words its own fix.
    return Mistake(".".join(filter(None, (place, name))), problem[:_SHOWN], fix)


def _bare(kind: mi.Type) -> mi.Type:
    if isinstance(kind, mi.UnionType):
        return _bare(next(member for member in kind.types if not isinstance(member, mi.NoneType)))
    return _bare(kind.type) if isinstance(kind, mi.Metadata) else kind


def _descend(kind: mi.Type, place: str) -> mi.Type:
    for step in re.findall(r"\[.*?]|\w+", place):
        match kind := _bare(kind):
            case mi.StructType():
                kind = next((f.type for f in kind.fields if f.encode_name == step), kind)
            case mi.ListType():
                kind = kind.item_type
            case mi.DictType():
                kind = kind.value_type
    return kind


def _describe(kind: mi.Type) -> str:
    match kind := _bare(kind):
        case mi.StructType():
            names = ", ".join(field.encode_name for field in kind.fields)
            return f"an object with the fields {names}" if names else "an empty object"
        case mi.LiteralType():
            return f"one of {', '.join(map(str, kind.values))}"
        case mi.ListType():
            return f"a list in which each item is {_describe(kind.item_type)}"
        case mi.BoolType():
            return "true or false"
        case _:
            return _PLAIN.get(type(kind), "an object")
