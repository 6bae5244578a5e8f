"""Writes a first configuration. It never overwrites a file."""

import json
import re
from pathlib import Path
from typing import Any

from mosaic_broker.config.files import check_name, invalid
from mosaic_broker.host.places import Places, private_folder

_SHIPPED = Path(__file__).parent / "shipped"

GRANTS: dict[str, dict[str, Any]] = {
    "pm": {"proposePolicyAs": "S3"},
    "cto": {"proposePolicyAs": "S4"},
    "coder": {"proposePolicyAs": "S1", "reportOperationalSignal": True},
    "reviewer": {"reportIndependentAudit": True},
}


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
    files = {
        "config.json": as_text({"configVersion": 1, "environment": "development"}),
        **{str(p.relative_to(_SHIPPED)): p.read_text() for p in sorted(_SHIPPED.glob("*/*"))},
        f"businesses/{business}.json": as_text(team),
    }
    outcome: dict[str, Any] = {"written": [], "kept": []}
    for name, text in files.items():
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
