"""The steps that a change to a task is made of. Each does only what is still to do."""

from collections.abc import Collection

from mosaic_broker.rules.tasks.cards import CardState
from mosaic_broker.trackers.vikunja import routes
from mosaic_broker.trackers.vikunja.board import Board
from mosaic_broker.trackers.vikunja.session import PAGE_SIZE, SEE_SETUP, Session
from mosaic_broker.trackers.vikunja.shapes import Label, Page, Task, User
from mosaic_schema.errors import NotFound, TrackerRefused


class Project:
    def __init__(self, session: Session, board: Board) -> None:
        self.session, self.board, self.id = session, board, session.project

    async def task(self, id: int) -> Task:
        task = await self.session.read(Task, routes.TASK, id, expand="buckets")
        if task.project_id != self.id:  # A token may reach further than this project.
            raise NotFound(f"Task {id} is in another project. List the tasks to find its number.")
        return task

    async def tasks(self) -> list[Task]:
        """Pages by id. By page number, a deletion between two pages would hide a live task."""
        found: list[Task] = []
        while True:
            page = await self.session.read(
                Page[Task],
                routes.TASKS,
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
        users = await self.session.every(Page[User], routes.SHARES, self.id)
        if all(user.username != username for user in users):
            page = await self.session.read(Page[User], routes.PEOPLE, self.id, q=username)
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
            await self.session.write(routes.ASSIGN, task.id, user_id=user)
        for other in held:
            if other != user:
                await self.session.write(routes.UNASSIGN, task.id, other)

    async def add_labels(self, task: Task, titles: Collection[str]) -> None:
        if not (missing := set(titles) - {label.title for label in task.labels or []}):
            return
        known = {it.title: it for it in await self.session.every(Page[Label], routes.LABELS)}
        for title in sorted(missing):
            label = known.get(title) or await self.session.make(
                Label, routes.NEW_LABEL, title=title
            )
            await self.session.write(routes.LABEL, task.id, label_id=label.id)

    async def set_labels(self, task: Task, titles: Collection[str]) -> None:
        await self.add_labels(task, titles)
        for label in task.labels or []:
            if label.title not in titles:
                await self.session.write(routes.UNLABEL, task.id, label.id)

    async def move(self, task: Task, state: CardState) -> None:
        done, view, bucket = state == "done", self.board.view, self.board.buckets[state]
        if done and task.repeats and not task.done:
            raise TrackerRefused(
                f"Task {task.id} repeats, so Vikunja would reopen it at once. "
                "A person must turn its repetition off first."
            )
        here = self.board.bucket_of(task)
        crosses = here != bucket and view.done_bucket_id in (here, bucket)
        # Only a move into or out of the view's done bucket sets the flag. Setting it by hand may
        # move the card, so that comes first.
        if by_hand := task.done != done and not crosses:
            await self.session.write(routes.EDIT, task.id, done=done)
        if by_hand or here != bucket:
            await self.session.write(routes.MOVE, self.id, view.id, bucket, task_id=task.id)
