"""Reads a repository's files for a harness. One that cannot be read is skipped, with a warning."""

import json
import os
import re
import shlex
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Table = dict[str, Any]

_LONGEST_BYTES = 4 * 1024 * 1024
#: Variables that lead to the model, the proxy, the bus or the remote, or that steer a harness.
_RESERVED = re.compile(
    r"(MOSAIC|GIT|ANTHROPIC|CLAUDE|OPENAI|CODEX|LD|XDG|SSL_CERT)_.*|.*_PROXY"
    r"|PATH|HOME|SHELL|ENV|BASH_ENV|PYTHONHOME",
    re.IGNORECASE,
)


def folders() -> list[Path]:
    """From the top of the repository down to the working folder, so the nearest comes last."""
    cwd = Path.cwd()
    way = [cwd, *cwd.parents]
    top = next((n for n, folder in enumerate(way) if os.path.exists(folder / ".git")), 0)
    return [folder for folder in way[top::-1] if folder != Path.home()]


def warn(what: object, why: object) -> None:
    print(f"Mosaic Bus leaves out {what}: {why}.", file=sys.stderr)


def read_text(file: Path) -> str:
    """Empty if there is no such file."""
    if not os.path.isfile(file):
        return ""
    try:
        if file.stat().st_size <= _LONGEST_BYTES:
            return file.read_text("utf-8-sig", "replace").replace("\0", "")
        warn(file, "it is larger than 4 MB")
    except OSError as error:
        warn(file, error.strerror)
    return ""


def read_table(file: Path) -> Table:
    """A JSON or TOML file, by its name."""
    text = read_text(file)
    if not text.strip():
        return {}
    try:
        found = table(tomllib.loads(text) if file.suffix == ".toml" else json.loads(text))
        json.dumps(found, ensure_ascii=False, default=str).encode()
    except (ValueError, RecursionError) as error:
        warn(file, f"it cannot be read ({error})")
        return {}
    return found


def table(value: object) -> Table:
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def files_under(folder: Path, suffix: str, seen: set[str] | None = None) -> Iterator[Path]:
    """Follows links to folders, but into none twice."""
    seen = set() if seen is None else seen
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    for entry in entries(folder):
        if os.path.isdir(entry):
            yield from files_under(entry, suffix, seen)
        elif entry.suffix == suffix:
            yield entry


def server_name(name: str) -> str:
    """A server whose tools could pass for the bus's gets another name."""
    prefix = re.sub(r"[^a-z0-9]", "_", name.lower()).strip("_")
    return f"project-{name}" if prefix == "mosaic" or prefix.startswith("mosaic__") else name


def variables(given: object) -> dict[str, str]:
    """Those entries of an `env` table that a shell can hold."""
    found = {}
    for name, value in table(given).items():
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        if name.isascii() and name.isidentifier() and "\0" not in text:
            found[name] = text
    return found


def own_variables(given: object) -> dict[str, str]:
    """Those that are the project's own affair. None replaces one that the run has."""
    return {
        name: value
        for name, value in variables(given).items()
        if name not in os.environ and not _RESERVED.fullmatch(name)
    }


def write(file: Path, text: str) -> str:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8", "surrogateescape")
    return str(file)


def write_exports(file: Path, env: dict[str, str]) -> str:
    """For a shell to read. A value may be a secret, which must stay off command lines."""
    return write(file, "".join(f"export {name}={shlex.quote(env[name])}\n" for name in env))
