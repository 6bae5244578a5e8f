"""Turns untrusted bytes into a typed request, or into the refusal that names what is wrong."""

from typing import Any, TypeVar

import msgspec

from mosaic_schema import limits
from mosaic_schema.errors import InvalidParameter, ListTooLong, MalformedCall, TextTooLong
from mosaic_schema.mistakes import explain, plainly
from mosaic_schema.reports import Strict
from mosaic_schema.wire import Call, Request

R = TypeVar("R", bound=Request)

_BROKEN = (msgspec.DecodeError, UnicodeError, RecursionError)
_SHOWN = 300


def decode_call(frame: bytes) -> Call:
    try:
        return msgspec.json.decode(frame, type=Call)
    except _BROKEN as error:
        raise MalformedCall(
            f"The frame is not a call ({str(error)[:_SHOWN]}). "
            'Send {"method": ..., "parameters": {...}} as UTF-8 JSON, then a NUL byte.'
        ) from None


def decode_request(kind: type[R], parameters: bytes | msgspec.Raw) -> R:
    try:
        absent = len(parameters) == 4 and bytes(parameters) == b"null"
        request = msgspec.json.decode(b"{}" if absent else parameters, type=kind)
    except msgspec.ValidationError as error:
        field, problem, fix = explain(kind, error)
        message = f"`{field or 'parameters'}`: {plainly(problem)}. {fix}".strip()
        raise InvalidParameter(message, parameter=field) from None
    except _BROKEN as error:
        raise MalformedCall(
            f"The parameters are not UTF-8 JSON ({str(error)[:_SHOWN]}). Correct them and retry."
        ) from None
    if isinstance(request, Strict) and (null := _null_in(msgspec.json.decode(parameters))):
        raise InvalidParameter(
            f"`{null}` is null. Give it a value, or leave it out.", parameter=null
        )
    if len(parameters) > 2 * limits.LIST_ITEMS:  # Anything shorter is within every limit.
        _check_sizes(msgspec.to_builtins(request), "")
    return request


def _null_in(report: dict[str, Any]) -> str | None:
    """The name of its first field that is null."""
    parts = [
        ("", report),
        *((f"evidence[{n}].", each) for n, each in enumerate(report["evidence"])),
    ]
    return next((at + key for at, part in parts for key in part if part[key] is None), None)


def _check_sizes(value: object, name: str) -> None:
    if isinstance(value, str) and len(value.encode()) > limits.TEXT_BYTES:
        raise TextTooLong(
            f"`{name}` may have at most {limits.TEXT_BYTES:,} bytes. "
            "Put long content in a file and send its path."
        )
    if isinstance(value, list):
        if len(value) > limits.LIST_ITEMS:
            raise ListTooLong(
                f"`{name}` may have at most {limits.LIST_ITEMS:,} items. Use several calls."
            )
        for item in value:
            _check_sizes(item, name)
    if isinstance(value, dict):
        for key, item in value.items():
            _check_sizes(item, key)
