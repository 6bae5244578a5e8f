"""Reads each project's labelled issues, and posts what they have yet to hear."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import trio

from mosaic_broker.config.model import Business, Config, Project
from mosaic_broker.config.variables import seconds
from mosaic_broker.forges import finding, text
from mosaic_broker.forges.interface import Forge
from mosaic_broker.forges.model import Issue
from mosaic_broker.git import screening
from mosaic_broker.host.waiting import first_of
from mosaic_broker.issues import following, queries
from mosaic_broker.issues.following import News, Seen
from mosaic_broker.mail import delivery
from mosaic_broker.repositories.checkouts import Checkout
from mosaic_broker.server.broker import CONFIGURATION, Broker
from mosaic_broker.server.features import Feature, for_each_project
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import ForgeRefused, Refusal

#: A forge gives an issue's time in seconds, so a new one may change again under the same time.
_SETTLING_SECONDS = 5
#: A request that is refused counts against the hourly limit, so it is made less often.
_SLOWER = 10


async def poll(broker: Broker, config: Config, business: Business, project: Project) -> None:
    if "git" not in business.credentials or not project.settings.issues_label.strip():
        return
    reader = _Reader(broker, config, business, project)
    while broker.config is config:
        reloaded, is_readable = broker.bus.next_commit(CONFIGURATION), False
        try:
            is_readable = await reader.read()
        except ForgeRefused as refusal:
            await broker.note(partial(reader.refused, refusal))
        except Refusal:  # An outage passes, and the next round makes up for it.
            is_readable = True
        pause = seconds(project.settings.poll_interval)
        await first_of(reloaded, seconds=pause if is_readable else pause * _SLOWER)


@dataclass
class _Reader:
    broker: Broker
    config: Config
    business: Business
    project: Project
    #: By its id, each issue as it was last looked into. One that is the same costs no request.
    _seen: dict[int, Seen] = field(default_factory=dict)

    @property
    def _label(self) -> str:
        return self.project.settings.issues_label.strip()

    @property
    def _notices(self) -> str:
        return f"issues/{self.business.id}/{self.project.id}/"

    async def read(self) -> bool:
        """Returns whether the project has issues that the token may see."""
        if not (checkout := await trio.to_thread.run_sync(Checkout.of, self.project.root)):
            return False
        async with finding.of_project(self.config, self.business, self.project, checkout) as forge:
            if not forge:
                return False
            if (listed := await forge.labelled_issues(self._label)) is None:
                self._require_none_followed()
                return False
            if self.broker.config is not self.config:  # The label may be another by now.
                return True
            for issue in sorted(listed, key=lambda each: each.number):
                if seen := await self._look_into(forge, issue):
                    await self._submit(following.see, self.project.id, seen)
            await self._find_gone(forge, {forge.key_of(each) for each in listed})
            where = self.business.id, self.project.id
            for news in await self.broker.read_long(lambda tx, _: [*following.news(tx, *where)]):
                await self._tell(forge, news)
        await self.broker.note(lambda tx: delivery.settle(tx, self._notices))
        return True

    def _require_none_followed(self) -> None:
        """Many a token is for git alone. That is worth a word only once issues are in use."""
        followed = queries.followed(self.broker.read(), self.business.id).values()
        if any(each.project == self.project.id and not each.is_gone for each in followed):
            raise ForgeRefused("The token no longer sees them. `busctl doctor` says what it lacks.")

    async def _look_into(self, forge: Forge, listed: Issue) -> Seen | None:
        if (seen := self._seen.get(listed.id)) and seen.issue == listed:
            return seen
        labelling = await forge.labelling(listed, self._label)
        # After the labelling, or its text could be one that the writer never saw.
        issue = await forge.issue(listed.number)
        if not issue or issue.state != "open" or not issue.has_label(self._label):
            return None
        if labelling and not await forge.is_writer(labelling.by):
            labelling = None
        is_as_labelled = labelling is not None and (
            await forge.is_writer(issue.author)
            or await forge.is_unedited_since(issue, labelling.at)
        )
        words = f"{issue.title}\n\n{text.as_shown(issue.body or '').strip()}".strip()
        words = screening.without_secrets(words, self.config)
        seen = Seen(forge.key_of(issue), issue, words, labelling, is_as_labelled)
        if issue.updated_at.timestamp() < self.broker.read().time - _SETTLING_SECONDS:
            self._seen[issue.id] = seen
        return seen

    async def _find_gone(self, forge: Forge, listed: set[str]) -> None:
        for each in queries.followed(self.broker.read(), self.business.id).values():
            if each.project != self.project.id or each.is_gone or each.key in listed:
                continue
            issue = await forge.issue(each.number)
            if not issue or forge.key_of(issue) != each.key:
                await self._submit(following.see_gone, each.key, "is no longer in the repository")
            elif issue.state != "open":
                await self._submit(following.see_gone, each.key, "was closed")
            elif not issue.has_label(self._label):
                await self._submit(following.see_gone, each.key, "has lost its label")

    async def _tell(self, forge: Forge, news: News) -> None:
        issue = await forge.issue(news.issue.number)
        if issue and forge.key_of(issue) == news.issue.key:
            for key, words in news.comments.items():
                words = screening.without_secrets(words, self.config)
                await forge.comment_once(issue.number, key, words)
            if news.state and news.state != issue.state:
                await forge.set_issue_state(issue.number, news.state)
            self._seen.pop(issue.id, None)
        await self._submit(following.told, news)

    async def _submit(self, rule: Callable[..., None], *arguments: object) -> None:
        await self.broker.bus.submit(lambda tx: rule(tx, self.business, *arguments))

    def refused(self, refusal: ForgeRefused, tx: Ledger) -> None:
        body = f"The bus cannot follow the issues of {self.project.id}. {refusal.message}"
        delivery.alert(tx, self.business, f"{self._notices}{tx.now[:10]}", body)


FEATURE = Feature({}, [for_each_project(poll)])
