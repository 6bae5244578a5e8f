"""The stand-in's routes: what each takes, the scope that it needs, and its quirks."""

import operator
import re
from datetime import datetime, timedelta, timezone

from tests.support.vikunja.project import (
    BLANK,
    FILTERED_VIEW,
    KANBAN_VIEW,
    LIST_VIEW,
    NO_DATE,
    OWNER,
    now,
)

ROUTES = []
PAGED = "page per_page"
TASK_FIELDS = " ".join([*BLANK, "assignees", "labels", "bucket_id"])
BUCKETS = "/projects/#/views/#/buckets"
#: Not GMT, so that a client which ignores the zone is caught.
ZONE = timezone(timedelta(hours=2))
COMPARISONS = {">": operator.gt, ">=": operator.ge, "=": operator.eq}


class Problem(Exception):
    def __init__(self, status, detail, code=None, field=None):
        self.status = status
        self.body = {"status": status, "title": "Error", "detail": detail}
        if field:
            self.body["errors"] = [{"location": f"body.{field}", "message": "is not valid"}]
        if code:
            self.body["code"] = code
        if status in (401, 429):
            self.body = {"message": detail} | ({"code": code} if code else {})


def route(method, path, scope, query="", fields=""):
    def declare(function):
        ROUTES.append((method, path, scope, set(query.split()), set(fields.split()), function))
        return function

    return declare


def zoned(time):
    if time == NO_DATE:
        return time
    return datetime.fromisoformat(time).astimezone(ZONE).isoformat(timespec="seconds")


