"""Reads one configuration file, and words whatever is wrong with it.

It also has the forms that a text may be held to, each with its description for people.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from mosaic_schema.errors import InvalidConfiguration
from mosaic_schema.mistakes import explain, plainly

T = TypeVar("T")

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,62}")
_FORMS: dict[str, str] = {}


def _form(description: str, pattern: str) -> Meta:
    """A validation error quotes only the pattern, so `shaped` looks its description up."""
    _FORMS[pattern] = description
    return Meta(pattern=pattern, description=description)


_URL = _form(
    "an address such as https://host:3456, with no password or query",
    r"^https?://[^\s@/?#]+(/[^\s?#]*)?\Z",
)
_ORIGIN = _form(
    "an address such as https://desk.example.org, with a name and no path",
    r"^(https://[A-Za-z0-9.-]*[A-Za-z][A-Za-z0-9-]*|http://localhost)(:[0-9]{1,5})?/?\Z",
)
_DURATION = _form(
    "a duration such as 90s, 15m, 8h or 2d, or a number of seconds",
    r"^ *[1-9][0-9]{0,4} ?[smhd] *\Z",
)
Word = Annotated[str, _form("one word, without spaces", r"^[^\x00-\x20]+\Z")]
Argument = Annotated[str, _form("text without a NUL character", r"^[^\x00]*\Z")]
Command = Annotated[list[Argument], Meta(min_length=1)]
Location = Annotated[str, _form("a path that starts with / or ~/", r"^(/|~/)[^\x00]*\Z")]
Prefix = Annotated[str, _form("the first words of a command", r"^\s*[\w./~]")]
Origin = Annotated[str, _ORIGIN]
Url = Annotated[str, _URL]
EnvName = Annotated[
    str, _form("an environment variable's name alone", r"^[A-Za-z_][A-Za-z0-9_]*\Z")
]
Snowflake = Annotated[str, _form("an id of digits, and not a user's name", r"^[0-9]{5,25}\Z")]
TimeOfDay = Annotated[str, _form("a time such as 07:00", r"^ *([01]?[0-9]|2[0-3]):[0-5][0-9] *\Z")]
Count = Annotated[int, Meta(ge=0, le=10**9)]
Duration = Annotated[str, _DURATION] | Annotated[float, Meta(gt=0, le=10**9)]


def invalid(path: Path, field: str, problem: str, reason: str = "invalid") -> InvalidConfiguration:
    """The refusal for one field of one file. `problem` ends with the fix."""
    where = f"{path}: `{field}`" if field else str(path)
    return InvalidConfiguration(f"{where}: {problem}", file=str(path), reason=reason)


def present(path: Path) -> bool:
    """False only if an optional file is surely not there. Skipping one would lift its limits."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return True


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        problem = "the file is missing. Restore it, or begin with `busctl setup` or `busctl init`."
        raise invalid(path, "", problem, "missing") from None
    except OSError as error:
        problem = f"{error.strerror}. Make it a file that you can read."
        raise invalid(path, "", problem, "unreadable") from None
    except UnicodeError:
        raise invalid(path, "", "this is not UTF-8. Save it as UTF-8.", "syntax") from None


def read_json(path: Path) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if key := repeated(key for key, _ in pairs):
            raise invalid(path, key, "it is set twice in one object. Keep one.", "syntax")
        return dict(pairs)

    text = read_text(path)
    if not text.strip():
        raise invalid(path, "", "the file is empty. Restore it, or remove it.", "syntax")
    try:
        value = json.loads(text, object_pairs_hook=once_each)
        msgspec.json.encode(value)  # JSON's escapes can spell half a character.
    except (ValueError, RecursionError) as error:
        problem = f"{error}. Correct it: JSON has no comments, single quotes or trailing commas."
        raise invalid(path, "", problem, "syntax") from None
    if isinstance(value, dict):
        value.pop("$schema", None)  # It is for editors.
    return value


def shaped(value: Any, kind: type[T], path: Path, field: str = "") -> T:
    """`value` as a `kind`. `field` says where in the file it came from."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        inner, problem, fix = explain(kind, error)
        form = next((words for pattern, words in _FORMS.items() if repr(pattern) in problem), None)
        if form:
            problem, fix = "this text has the wrong form", f"Give {form}."
        where = ".".join(filter(None, (field, inner))).replace(".[", "[")
        raise invalid(path, where, f"{plainly(problem)}. {fix}".strip()) from None


def check_name(name: str, path: Path, field: str) -> None:
    """Names become folder names, so they are held to a safe alphabet."""
    if not _NAME.fullmatch(name):
        problem = f"{name!r} is not a name. Use up to 63 lower-case letters, digits and `.-_`."
        raise invalid(path, field, problem)


def repeated(items: Iterable[str]) -> str | None:
    seen = set()
    for item in items:
        if item in seen:
            return item
        seen.add(item)
    return None


def files_in(folder: Path, suffix: str) -> list[Path]:
    """The files of one kind in `folder`, without the hidden ones that editors leave."""
    return sorted(folder.glob(f"[!.]*{suffix}"))
