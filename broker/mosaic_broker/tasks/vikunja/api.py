"""The endpoints that the bus calls, with the token scope that each needs, and their replies.

A reply's type has only the fields that the bus reads. An empty list arrives as null.
"""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct

_BUCKETS = "/v2/projects/{}/views/{}/buckets"

T = TypeVar("T")

NO_DATE = "0001-01-01T00:00:00Z"


class Endpoint(NamedTuple):
    method: str
    path: str
    group: str
    action: str

    @property
    def actions(self) -> list[str]:
        """Of the bucket endpoints with one name, all but the first get their verb as a suffix.

        Which is first depends on the server's build, so a token needs both where both exist.
        """
        if self.action.startswith("views_buckets"):
            return [self.action, f"{self.action}_{self.method.lower()}"]
        return [self.action]

    @property
    def scope(self) -> str:
        return " or ".join(f"{self.group}.{action}" for action in self.actions)


# From v1, since a server that is too old has no v2 through which to say so.
INFO = Endpoint("GET", "/v1/info", "", "")
SCOPES = Endpoint("GET", "/v2/routes", "other", "routes")
NEW_BUCKET = Endpoint("POST", _BUCKETS, "projects", "views_buckets")

FOR_ROLES = (
    CREATE := Endpoint("POST", "/v2/projects/{}/tasks", "tasks", "create"),
    TASK := Endpoint("GET", "/v2/tasks/{}", "tasks", "read_one"),
    TASKS := Endpoint("GET", "/v2/projects/{}/tasks", "tasks", "read_all"),
    EDIT := Endpoint("PATCH", "/v2/tasks/{}", "tasks", "update"),
    ASSIGN := Endpoint("POST", "/v2/tasks/{}/assignees", "tasks_assignees", "create"),
    UNASSIGN := Endpoint("DELETE", "/v2/tasks/{}/assignees/{}", "tasks_assignees", "delete"),
    LABEL := Endpoint("POST", "/v2/tasks/{}/labels", "tasks_labels", "create"),
    UNLABEL := Endpoint("DELETE", "/v2/tasks/{}/labels/{}", "tasks_labels", "delete"),
    COMMENT := Endpoint("POST", "/v2/tasks/{}/comments", "tasks_comments", "create"),
    COMMENTS := Endpoint("GET", "/v2/tasks/{}/comments", "tasks_comments", "read_all"),
    NEW_LABEL := Endpoint("POST", "/v2/labels", "labels", "create"),
    LABELS := Endpoint("GET", "/v2/labels", "labels", "read_all"),
    VIEWS := Endpoint("GET", "/v2/projects/{}/views", "projects_views", "read_all"),
    SHARES := Endpoint("GET", "/v2/projects/{}/users", "projects_users", "read_all"),
    PEOPLE := Endpoint("GET", "/v2/projects/{}/users/search", "projects", "users_search"),
    BUCKETS := Endpoint("GET", _BUCKETS, "projects", "views_buckets"),
    MOVE := Endpoint("PUT", _BUCKETS + "/{}/tasks", "projects", "views_buckets_tasks"),
)
FOR_OPERATOR = (*FOR_ROLES, NEW_BUCKET, SCOPES)


def for_roles(*, comments: bool) -> list[Endpoint]:
    return [each for each in FOR_ROLES if comments or each not in (COMMENT, COMMENTS)]


def scopes(
    endpoints: Iterable[Endpoint], offered: Mapping[str, Mapping[str, object]] | None = None
) -> dict[str, list[str]]:
    """A token's `permissions`. Without what the server offers, they have every possible name."""
    groups: dict[str, list[str]] = {}
    for endpoint in endpoints:
        group = (offered or {}).get(endpoint.group, ())
        known = [name for name in endpoint.actions if name in group]
        held = groups.setdefault(endpoint.group, [])
        held += [name for name in known or endpoint.actions if name not in held]
    return groups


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
    #: If not, the endpoints for comments are not there.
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
