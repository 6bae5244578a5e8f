"""The configuration in force, with every layer resolved.

A `Config` has businesses. A `Business` is one team, and has projects. A `Seat` is one of its roles,
with the settings and the authority that hold for it in one `Project`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from mosaic_broker.config.roles import Definition
from mosaic_broker.config.variables import Settings, settings_of
from mosaic_broker.host.places import has_repository
from mosaic_schema.actions import ActionClass
from mosaic_schema.errors import UnknownName
from mosaic_schema.reports import Grant
from mosaic_schema.runs import Reference
from mosaic_schema.wire import HUMAN

T = TypeVar("T")


class Seat(Struct, frozen=True):
    """One role instance, as it is in one project or in the business as a whole."""

    role: str
    definition: Definition
    settings: Settings
    #: The same by their keys, for showing them and for the wire.
    variables: dict[str, Any]
    provenance: dict[str, str]
    classes: dict[str, ActionClass]
    grant: Grant
    credentials: dict[str, Reference]
    #: The tools and actions that the role's own variables list to no effect.
    beyond_role: list[str]

    def class_of(self, action: str) -> ActionClass:
        return self.classes.get(action, "gated")

    def actions(self, of_class: ActionClass) -> list[str]:
        return [action for action, found in self.classes.items() if found == of_class]


class Project(Struct, frozen=True):
    id: str
    root: Path
    settings: Settings
    seats: dict[str, Seat]

    def seat(self, role: str) -> Seat:
        return _pick(self.seats, role, "role")

    @property
    def is_repository(self) -> bool:
        """If not, nothing lands. A repository of dotfiles around it does not count."""
        around = (folder for folder in self.root.parents if folder != Path.home().resolve())
        return any(map(has_repository, (self.root, *around)))

    @property
    def task_prefix(self) -> str:
        """How the reference of each of its tasks starts."""
        is_local = self.settings.tracker_kind == "local"
        return f"local:{self.id}/" if is_local else f"vikunja:{self.settings.tracker_project_id}/"

    def vikunja(self) -> tuple[str, int]:
        """Its address and the project's number there, which loading has found to be set."""
        return self.settings.tracker_base_url or "", self.settings.tracker_project_id or 0

    def tracker_users(self) -> dict[str, str]:
        seats = self.seats.items()
        return {role: seat.settings.tracker_user or f"bot-{role}" for role, seat in seats}


class Business(Struct, frozen=True):
    id: str
    path: Path
    human: str
    arbiters: dict[str, str]
    #: What holds in all its projects. No project's file has a say in these.
    settings: Settings
    seats: dict[str, Seat]
    projects: dict[str, Project]
    notifications: dict[str, Reference]
    #: The human's own, for what the daemon does in the tracker at the operator's word.
    credentials: dict[str, Reference]
    #: A sentence for each retired variable in its files.
    retired: tuple[str, ...] = ()

    @property
    def roles(self) -> list[str]:
        return list(self.seats)

    def seat(self, role: str) -> Seat:
        self._require_configured()
        return _pick(self.seats, role, "role")

    def project(self, id: str | None) -> Project:
        self._require_configured()
        return _pick(self.projects, id, "project")

    def _require_configured(self) -> None:
        if not self.projects:
            raise UnknownName(f"The business {self.id} is no longer configured. Restore its file.")

    def project_of(self, ref: str | None) -> Project | None:
        """The one that a task's reference names, as local:shop/3 or shop/3 does."""
        given = (ref or "").strip().rpartition("/")[0] + "/"
        for project in self.projects.values():
            if given in (project.task_prefix, project.task_prefix.partition(":")[2]):
                return project
        return None

    @property
    def lead(self) -> str:
        """Who looks after tasks: the delivery arbiter, else the human."""
        return self.arbiters.get("delivery", HUMAN)

    @property
    def default_project(self) -> Project:
        """Where a role starts, if nothing names a project."""
        return self.project(next(iter(self.projects), None))


class Config(Struct, frozen=True):
    folder: Path
    data_root: Path
    contracts: str
    businesses: dict[str, Business]
    #: Businesses that have left the files, and still had a live run or an open decision then.
    removed: tuple[str, ...] = ()

    def business(self, id: str | None) -> Business:
        if id and id in self.removed:
            return self.even_if_removed(id)
        return _pick(self.businesses, id, "business")

    def even_if_removed(self, id: str) -> Business:
        """For a business that the record names. One that has left the files has no roles."""
        return self.businesses.get(id) or Business(
            id, self.folder, HUMAN, {}, settings_of({}), {}, {}, {}, {}
        )

    def scope(self, id: str | None) -> list[Business]:
        """The business that is named, or all of them."""
        return [self.business(name) for name in ([id] if id else [*self.businesses, *self.removed])]

    def worked_in(self) -> list[Path]:
        """The folders in which agents work, and in which no secret may therefore lie."""
        projects = (p for business in self.businesses.values() for p in business.projects.values())
        return [self.data_root, *(project.root for project in projects)]

    def passed_variables(self) -> set[str]:
        """The names in every `sandbox.env`."""
        seats = (seat for business in self.businesses.values() for seat in business.seats.values())
        return {name for seat in seats for name in seat.settings.sandbox_env}

    def private_variables(self) -> set[str]:
        """Those whose values may be secrets."""
        return self.passed_variables() | {each.env for each in self.references() if each.env}

    def references(self) -> list[Reference]:
        """Where every secret is."""
        found: list[Reference] = []
        for business in self.businesses.values():
            found += [*business.notifications.values(), *business.credentials.values()]
            for seat in business.seats.values():
                found += seat.credentials.values()
        return found


def _pick(known: Mapping[str, T], name: str | None, what: str) -> T:
    if name is None and len(known) == 1:
        return next(iter(known.values()))
    if name is None:
        raise UnknownName(f"Name the {what} with --{what}: one of {', '.join(known)}.")
    if name not in known:
        raise UnknownName(f"There is no {what} {name!r}. Use one of {', '.join(known)}.")
    return known[name]
