"""The tracker interface over a Vikunja project: cards to tasks, and tasks to cards."""

import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

import trio

from mosaic_broker.tasks.cards import Card, CardState, Patch
from mosaic_broker.tasks.tracker import Changes, changes
from mosaic_broker.tasks.vikunja import api, prose
from mosaic_broker.tasks.vikunja.api import NO_DATE, Info, Page, Remark, Task, User, utc
from mosaic_broker.tasks.vikunja.project import Project, require_board
from mosaic_broker.tasks.vikunja.prose import Prose
from mosaic_broker.tasks.vikunja.session import Pause, Session, Transport, require_version
from mosaic_schema.errors import NotFound, TrackerRefused
from mosaic_schema.tasks import Comment
from mosaic_schema.wire import HUMAN


class VikunjaTracker:
    """`users` maps a role to its username, and has `human` if tasks may be assigned to one.

    A write that raises `TrackerUnavailable` may have been made, in whole or in part.
    """

    def __init__(
        self,
        base_url: str,
        project_id: int,
        users: Mapping[str, str],
        token_for: Callable[[str], str],
        *,
        pause: Pause = trio.sleep,
    ) -> None:
        self._transport = Transport(base_url, pause)
        self._project_id, self._users, self._token_for = project_id, users, token_for
        self._roles = {username: role for role, username in users.items() if role != HUMAN}
        self._prefix = f"vikunja:{project_id}/"
        self._info: Info | None = None

    async def check(self, role: str) -> None:
        async with self._project(role):
            pass

    async def create(self, role: str, draft: Card, key: str) -> Card:
        key = prose.digest(key)
        async with self._project(role) as project:
            # Looking for the key first spares parsing every description.
            marked = (task for task in await project.tasks() if key in task.description)
            task = next((t for t in marked if prose.from_html(t.description).key == key), None)
            task = task or await self._post(project, draft, key)
            await project.add_labels(task, draft.labels)
            # Anywhere else, somebody has moved it since.
            unplaced = project.board.bucket_of(task) in (None, project.board.view.default_bucket_id)
            if unplaced and not task.done:
                await project.move(task, draft.state)
            return await self._read(project, task.id)

    async def get(self, role: str, ref: str) -> Card:
        async with self._project(role) as project:
            return await self._read(project, self._id(ref))

    async def list(self, role: str) -> Sequence[Card]:
        async with self._project(role) as project:
            return [self._card(project, task) for task in await project.tasks()]

    async def update(self, role: str, ref: str, patch: Patch, expect_updated: str | None) -> Card:
        async with self._project(role) as project:
            task = await self._expected(project, ref, expect_updated)
            if fields := _edits(task, patch):
                await project.session.write(api.EDIT, task.id, **fields)
            if patch.labels is not None:
                await project.set_labels(task, patch.labels)
            return await self._read(project, task.id)

    async def assign(self, role: str, ref: str, to: str, expect_updated: str | None) -> Card:
        async with self._project(role) as project:
            task = await self._expected(project, ref, expect_updated)
            await project.assign(task, await self._user_id(project, to))
            return await self._read(project, task.id)

    async def transition(
        self, role: str, ref: str, state: CardState, expect_updated: str | None
    ) -> Card:
        async with self._project(role) as project:
            task = await self._expected(project, ref, expect_updated)
            await project.move(task, state)
            return await self._read(project, task.id)

    async def comment(self, role: str, ref: str, text: str, key: str) -> None:
        key = prose.digest(key)
        async with self._project(role) as project:
            if not self._has_comments:
                raise TrackerRefused("This Vikunja has comments switched off. Send mail instead.")
            remarks = await self._remarks(project, ref)
            if all(prose.from_html(remark.comment).key != key for remark in remarks):
                markup = prose.to_html(Prose(text, key=key))
                await project.session.write(api.COMMENT, self._id(ref), comment=markup)

    async def comments(self, role: str, ref: str) -> Sequence[Comment]:
        async with self._project(role) as project:
            return [
                Comment(utc(it.created), self._role(it.author), prose.from_html(it.comment).text)
                for it in await self._remarks(project, ref)
            ]

    async def changes_since(self, role: str, cursor: Mapping[str, str]) -> Changes:
        return changes(await self.list(role), cursor)

    async def aclose(self) -> None:
        await self._transport.aclose()

    @asynccontextmanager
    async def _project(self, role: str) -> AsyncIterator[Project]:
        """The board is read for each call, since a person may change it at any time."""
        session = Session(self._transport, self._project_id, role, self._token_for(role))
        with self._transport.deadline():
            self._info = self._info or await require_version(self._transport)
            yield Project(session, await require_board(session))

    async def _post(self, project: Project, draft: Card, key: str) -> Task:
        assignees = [await self._user_id(project, draft.assignee)] if draft.assignee else []
        made = await project.session.make(
            Task,
            api.CREATE,
            project.id,
            title=draft.title,
            description=prose.to_html(Prose(draft.description, draft.requirement_ref, key)),
            priority=draft.priority,
            due_date=draft.due or NO_DATE,
            bucket_id=project.board.buckets[draft.state],
            assignees=[{"id": id} for id in assignees],
        )
        return await project.task(made.id)

    async def _expected(self, project: Project, ref: str, updated: str | None) -> Task:
        task = await project.task(self._id(ref))
        self._card(project, task).expect(updated)
        return task

    async def _read(self, project: Project, id: int) -> Card:
        return self._card(project, await project.task(id))

    async def _remarks(self, project: Project, ref: str) -> Sequence[Remark]:
        task = await project.task(self._id(ref))
        if not self._has_comments:
            return []
        return await project.session.every(Page[Remark], api.COMMENTS, task.id)

    @property
    def _has_comments(self) -> bool:
        return self._info is not None and self._info.task_comments_enabled

    async def _user_id(self, project: Project, role: str) -> int:
        if role not in self._users:
            raise TrackerRefused(
                f"No Vikunja user stands for {role}. Assign the task to a role, or in Vikunja."
            )
        return await project.user_id(self._users[role])

    def _id(self, ref: str) -> int:
        if match := re.fullmatch(re.escape(self._prefix) + "([1-9][0-9]{0,17})", ref):
            return int(match[1])
        raise NotFound(f"There is no task {ref!r}. List the tasks to find its number.")

    def _role(self, user: User | None) -> str:
        return self._roles.get(user.username, HUMAN) if user else HUMAN

    def _card(self, project: Project, task: Task) -> Card:
        description = prose.from_html(task.description)
        assignees = [self._role(user) for user in task.assignees or []]
        return Card(
            ref=f"{self._prefix}{task.id}",
            title=task.title,
            description=description.text,
            requirement_ref=description.requirement,
            # A person who joins a role on a task does not take it away.
            assignee=min(assignees, key=lambda role: (role == HUMAN, role), default=None),
            state=project.board.state_of(task),
            priority=task.priority,
            due=task.due,
            labels=sorted({label.title for label in task.labels or []}),
            url=f"{self._transport.url}/tasks/{task.id}",
        )


def _edits(task: Task, patch: Patch) -> dict[str, object]:
    old = prose.from_html(task.description)
    markup = None
    requirement = patch.requirement_ref or old.requirement
    if patch.description not in (None, old.text):
        markup = prose.to_html(Prose(patch.description or "", requirement, old.key))
    elif requirement and requirement != old.requirement:
        markup = prose.with_requirement(task.description, requirement)
    fields = {
        "title": patch.title,
        "description": markup,
        "priority": patch.priority,
        "due_date": NO_DATE if patch.due == "" else patch.due,
    }
    return {name: value for name, value in fields.items() if value is not None}
