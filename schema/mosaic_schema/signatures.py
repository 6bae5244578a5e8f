"""A method's Python signature and docstring, from its request's fields."""

import inspect
import textwrap
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from msgspec import Meta, structs


def signature(request: type, reply: type) -> inspect.Signature:
    plain = get_type_hints(request)
    parameters = [
        inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY),
        *(
            p.replace(annotation=plain[name])
            for name, p in inspect.signature(request).parameters.items()
        ),
    ]
    return inspect.Signature(parameters, return_annotation=reply)


def docstring(summary: str, request: Any) -> str:
    notes = [
        f"    {field.name}: {note}"
        for field in structs.fields(request)
        if (note := _note(field.type))
    ]
    return "\n".join([textwrap.fill(summary, 88), *(["", "Args:", *notes] if notes else [])])


def _note(kind: object) -> str | None:
    if isinstance(kind, Meta):
        return kind.description
    inner = get_args(kind)
    if get_origin(kind) is Annotated:  # The last description is the field's own.
        inner = inner[::-1]
    return next(filter(None, map(_note, inner)), None)
