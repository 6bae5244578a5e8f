"""The project's kanban view, and which of its buckets stands for which state."""

import re
from typing import NamedTuple

from mosaic_broker.rules.tasks.cards import CardState
from mosaic_broker.trackers.vikunja import routes
from mosaic_broker.trackers.vikunja.session import Session
from mosaic_broker.trackers.vikunja.shapes import Bucket, Page, Task, View
from mosaic_schema.errors import TrackerRefused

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
    views = await session.every(Page[View], routes.VIEWS, session.project)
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
    found = await session.every(Page[Bucket], routes.BUCKETS, session.project, view.id)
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
