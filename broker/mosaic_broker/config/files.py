"""Reads one configuration file, and words whatever is wrong with it."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from mosaic_broker.config import forms
from mosaic_schema.errors import InvalidConfiguration
from mosaic_schema.mistakes import explain

T = TypeVar("T")

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,62}")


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

    if not (text := read_text(path)).strip():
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
        if form := forms.wanted(problem):
            problem, fix = "this text has the wrong form", f"Give {form}."
        where = ".".join(filter(None, (field, inner))).replace(".[", "[")
        raise invalid(path, where, f"{problem}. {fix}".strip()) from None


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
