"""Decodes a reply, also one with fields or values that a newer daemon has added."""

from typing import Any, TypeVar

import msgspec

R = TypeVar("R")


def decode_reply(kind: type[R], parameters: bytes | msgspec.Raw) -> R:
    try:
        return msgspec.json.decode(parameters, type=kind)
    except msgspec.ValidationError:
        from msgspec import inspect

        reply: R = _built(inspect.type_info(kind), msgspec.json.decode(parameters))
        return reply


def _built(kind: Any, value: Any) -> Any:
    """The structs that `kind` names, without the fields that they lack, and with any value."""
    from msgspec import inspect

    match kind, value:
        case inspect.Metadata(), _:
            return _built(kind.type, value)
        case inspect.UnionType(), dict() | list():
            return _built(kind.types[0], value)
        case inspect.StructType(), dict():
            known = (field for field in kind.fields if field.encode_name in value)
            return kind.cls(**{f.name: _built(f.type, value[f.encode_name]) for f in known})
        case inspect.ListType(), list():
            return [_built(kind.item_type, item) for item in value]
        case inspect.DictType(), dict():
            return {key: _built(kind.value_type, item) for key, item in value.items()}
    return value
