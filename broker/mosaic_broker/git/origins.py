"""A project's remote as the bus reaches it: its mirror, and whose access is used."""

from dataclasses import dataclass
from pathlib import Path

import trio

from mosaic_broker.config import credentials
from mosaic_broker.config.model import Business, Config, Project, Seat
from mosaic_broker.config.variables import seconds
from mosaic_broker.git.mirror import Mirror
from mosaic_broker.git.pushes import Update
from mosaic_broker.repositories.access import Access
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.repositories.large_files import Pointer, Transfers, pointers_in_commits
from mosaic_broker.repositories.remotes import Listing
from mosaic_broker.repositories.team_remote import TeamRemote, team_remote_path
from mosaic_schema.errors import LargeFilesRefused, RemoteUnavailable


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
        mirror = Mirror(_mirror_path(config, business, project))
        team = TeamRemote(team_remote_path(config.data_root, business.id, project.id), checkout)
        return cls(config, business, project, checkout, mirror, None if checkout.remote else team)

    @property
    def url(self) -> str:
        return str(self.team.path) if self.team else self.checkout.remote or ""

    @property
    def timeout(self) -> float:
        return seconds(self.project.settings.git_timeout)

    def access(self, seat: Seat | None) -> Access:
        return access_to(self.config, self.business, self.project, self.checkout, self.url, seat)

    async def refresh(self, seat: Seat | None) -> Listing:
        """Brings the mirror up to date."""
        await self.mirror.create(self.checkout)
        if team := self.team:
            await trio.to_thread.run_sync(lambda: team.create() or team.take_in())
        return await self.mirror.refresh(
            self.access(seat), self.timeout, self.project.settings.landing_branch
        )

    async def push(
        self, seat: Seat | None, updates: list[Update], *, atomic: bool = False
    ) -> dict[str, str]:
        """Content of Git LFS goes first, so that no ref ever points to what the remote lacks."""
        refused = {}
        for update in updates:
            try:
                if pointers := await self.large_files_of(update, landing=seat is None):
                    await self.transfers(seat).upload(pointers)
            except LargeFilesRefused as refusal:
                refused[update.ref] = refusal.message
        if atomic and refused:
            others = {each.ref: "Another ref of this atomic push is refused." for each in updates}
            return others | refused
        if rest := [update for update in updates if update.ref not in refused]:
            refused |= await self.mirror.push(self.access(seat), self.timeout, rest, atomic=atomic)
        return refused

    async def arrived(self, seat: Seat | None, updates: list[Update]) -> list[Update]:
        """Of a push whose outcome nobody saw, the updates that the remote has."""
        listed = await self.mirror.list_remote(self.access(seat), self.timeout)
        await self.refresh(seat)
        return [
            update
            for update in updates
            if await self.mirror.shows_arrival(listed.refs.get(update.ref), update)
        ]

    def transfers(self, seat: Seat | None) -> Transfers:
        return Transfers(self.mirror.large_files, self.checkout, self.access(seat), self.timeout)

    async def large_files_of(self, update: Update, *, landing: bool = False) -> list[Pointer]:
        """Those that are new to the remote. A landing answers for all that are new to its branch,
        because a person may have pushed the candidate without its content."""
        if not update.new:
            return []
        known = [update.old] if landing and update.old else ["--branches", "--tags"]
        return await pointers_in_commits(self.mirror.path, update.new, "--not", *known)

    def landing_branch(self, remote: Listing) -> str:
        return self.project.settings.landing_branch or remote.default_branch


async def lands_work(config: Config, business: Business, project: Project) -> bool:
    """False for a project that is no git repository. A damaged one has left a mirror."""
    if await trio.Path(_mirror_path(config, business, project)).exists():
        return True
    return await trio.to_thread.run_sync(Checkout.of, project.root) is not None


def _mirror_path(config: Config, business: Business, project: Project) -> Path:
    return config.data_root / "mirrors" / business.id / f"{project.id}.git"


def access_to(
    config: Config,
    business: Business,
    project: Project,
    checkout: Checkout,
    url: str,
    seat: Seat | None,
) -> Access:
    """A role's own token, or for None the business's `git` credential. Else the operator's."""
    held = seat.credentials if seat else business.credentials
    service = credentials.forge_service(held) if seat else "git"
    if not service or service not in held:
        return Access.operators(checkout, url)
    user = seat.role if seat else "mosaic-bus"
    label = f"{service} of {seat.role if seat else business.id}"
    token = credentials.read(held[service], label, config.worked_in())
    forge = (seat or project).settings.forge_base_url
    return Access.with_token(checkout, url, user, token, forge)
