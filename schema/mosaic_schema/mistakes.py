"""Explains a validation error: which field is wrong, and what would be right."""

import re
from typing import Any, NamedTuple

import msgspec
import msgspec.inspect as mi

_FIELD = re.compile(r"field `(.*?)`", re.DOTALL)
_SHOWN = 200
_SCALARS = {mi.StrType: "str", mi.IntType: "int", mi.FloatType: "float", mi.BoolType: "bool"}
_KINDS = {
    "str": "text", "int": "a whole number", "float": "a number", "bool": "true or false",
    "array": "a list", "object": "an object",
}  # fmt: skip
#: The decoder's own words are for a programmer.
_WORDINGS = {
    r"Expected `\w+` of length >= 1": "it is empty",
    r"Expected `str` of length >= (\d+)": "it has fewer than {} characters",
    r"Expected `str` of length <= (\d+)": "it has more than {} characters",
    r"Expected `\w+` of length >= (\d+)": "it has fewer than {} items",
    r"Expected `\w+` of length <= (\d+)": "it has more than {} items",
    r"Expected `str` matching regex (.*)": "it does not have the form {}",
    r"Expected `\w+` >= (\S+?)(?:\.0)?": "it is less than {}",
    r"Expected `\w+` <= (\S+?)(?:\.0)?": "it is more than {}",
    r"Expected `\w+` > (\S+?)(?:\.0)?": "it must be more than {}",
    r"Expected `\w+` < (\S+?)(?:\.0)?": "it must be less than {}",
    r"Expected `.*`, got `(\w+)`": "it cannot be {}",
    r"Invalid enum value (.*)": "it cannot be {}",
    r"Object missing required field .*": "it is missing",
    r"Object contains unknown field .*": "there is no such field",
}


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


def plainly(problem: str) -> str:
    """A mistake's `problem`, to follow the name of its field."""
    for pattern, words in _WORDINGS.items():
        if found := re.fullmatch(pattern, problem, re.DOTALL):
            return words.format(*(_KINDS.get(part, part) for part in found.groups()))
    return problem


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
        case _:
            return _KINDS[_SCALARS.get(type(kind), "object")]
