"""A project's remote as the bus reaches it: its mirror, and whose access is used."""

from dataclasses import dataclass
from pathlib import Path

import trio

from mosaic_broker.config.model import Business, Config, Project, Seat
from mosaic_broker.config.variables import seconds
from mosaic_broker.host.access import Access
from mosaic_broker.host.checkouts import Checkout
from mosaic_broker.host.remotes import Listing
from mosaic_broker.host.team_remote import TeamRemote, team_remote_path
from mosaic_broker.mirrors.mirror import Mirror
from mosaic_broker.mirrors.tokens import access_to
from mosaic_broker.rules.pushes import Update
from mosaic_schema.errors import RemoteUnavailable


@dataclass(frozen=True)
class Origin:
    config: Config
    business: Business
    project: Project
    checkout: Checkout
    mirror: Mirror
    #: Stands in where the project has no remote.
    team: TeamRemote | None

    @classmethod
    async def of(cls, config: Config, business: Business, project: Project) -> "Origin":
        if not (checkout := await trio.to_thread.run_sync(Checkout.of, project.root)):
            raise RemoteUnavailable(
                f"{project.root} is in no git repository. The operator runs `git init` there."
            )
        data = config.data_root
        mirror = Mirror(_mirror_path(config, business, project))
        team = TeamRemote(team_remote_path(data, business.id, project.id), checkout)
        return cls(config, business, project, checkout, mirror, None if checkout.remote else team)

    @property
    def url(self) -> str:
        return str(self.team.path) if self.team else self.checkout.remote or ""

    @property
    def patience(self) -> float:
        return seconds(self.project.settings.git_timeout)

    def access(self, seat: Seat | None) -> Access:
        return access_to(self.config, self.business, self.project, self.checkout, self.url, seat)

    async def refresh(self, seat: Seat | None) -> Listing:
        """Brings the mirror up to date."""
        await self.mirror.create(self.checkout)
        if team := self.team:
            await trio.to_thread.run_sync(lambda: team.create() or team.take_in())
        return await self.mirror.refresh(self.access(seat), self.patience)

    async def push(
        self, seat: Seat | None, updates: list[Update], *, atomic: bool = False
    ) -> dict[str, str]:
        return await self.mirror.push(self.access(seat), self.patience, updates, atomic=atomic)

    def landing_branch(self, remote: Listing) -> str:
        return self.project.settings.landing_branch or remote.default_branch


async def lands_work(config: Config, business: Business, project: Project) -> bool:
    """False for a project that is no git repository. A damaged one has left a mirror."""
    if await trio.Path(_mirror_path(config, business, project)).exists():
        return True
    return await trio.to_thread.run_sync(Checkout.of, project.root) is not None


def _mirror_path(config: Config, business: Business, project: Project) -> Path:
    return config.data_root / "mirrors" / business.id / f"{project.id}.git"
