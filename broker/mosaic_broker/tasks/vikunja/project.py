"""A Vikunja project: which bucket of its kanban view stands for which state, and its changes.

A change to a task takes several requests. Each does only what is still to do, so a change that
was cut off can be made again.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from mosaic_broker.tasks.cards import CardState
from mosaic_broker.tasks.vikunja import api
from mosaic_broker.tasks.vikunja.api import Bucket, Label, Page, Task, User, View
from mosaic_broker.tasks.vikunja.session import PAGE_SIZE, SEE_SETUP, Session
from mosaic_schema.errors import NotFound, TrackerRefused

#: To-Do, Doing and Done are what Vikunja gives a new project.
TITLES: dict[CardState, str] = {
    "todo": "To-Do",
    "in-progress": "Doing",
    "in-review": "In Review",
    "blocked": "Blocked",
    "done": "Done",
}


class Board(NamedTuple):
    view: View
    buckets: dict[CardState, int]

    @property
    def missing(self) -> list[str]:
        return [title for state, title in TITLES.items() if state not in self.buckets]

    def bucket_of(self, task: Task) -> int | None:
        return next((b.id for b in task.buckets or [] if b.project_view_id == self.view.id), None)

    def state_of(self, task: Task) -> CardState:
        if task.done:
            return "done"
        bucket = self.bucket_of(task)
        return next((state for state, id in self.buckets.items() if id == bucket), "todo")


async def find_board(session: Session) -> Board:
    """It may lack buckets."""
    views = await session.every(Page[View], api.VIEWS, session.project)
    manual = [
        v for v in views if (v.view_kind, v.bucket_configuration_mode) == ("kanban", "manual")
    ]
    if not manual:
        raise TrackerRefused(
            f"Vikunja's project {session.project} has no kanban view with manual buckets. "
            "The operator must add one, and then run `busctl tracker setup`."
        )
    # The oldest, so that a person who reorders the views changes no task's state.
    view = min(manual, key=lambda view: view.id)
    found = await session.every(Page[Bucket], api.BUCKETS, session.project, view.id)
    states = {_plain(name): state for state, title in TITLES.items() for name in (state, title)}
    buckets: dict[CardState, int] = {}
    for bucket in sorted(found, key=lambda bucket: bucket.id):
        if bucket.id == view.done_bucket_id:
            buckets["done"] = bucket.id
        elif state := states.get(_plain(bucket.title)):
            buckets.setdefault(state, bucket.id)
    return Board(view, buckets)


async def require_board(session: Session) -> Board:
    board = await find_board(session)
    if board.missing:
        raise TrackerRefused(
            f"Vikunja's project {session.project} lacks the buckets {', '.join(board.missing)}. "
            "The operator must run `busctl tracker setup`."
        )
    return board


def _plain(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())


class Project:
    def __init__(self, session: Session, board: Board) -> None:
        self.session, self.board, self.id = session, board, session.project

    async def task(self, id: int) -> Task:
        task = await self.session.read(Task, api.TASK, id, expand="buckets")
        if task.project_id != self.id:  # A token may reach further than this project.
            raise NotFound(f"Task {id} is in another project. List the tasks to find its number.")
        return task

    async def tasks(self) -> list[Task]:
        """Pages by id. By page number, a deletion between two pages would hide a live task."""
        found: list[Task] = []
        while True:
            page = await self.session.read(
                Page[Task],
                api.TASKS,
                self.id,
                expand="buckets",
                filter=f"id > {found[-1].id if found else 0}",
                sort_by="id",
                order_by="asc",
                per_page=PAGE_SIZE,
            )
            found += page.items or []
            if not page.items or len(page.items) >= page.total:
                return found

    async def user_id(self, username: str) -> int:
        # The shares leave out the owner and teams, and the search may leave out others' bots.
        users = await self.session.every(Page[User], api.SHARES, self.id)
        if all(user.username != username for user in users):
            page = await self.session.read(Page[User], api.PEOPLE, self.id, q=username)
            users = page.items or []
        for user in users:
            if user.username == username:
                return user.id
        raise TrackerRefused(
            f"Vikunja's project {self.id} is not shared with {username}. {SEE_SETUP}"
        )

    async def assign(self, task: Task, user: int) -> None:
        held = [assignee.id for assignee in task.assignees or []]
        if user not in held:
            await self.session.write(api.ASSIGN, task.id, user_id=user)
        for other in held:
            if other != user:
                await self.session.write(api.UNASSIGN, task.id, other)

    async def add_labels(self, task: Task, titles: Collection[str]) -> None:
        if not (missing := set(titles) - {label.title for label in task.labels or []}):
            return
        known = {it.title: it for it in await self.session.every(Page[Label], api.LABELS)}
        for title in sorted(missing):
            label = known.get(title) or await self.session.make(Label, api.NEW_LABEL, title=title)
            await self.session.write(api.LABEL, task.id, label_id=label.id)

    async def set_labels(self, task: Task, titles: Collection[str]) -> None:
        await self.add_labels(task, titles)
        for label in task.labels or []:
            if label.title not in titles:
                await self.session.write(api.UNLABEL, task.id, label.id)

    async def move(self, task: Task, state: CardState) -> None:
        done = state == "done"
        view, bucket = self.board.view, self.board.buckets[state]
        if done and task.repeats and not task.done:
            raise TrackerRefused(
                f"Task {task.id} repeats, so Vikunja would reopen it at once. "
                "A person must turn its repetition off first."
            )
        here = self.board.bucket_of(task)
        crosses = here != bucket and view.done_bucket_id in (here, bucket)
        # Only a move into or out of the view's done bucket sets the flag. Setting it by hand may
        # move the card, so that comes first.
        by_hand = task.done != done and not crosses
        if by_hand:
            await self.session.write(api.EDIT, task.id, done=done)
        if by_hand or here != bucket:
            await self.session.write(api.MOVE, self.id, view.id, bucket, task_id=task.id)
