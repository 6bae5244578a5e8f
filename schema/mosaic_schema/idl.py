"""Writes an interface's declaration in Varlink's interface language."""

import textwrap

import msgspec.inspect as mi

from mosaic_schema import errors
from mosaic_schema.methods import Interface
from mosaic_schema.service import Service

_SCALARS = {mi.StrType: "string", mi.IntType: "int", mi.FloatType: "float", mi.BoolType: "bool"}


def describe(interface: type[Interface]) -> str:
    types: dict[str, str] = {}
    methods = [
        _comment(f"{method.doc} Caller: {method.who}. Effect: {method.effect}.")
        + f"method {method.name}{_fields(method.request, types)} -> {_fields(method.reply, types)}"
        for method in interface.methods()
    ]
    refusals = [
        _comment(kind.__doc__)
        + f"error {kind.__name__} ({', '.join(('message: string', *kind.fields))})"
        for kind in errors.declared()
        if issubclass(kind, errors.StandardRefusal) == (interface is Service)
        and not issubclass(kind, errors.LocalRefusal)
    ]
    head = _comment(interface.__doc__) + f"interface {interface.interface}"
    return "\n\n".join([head, *types.values(), *methods, *refusals]) + "\n"


def _comment(text: str | None, indent: str = "") -> str:
    lines = textwrap.wrap(" ".join((text or "").split()), 96)
    return "".join(f"{indent}# {line}\n" for line in lines)


def _fields(struct: type, types: dict[str, str]) -> str:
    info = mi.type_info(struct)
    assert isinstance(info, mi.StructType)
    lines = []
    for field in info.fields:
        notes: list[str] = []
        name = _name(field.type, types, notes)
        optional = "" if field.required or name.startswith("?") else "?"
        lines.append(f"{_comment(' '.join(notes), '  ')}  {field.encode_name}: {optional}{name}")
    return "(\n" + ",\n".join(lines) + "\n)" if lines else "()"


def _name(kind: mi.Type, types: dict[str, str], notes: list[str]) -> str:
    """The Varlink type for `kind`. Adds the structs it needs to `types`, and remarks to `notes`."""
    match kind:
        case mi.Metadata():
            notes.append((kind.extra_json_schema or {}).get("description", ""))
            return _name(kind.type, types, notes)
        case mi.UnionType(types=(mi.IntType(), mi.FloatType())):
            return "float"
        case mi.UnionType():
            (inner,) = (member for member in kind.types if not isinstance(member, mi.NoneType))
            return "?" + _name(inner, types, notes)
        case mi.ListType():
            return "[]" + _name(kind.item_type, types, notes)
        case mi.DictType() if not isinstance(kind.value_type, mi.AnyType):
            return "[string]" + _name(kind.value_type, types, notes)
        case mi.DictType() | mi.AnyType() | mi.RawType():
            return "object"
        case mi.LiteralType():  # Varlink's enums allow no hyphen or dot.
            notes.append(f"One of: {', '.join(map(str, kind.values))}.")
            return "string"
        case mi.StructType():
            name = kind.cls.__name__
            if name not in types:
                body = _fields(kind.cls, types)
                types[name] = f"{_comment(kind.cls.__doc__)}type {name} {body}"
            return name
        case _:
            return _SCALARS[type(kind)]
