"""What the stand-in stores, and what a person can do to it in the web interface."""

import itertools
import secrets
import threading
from datetime import UTC, datetime

NO_DATE = "0001-01-01T00:00:00Z"
LIST_VIEW, FILTERED_VIEW, KANBAN_VIEW = 11, 12, 13
OWNER = "owner"
TITLES = {
    "todo": "To-Do",
    "in-progress": "Doing",
    "done": "Done",
    "in-review": "In Review",
    "blocked": "Blocked",
}
#: What a replacement sets, with the value that it gives to a field that is left out.
BLANK = {
    "title": "",
    "description": "",
    "done": False,
    "due_date": NO_DATE,
    "priority": 0,
    "repeat_after": 0,
    "reminders": None,
}
BOT_SCOPES = frozenset(
    f"{group}.{action}"
    for group, actions in {
        "tasks": "create read_one read_all update",
        "tasks_assignees": "create delete",
        "tasks_labels": "create delete",
        "tasks_comments": "create read_all",
        "labels": "create read_all",
        "projects_views": "read_all",
        "projects_users": "read_all",
        "projects": "views_buckets views_buckets_tasks_put users_search",
    }.items()
    for action in actions.split()
)
PERSON_SCOPES = BOT_SCOPES | {"projects.views_buckets_post", "other.routes"}


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Project:
    """A new project of the user `owner`. A stored task has ids in `assignees` and `labels`."""

    project_id = 7

    def __init__(self):
        self.lock = threading.RLock()
        self.version = "v2.5.0"
        self.page_cap = 1000
        self.users = {OWNER: 1}
        self.shares = {}
        self.tokens = {}
        self.tasks, self.labels, self.comments = {}, {}, {}
        self.buckets = {}
        self.ids = itertools.count(101)
        self._task_ids = itertools.count(1)
        self.default_bucket, _, self.done_bucket = map(self.add_bucket, ("To-Do", "Doing", "Done"))

    def add_user(self, username, *, without=(), permission=1):
        """A new token. A `permission` of None leaves the project unshared, and 0 is read-only."""
        with self.lock:
            self.users.setdefault(username, next(self.ids))
            if permission is not None and username != OWNER:
                self.shares[username] = permission
            token = f"tk_{secrets.token_hex(20)}"
            scopes = BOT_SCOPES if username.startswith("bot-") else PERSON_SCOPES
            self.tokens[token] = username, scopes - set(without)
            return token

    def add_bucket(self, title):
        id = next(self.ids)
        self.buckets[id] = {"id": id, "title": title, "project_view_id": KANBAN_VIEW, "limit": 0}
        return id

    def add_buckets(self):
        with self.lock:
            for state, title in TITLES.items():
                if not self.bucket_of(state):
                    self.add_bucket(title)

    def bucket_of(self, state):
        title = TITLES.get(state, state)
        return next((id for id, found in self.buckets.items() if found["title"] == title), None)

    def person_creates(self, title):
        with self.lock:
            id = next(self._task_ids)
            self.tasks[id] = BLANK | {
                "id": id,
                "title": title,
                "project_id": self.project_id,
                "bucket": self.default_bucket,
                "assignees": [],
                "labels": [],
                "created": now(),
                "updated": now(),
            }
            self.comments[id] = []
            return id

    def person_edits(self, id, **fields):
        """Takes Vikunja's own fields. A `description` is HTML, and replaces all of the old one."""
        assert fields.keys() <= BLANK.keys() | {"project_id"}, fields
        with self.lock:
            task = self.tasks[id]
            done = fields.pop("done", task["done"])
            task.update(fields, updated=now())
            if done != task["done"]:
                task["done"] = done = done and not task["repeat_after"]
                if self.done_bucket:
                    task["bucket"] = self.done_bucket if done else self.default_bucket

    def person_moves(self, id, state):
        """`state` may also be the title of a bucket."""
        with self.lock:
            self.move(self.tasks[id], self.bucket_of(state))

    def person_assigns(self, id, username):
        """In place of whoever had it. None leaves it unassigned."""
        with self.lock:
            ids = [self.users.setdefault(username, next(self.ids))] if username else []
            self.tasks[id]["assignees"] = ids

    def person_deletes(self, id):
        with self.lock:
            del self.tasks[id]

    def move(self, task, bucket):
        assert bucket in self.buckets, "Call add_buckets() first."
        if bucket == self.done_bucket and task["repeat_after"]:
            task.update(bucket=self.default_bucket, updated=now())
        elif self.done_bucket in (bucket, task["bucket"]):
            task.update(bucket=bucket, done=bucket == self.done_bucket, updated=now())
        else:
            task["bucket"] = bucket  # `updated` misses this.
