"""What is kept of a project's last rehearsal, for `doctor`, for `setup` and for landings."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from mosaic_broker.config.model import Seat
from mosaic_broker.host import files

#: The variables on which its outcome depends, by how their names start.
_DECISIVE = ("workspace.setup", "suites", "landing.branch", "network", "sandbox.", "limits.tmp")


class Problem(Struct, frozen=True):
    cause: str
    fix: str


class Rehearsal(Struct, kw_only=True):
    at: float
    role: str
    settings: dict[str, Any]
    branch: str | None = None
    commit: str | None = None
    seconds: float = 0
    #: Whether the bus signs the commits that it makes.
    signs: bool = False
    #: With any of these, no change can land.
    problems: list[Problem] = []
    warnings: list[Problem] = []
    #: The hosts that the branch was refused, and passed without. No landing waits for one.
    unneeded: list[str] = []
    #: Each entry that `network.allow` has had. One that is gone, a person has removed.
    once_allowed: list[str] = []

    def changed_in(self, seat: Seat) -> list[str]:
        now = decisive_settings(seat)
        return [key for key in now | self.settings if now.get(key) != self.settings.get(key)]


def decisive_settings(seat: Seat) -> dict[str, Any]:
    return {key: value for key, value in seat.variables.items() if key.startswith(_DECISIVE)}


def last(data_root: Path, business: str, project: str) -> Rehearsal | None:
    return files.read_json(_folder(data_root, business) / f"{project}.json", Rehearsal)


def once_allowed(data_root: Path, business: str) -> list[str]:
    saved = sorted(_folder(data_root, business).glob("*.json"))
    found = (files.read_json(file, Rehearsal) for file in saved)
    return [host for each in found if each for host in each.once_allowed]


def save(data_root: Path, business: str, project: str, rehearsal: Rehearsal) -> None:
    files.replace(_folder(data_root, business) / f"{project}.json", files.as_json(rehearsal))


def forget(data_root: Path, business: str) -> None:
    """For a new business, which may have the name of one that is gone."""
    for file in _folder(data_root, business).glob("*.json"):
        file.unlink()


def _folder(data_root: Path, business: str) -> Path:
    return data_root / "rehearsals" / business
