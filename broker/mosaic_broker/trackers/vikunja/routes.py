"""The routes that the bus calls, and the scope that a token needs for each."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Route(NamedTuple):
    method: str
    path: str
    group: str
    action: str

    @property
    def actions(self) -> list[str]:
        """Of the bucket routes that share a name, all but the first get their verb as a suffix.

        Which is first depends on the server's build, so a token needs both where both exist.
        """
        if self.action.startswith("views_buckets"):
            return [self.action, f"{self.action}_{self.method.lower()}"]
        return [self.action]

    @property
    def scope(self) -> str:
        return " or ".join(f"{self.group}.{action}" for action in self.actions)


_BUCKETS = "/v2/projects/{}/views/{}/buckets"

# From v1, since a server that is too old has no v2 through which to say so.
INFO = Route("GET", "/v1/info", "", "")
SCOPES = Route("GET", "/v2/routes", "other", "routes")
NEW_BUCKET = Route("POST", _BUCKETS, "projects", "views_buckets")

FOR_ROLES = (
    CREATE := Route("POST", "/v2/projects/{}/tasks", "tasks", "create"),
    TASK := Route("GET", "/v2/tasks/{}", "tasks", "read_one"),
    TASKS := Route("GET", "/v2/projects/{}/tasks", "tasks", "read_all"),
    EDIT := Route("PATCH", "/v2/tasks/{}", "tasks", "update"),
    ASSIGN := Route("POST", "/v2/tasks/{}/assignees", "tasks_assignees", "create"),
    UNASSIGN := Route("DELETE", "/v2/tasks/{}/assignees/{}", "tasks_assignees", "delete"),
    LABEL := Route("POST", "/v2/tasks/{}/labels", "tasks_labels", "create"),
    UNLABEL := Route("DELETE", "/v2/tasks/{}/labels/{}", "tasks_labels", "delete"),
    COMMENT := Route("POST", "/v2/tasks/{}/comments", "tasks_comments", "create"),
    COMMENTS := Route("GET", "/v2/tasks/{}/comments", "tasks_comments", "read_all"),
    NEW_LABEL := Route("POST", "/v2/labels", "labels", "create"),
    LABELS := Route("GET", "/v2/labels", "labels", "read_all"),
    VIEWS := Route("GET", "/v2/projects/{}/views", "projects_views", "read_all"),
    SHARES := Route("GET", "/v2/projects/{}/users", "projects_users", "read_all"),
    PEOPLE := Route("GET", "/v2/projects/{}/users/search", "projects", "users_search"),
    BUCKETS := Route("GET", _BUCKETS, "projects", "views_buckets"),
    MOVE := Route("PUT", _BUCKETS + "/{}/tasks", "projects", "views_buckets_tasks"),
)
FOR_OPERATOR = (*FOR_ROLES, NEW_BUCKET, SCOPES)


def for_roles(*, comments: bool) -> list[Route]:
    return [route for route in FOR_ROLES if comments or route not in (COMMENT, COMMENTS)]


def scopes(
    routes: Iterable[Route], offered: Mapping[str, Mapping[str, object]] | None = None
) -> dict[str, list[str]]:
    """A token's `permissions`. Without what the server offers, they have every possible name."""
    groups: dict[str, list[str]] = {}
    for route in routes:
        known = [name for name in route.actions if name in (offered or {}).get(route.group, ())]
        held = groups.setdefault(route.group, [])
        held += [name for name in known or route.actions if name not in held]
    return groups
