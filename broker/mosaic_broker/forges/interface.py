"""What the bus asks of a forge, and the calls that are the same on each."""

from abc import ABC, abstractmethod
from datetime import datetime
from types import GenericAlias
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

from msgspec import Struct

from mosaic_broker.forges.model import (
    Check,
    Comment,
    Issue,
    Labelling,
    Method,
    PullRequest,
    Remark,
    Rules,
    login_of,
)
from mosaic_broker.forges.text import MARK

if TYPE_CHECKING:
    from mosaic_broker.forges.connection import Connection
    from mosaic_broker.host.http_replies import Reply

T = TypeVar("T")


class Forge(ABC):
    """One repository. It remembers who may write, so it serves for one look and no longer."""

    name: ClassVar[str]

    def __init__(self, connection: "Connection", api: str, repository: str) -> None:
        self.connection, self.api, self.repository = connection, api, repository
        self.at = f"{api}/repos/{repository}"
        self._writers: dict[str, bool] = {}

    @property
    def shows_all_checks(self) -> bool:
        return True

    @abstractmethod
    async def rules(self, branch: str) -> Rules: ...

    @abstractmethod
    async def lacks(self, branch: str) -> list[str]:
        """A sentence for each permission without which the bus does less."""

    @abstractmethod
    async def pull_request(self, number: int) -> PullRequest: ...

    @abstractmethod
    async def find_pull_request(self, branch: str) -> int | None:
        """The recent one from this branch of the repository itself, open or not."""

    @abstractmethod
    async def checks(self, commit: str) -> list[Check]: ...

    @abstractmethod
    async def log_of(self, check: Check, commit: str) -> str | None:
        """Its end, where the forge has one and shows it."""

    @abstractmethod
    async def merge(self, number: int, head: str, method: Method, message: str) -> None:
        """Of exactly that head. After a `RemoteUnavailable` it may or may not have happened."""

    @abstractmethod
    async def labelled_issues(self, label: str) -> list[Issue] | None:
        """The open ones. None if the repository has no issues, or the token is not for them."""

    @abstractmethod
    async def labelling(self, issue: Issue, label: str) -> Labelling | None:
        """The last time that the label was added."""

    @abstractmethod
    async def _reviews(self, number: int) -> list[Remark]:
        """With the comments on lines. Only a review that still stands has a verdict."""

    @abstractmethod
    async def _may_write(self, login: str) -> bool: ...

    @abstractmethod
    async def _replies(self, path: str, **query: str) -> "list[Reply]":
        """Every page of a list."""

    async def _all(self, shape: type[T], path: str, **query: str) -> list[T]:
        return self._items(shape, await self._replies(path, **query))

    def _items(self, shape: type[T], replies: "list[Reply]") -> list[T]:
        page: Any = GenericAlias(list, shape) | None
        return [item for reply in replies for item in self.connection.decode(reply, page) or ()]

    async def _comments(self, number: int) -> list[Comment]:
        return await self._all(Comment, f"issues/{number}/comments")

    async def is_writer(self, login: str) -> bool:
        if login not in self._writers:
            self._writers[login] = bool(login) and await self._may_write(login)
        return self._writers[login]

    async def writers_remarks(self, number: int) -> list[Remark]:
        """The token may be a person's own, so the bus knows its comments by a mark in them."""
        found = await self._reviews(number)
        for each in await self._comments(number):
            if MARK not in (each.body or ""):
                found.append(Remark(f"comment {each.id}", login_of(each.user), each.body or ""))
        return [each for each in found if await self.is_writer(each.author)]

    async def open_pull_request(self, branch: str, base: str, title: str, body: str) -> int:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        return (await self.connection.write(Numbered, "POST", f"{self.at}/pulls", **fields)).number

    async def edit_pull_request(self, number: int, **fields: str) -> None:
        await self.connection.write(Numbered, "PATCH", f"{self.at}/pulls/{number}", **fields)

    def key_of(self, issue: Issue) -> str:
        return f"{self.connection.root} {issue.id}"

    async def issue(self, number: int) -> Issue | None:
        """None if it has been deleted."""
        reply = await self.connection.send("GET", f"{self.at}/issues/{number}", follows=False)
        is_gone = reply.status in (404, 410) or "Location" in reply.headers
        return None if is_gone else self.connection.decode(reply, Issue)

    async def set_issue_state(self, number: int, state: Literal["open", "closed"]) -> None:
        await self.connection.write(Numbered, "PATCH", f"{self.at}/issues/{number}", state=state)

    async def comment_once(self, number: int, key: str, text: str) -> None:
        mark = f"{MARK} {key} -->"
        if not any(mark in (each.body or "") for each in await self._comments(number)):
            url = f"{self.at}/issues/{number}/comments"
            await self.connection.write(Comment, "POST", url, body=f"{text}\n\n{mark}")

    async def is_unedited_since(self, issue: Issue, at: datetime) -> bool:
        """False also where the forge cannot tell."""
        return issue.updated_at <= at


class Numbered(Struct, frozen=True):
    number: int


def on_a_line(path: str, line: int | None, text: str | None) -> str:
    return f"{path}, line {line}: {text or ''}" if line else f"{path}: {text or ''}"
