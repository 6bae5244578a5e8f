"""Writes configuration files.

A `Draft` collects changes, which can be shown first and are then made whole or not at all.
`scaffold` writes a first configuration, and never overwrites a file.
"""

import difflib
import json
import re
from pathlib import Path
from typing import Any

from mosaic_broker.config import loading
from mosaic_broker.config.files import check_name, invalid, read_json, read_text
from mosaic_broker.host import files
from mosaic_broker.host.places import Places, private_folder

SHIPPED = Path(__file__).parent / "shipped"

GRANTS: dict[str, dict[str, Any]] = {
    "pm": {"proposePolicyAs": "S3"},
    "cto": {"proposePolicyAs": "S4"},
    "coder": {"proposePolicyAs": "S1", "reportOperationalSignal": True},
    "reviewer": {"reportIndependentAudit": True},
}


class Draft:
    def __init__(self) -> None:
        self._before: dict[Path, str] = {}
        self._files: dict[Path, dict[str, Any]] = {}

    def open(self, path: Path, new: dict[str, Any] | None = None) -> dict[str, Any]:
        """The file's content, to be changed in place. `new` stands for a file that is not there."""
        if path not in self._files:
            if new is None or path.exists():
                read_json(path)  # For its refusals only, since it drops `$schema`.
                self._files[path] = json.loads(read_text(path))
                self._before[path] = as_text(self._files[path])
            else:
                self._files[path], self._before[path] = new or {}, ""
        return self._files[path]

    @property
    def changed(self) -> list[Path]:
        return [path for path, found in self._files.items() if as_text(found) != self._before[path]]

    def diff(self) -> str:
        lines: list[str] = []
        for path in self.changed:
            old = self._before[path].splitlines(keepends=True)
            new = as_text(self._files[path]).splitlines(keepends=True)
            lines += difflib.unified_diff(old, new, str(path), str(path), n=1)
        return "".join(lines)

    def apply(self, places: Places) -> None:
        """If the result does not load, every file is put back as it was."""
        saved = {path: path.read_bytes() if path.exists() else None for path in self.changed}
        try:
            for path in saved:
                replace(path, as_text(self._files[path]).encode())
            loading.load(places)
        except BaseException:
            for path, content in saved.items():
                if content is None:
                    path.unlink(missing_ok=True)
                else:
                    replace(path, content)
            raise


def replace(path: Path, content: bytes) -> None:
    """A link, as to a repository of dotfiles, stays a link. A new file gets mode 0600."""
    path = path.resolve()
    files.replace(path, content, mode=path.stat().st_mode & 0o777 if path.exists() else 0o600)


def name_for(root: Path) -> str:
    return re.sub(r"[^a-z0-9]+", "-", root.name.lower())[:63].strip("-") or "project"


def scaffold(places: Places, business: str, project: str, root: Path, human: str) -> dict[str, Any]:
    """Returns the paths that were `written`, and those that were `kept` as they stood."""
    check_name(business, places.config / "businesses", "--business")
    if not root.is_dir():
        raise invalid(root, "--project", "this is not a folder. Create it, or name another.")
    team = {
        "businessVersion": 1,
        "id": business,
        "human": human,
        "arbiters": {"delivery": "pm", "technical": "cto"},
        "projects": {project: {"root": str(root)}},
        "vars": {},
        "roles": {
            role: {"definition": role, "vars": {}, "reporting": grant}
            for role, grant in GRANTS.items()
        },
    }
    texts = {
        "config.json": as_text({"configVersion": 1, "environment": "development"}),
        **{str(p.relative_to(SHIPPED)): p.read_text() for p in sorted(SHIPPED.glob("*/*"))},
        f"businesses/{business}.json": as_text(team),
    }
    outcome: dict[str, Any] = {"written": [], "kept": []}
    for name, text in texts.items():
        path = places.config / name
        private_folder(path.parent)
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            outcome["kept"].append(str(path))
        else:
            outcome["written"].append(str(path))
    return outcome


def as_text(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"