class Call:
    """One authenticated request. A route gives its body, or a status and a body."""

    def __init__(self, store, username, method, query, body, headers):
        self.store, self.username, self.method = store, username, method
        self.query, self.body, self.headers = query, body, headers
        self.reply_headers = {}

    def answer(self, path, scopes):
        for method, pattern, scope, query, fields, function in ROUTES:
            match = re.fullmatch("/api/v2" + pattern.replace("#", r"(\d+)"), path)
            switched_off = "comments" in pattern and not self.store.comments_enabled
            if not match or method != self.method or switched_off:
                continue
            if scope not in scopes:
                raise Problem(401, "missing, malformed, expired or otherwise invalid token", 11)
            if unknown := (self.query.keys() - query) | (self.body.keys() - fields):
                raise Problem(422, f"unexpected property {sorted(unknown)}")
            kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
            if fields and self.headers["Content-Type"] != kind:
                raise Problem(415, f"the body must be {kind}")
            result = function(self, *map(int, match.groups()))
            status = {"POST": 201, "DELETE": 204}.get(method, 200)
            return result if isinstance(result, tuple) else (status, result)
        raise Problem(404, "Not Found")

    def project(self, id):
        if id not in (self.store.project_id, *(t["project_id"] for t in self.store.tasks.values())):
            raise Problem(404, "This project does not exist.", 3001)
        needed = 0 if self.method == "GET" else 1
        if self.username != OWNER and self.store.shares.get(self.username, -1) < needed:
            raise Problem(403, "Forbidden")

    def task(self, id):
        if id not in self.store.tasks:
            raise Problem(404, "This task does not exist", 4002)
        self.project(self.store.tasks[id]["project_id"])
        return self.store.tasks[id]

    def view(self, project, view):
        self.project(project)
        if view != KANBAN_VIEW:
            raise Problem(404, "This project view does not exist.", 3014)

    def text(self, field, most=None):
        value = self.body.get(field)
        if not isinstance(value, str) or not 0 < len(value) <= (most or len(value)):
            raise Problem(422, "validation failed", field=field)
        return value

    def user(self, id):
        name = next((name for name, found in self.store.users.items() if found == id), None)
        return {"id": id, "username": name}

    def assignable(self, id):
        if self.user(id)["username"] not in (OWNER, *self.store.shares):
            raise Problem(403, "This user does not have access to the project.", 7003)
        return id

    def shown(self, task):
        shown = {name: value for name, value in task.items() if name != "bucket"} | {
            "bucket_id": 0,
            "assignees": [self.user(id) for id in task["assignees"]] or None,
            "labels": [self.store.labels[id] for id in task["labels"]] or None,
            **{name: zoned(task[name]) for name in ("due_date", "created", "updated")},
        }
        if self.query.get("expand") == "buckets":
            elsewhere = {"id": 1, "title": "Blocked", "project_view_id": FILTERED_VIEW}
            shown["buckets"] = [elsewhere, self.store.buckets[task["bucket"]]]
        return shown

    def page(self, items, *, whole=False):
        number, size = int(self.query.get("page", 1)), int(self.query.get("per_page", 50))
        if number < 1 or not 0 < size <= 1000:
            raise Problem(422, "validation failed: page")
        size = min(size, self.store.page_cap)
        return {
            "items": items if whole else items[(number - 1) * size : number * size],
            "total": len(items),
            "page": number,
            "per_page": size,
            "total_pages": -(-len(items) // size),
        }

    def replacement(self):
        self.text("title")
        fields = {name: self.body.get(name) or blank for name, blank in BLANK.items()}
        try:
            zoned(fields["due_date"])
        except ValueError:
            raise Problem(422, "validation failed", field="due_date") from None
        return fields, [self.assignable(user["id"]) for user in self.body.get("assignees") or []]

    def visible_labels(self):
        used = {id for task in self.store.tasks.values() for id in task["labels"]}
        labels = self.store.labels.items()
        return {id: it for id, it in labels if id in used or it["created_by"] == self.username}


@route("GET", "/routes", "other.routes")
def scopes(call):
    groups = {"projects": {"views_buckets_tasks": {"path": "", "method": "POST"}}}
    for method, path, scope, *_ in ROUTES:
        group, action = scope.split(".")
        groups.setdefault(group, {})[action] = {"path": f"/api/v2{path}", "method": method}
    return groups


@route("GET", "/projects/#/users", "projects_users.read_all", f"q {PAGED}")
def shares(call, project):
    call.project(project)
    users, found = call.store.users, call.store.shares.items()
    shared = [call.user(users[name]) | {"permission": permission} for name, permission in found]
    return call.page([user for user in shared if call.query.get("q", "") in user["username"]])


@route("GET", "/projects/#/users/search", "projects.users_search", "q")
def people(call, project):
    call.project(project)
    names = [name for name in (OWNER, *call.store.shares) if not name.startswith("bot-")]
    found = [call.user(call.store.users[name]) for name in names if call.query.get("q", "") in name]
    return call.page(found, whole=True)


@route("GET", "/projects/#/views", "projects_views.read_all", PAGED)
def views(call, project):
    call.project(project)
    kinds = [
        (LIST_VIEW, "list", "none", 0, 0),
        (FILTERED_VIEW, "kanban", "filter", 0, 0),
        (KANBAN_VIEW, "kanban", "manual", call.store.default_bucket, call.store.done_bucket),
    ]
    names = "id", "view_kind", "bucket_configuration_mode", "default_bucket_id", "done_bucket_id"
    return call.page([dict(zip(names, kind, strict=True)) for kind in kinds], whole=True)


@route("GET", BUCKETS, "projects.views_buckets", PAGED)
def buckets(call, project, view):
    call.view(project, view)
    return call.page(list(call.store.buckets.values()), whole=True)


@route("POST", BUCKETS, "projects.views_buckets_post", fields="title")
def new_bucket(call, project, view):
    call.view(project, view)
    return call.store.buckets[call.store.add_bucket(call.text("title"))]


@route("PUT", f"{BUCKETS}/#/tasks", "projects.views_buckets_tasks_put", fields="task_id")
def move(call, project, view, bucket):
    call.view(project, view)
    task = call.task(call.body.get("task_id"))
    if bucket not in call.store.buckets:
        raise Problem(404, "This bucket does not exist.", 10001)
    if task["bucket"] == bucket:
        return {"bucket_id": bucket, "task": None}
    held = sum(other["bucket"] == bucket for other in call.store.tasks.values())
    if 0 < call.store.buckets[bucket]["limit"] <= held:
        raise Problem(412, "This bucket already exceeded its limit of tasks.", 10004)
    call.store.move(task, bucket)
    return {"bucket_id": bucket, "task": call.shown(task)}


@route("GET", "/projects/#/tasks", "tasks.read_all", f"expand filter sort_by order_by {PAGED}")
def tasks(call, project):
    call.project(project)
    found = [task for task in call.store.tasks.values() if task["project_id"] == project]
    for clause in filter(None, call.query.get("filter", "").split("&&")):
        if not (match := re.fullmatch(r" *(id|updated|done) (>|>=|=) '?([\w:-]+)'? *", clause)):
            raise Problem(400, "The filter expression is invalid.", 4024)
        name, sign, value = match.groups()
        value = {"id": int, "updated": str, "done": "true".__eq__}[name](value)
        found = [task for task in found if COMPARISONS[sign](task[name], value)]
    order = operator.itemgetter(call.query.get("sort_by", "id"))
    found.sort(key=order, reverse=call.query.get("order_by") == "desc")
    return call.page([call.shown(task) for task in found])


@route("POST", "/projects/#/tasks", "tasks.create", fields=TASK_FIELDS)
def create(call, project):
    call.project(project)
    fields, assignees = call.replacement()
    task = call.store.tasks[call.store.person_creates("")]
    task.update(fields, assignees=assignees)
    if bucket := call.body.get("bucket_id"):
        call.store.move(task, bucket)
    return call.shown(task) | {"updated": now().replace("Z", ".123456789Z")}


@route("GET", "/tasks/#", "tasks.read_one", "expand")
def read(call, id):
    task = call.task(id)
    tag = call.reply_headers["ETag"] = f'"{task["updated"]}-{call.store.shares.get(call.username)}"'
    return (304, None) if call.headers["If-None-Match"] == tag else call.shown(task)


@route("PUT", "/tasks/#", "tasks.update", fields=TASK_FIELDS)
def replace(call, id):
    task = call.task(id)
    fields, task["assignees"] = call.replacement()
    call.store.person_edits(id, **fields)
    return call.shown(task)


@route("PATCH", "/tasks/#", "tasks.update", fields=TASK_FIELDS)
def patch(call, id):
    shown = call.shown(call.task(id))
    if call.store.version.startswith("v2.4.") and call.task(id)["assignees"]:
        raise Problem(422, "validation failed: subscription")
    call.body = shown | call.body
    return (304, None) if call.body == shown else replace(call, id)


@route("POST", "/tasks/#/assignees", "tasks_assignees.create", fields="user_id")
def assign(call, id):
    task = call.task(id)
    if call.assignable(call.body.get("user_id")) in task["assignees"]:
        raise Problem(400, "This user is already assigned to that task.", 4021)
    task["assignees"].append(call.body["user_id"])
    return call.body


@route("DELETE", "/tasks/#/assignees/#", "tasks_assignees.delete")
def unassign(call, id, user):
    task = call.task(id)
    task["assignees"] = [other for other in task["assignees"] if other != user]


@route("GET", "/labels", "labels.read_all", PAGED)
def labels(call):
    return call.page(list(call.visible_labels().values()))


@route("POST", "/labels", "labels.create", fields="title")
def new_label(call):
    id = next(call.store.ids)
    call.store.labels[id] = {
        "id": id,
        "title": call.text("title", 250),
        "created_by": call.username,
    }
    return call.store.labels[id]


@route("POST", "/tasks/#/labels", "tasks_labels.create", fields="label_id")
def label(call, id):
    task, label = call.task(id), call.body.get("label_id")
    if label not in call.visible_labels():
        raise Problem(403, "Forbidden")
    if label in task["labels"]:
        raise Problem(400, "This label already exists on the task.", 8001)
    task.update(labels=[*task["labels"], label], updated=now())
    return call.body


@route("DELETE", "/tasks/#/labels/#", "tasks_labels.delete")
def unlabel(call, id, label):
    task = call.task(id)
    if label not in task["labels"]:
        raise Problem(403, "Forbidden")
    task.update(labels=[other for other in task["labels"] if other != label], updated=now())


@route("GET", "/tasks/#/comments", "tasks_comments.read_all", PAGED)
def comments(call, id):
    call.task(id)
    return call.page(call.store.comments[id])


@route("POST", "/tasks/#/comments", "tasks_comments.create", fields="comment")
def comment(call, id):
    call.task(id)
    made = {"id": next(call.store.ids), "comment": call.text("comment"), "created": zoned(now())}
    call.store.comments[id].append(made | {"author": call.user(call.store.users[call.username])})
    return call.store.comments[id][-1]
