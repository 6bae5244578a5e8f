"""The parts of Vikunja's replies that the bus reads. An empty list arrives as null."""

from datetime import UTC, datetime
from typing import Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")

NO_DATE = "0001-01-01T00:00:00Z"


class Page(Struct, Generic[T]):
    items: list[T] | None
    total: int


class Mistake(Struct):
    location: str = ""
    message: str = ""


class Problem(Struct):
    code: int = 0
    detail: str = ""
    #: Token failures and the rate limit have this in place of `detail`.
    message: str = ""
    errors: list[Mistake] | None = None


class Info(Struct):
    version: str
    #: If not, the routes for comments are not there.
    task_comments_enabled: bool = True


class User(Struct):
    id: int
    username: str
    permission: int = 0


class Label(Struct):
    id: int
    title: str


class View(Struct):
    id: int
    view_kind: str
    bucket_configuration_mode: str = ""
    default_bucket_id: int = 0
    done_bucket_id: int = 0


class Bucket(Struct):
    id: int
    title: str
    project_view_id: int


class Task(Struct):
    id: int
    project_id: int
    title: str
    description: str = ""
    done: bool = False
    priority: int = 0
    due_date: datetime | None = None
    repeat_after: int = 0
    repeat_mode: int = 0
    assignees: list[User] | None = None
    labels: list[Label] | None = None
    buckets: list[Bucket] | None = None

    @property
    def due(self) -> str | None:
        return utc(self.due_date) if self.due_date and self.due_date.year > 1 else None

    @property
    def repeats(self) -> bool:
        return self.repeat_after > 0 or self.repeat_mode == 1  # Monthly needs no interval.


class Remark(Struct):
    comment: str
    created: datetime
    author: User | None = None


def utc(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
