"""What both command lines share: text from stdin, JSON on stdout, and how a failure is told."""

import io
import json
import os
import sys
from collections.abc import Callable
from itertools import takewhile

from mosaic_schema.errors import MalformedCall, Refusal
from mosaic_schema.inert import inert, inert_json


def text_or_stdin(text: str) -> str:
    """`text`, or for `-` the whole of stdin."""
    return text_of(sys.stdin.buffer.read(), "Standard input") if text == "-" else text


def text_of(data: bytes, source: str) -> str:
    """UTF-8, or the UTF-16 that Windows marks as such."""
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError as error:
        raise MalformedCall(f"{source} is not UTF-8 ({error}). Convert it first.") from None


def as_line(value: object) -> bytes:
    document = json.dumps(value, default=_builtins, ensure_ascii=False, separators=(",", ":"))
    return inert_json(document).encode() + b"\n"


def print_json(value: object) -> None:
    sys.stdout.buffer.write(as_line(value))
    sys.stdout.buffer.flush()


def _builtins(value: object) -> object:
    import msgspec  # Whoever made the value has loaded it.

    return msgspec.to_builtins(value)


def guarded(program: str, arguments: list[str], command: Callable[[], int]) -> int:
    """Runs the command, and turns whatever stops it into a message and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may lack a character of a mail's.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = command()
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python complains as it exits.
        return 141
    except Refusal as error:
        refusal, name = error, error.name
    except OSError as error:
        refusal, name = Refusal(f"{error}. Put that right, then retry."), "SystemError"
    except Exception as error:
        refusal, name = Refusal(f"A defect, please report it: {error!r}"), "InternalError"
    if "--json" in takewhile(lambda word: word != "--", arguments):
        print_json({"error": name, "message": refusal.message, **refusal.details})
    else:
        print(f"{program}: {name}: {inert(refusal.message)}", file=sys.stderr)
    return refusal.exit_status
