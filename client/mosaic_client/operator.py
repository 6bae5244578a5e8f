"""The operator's client."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from mosaic_client import runtime
from mosaic_client.blocking import Link, all_messages, all_tasks
from mosaic_schema.briefs import AskList, Listing
from mosaic_schema.errors import UnknownName
from mosaic_schema.limits import LIST_ITEMS
from mosaic_schema.mail import Message
from mosaic_schema.methods import Method
from mosaic_schema.operator import Operator
from mosaic_schema.runs import RoleStatus
from mosaic_schema.tasks import State, Task
from mosaic_schema.timeline import Event, ReadLog
from mosaic_schema.wire import HUMAN


class OperatorClient(Operator, Link):
    """The operator interface as plain calls: `OperatorClient().send("pm", "Start.")`.

    It works for the daemon's user, outside any run. Every failure is a `Refusal`. By default it
    does not wait for an absent daemon; `patience` is how many seconds it should.
    """

    def __init__(self, path: str | None = None, *, patience: float = 0.0) -> None:
        if path is None:
            folder = runtime.folder()
            runtime.check(folder)
            path = str(runtime.operator_socket(folder))
        super().__init__(path, patience=patience)

    def events(
        self, request: ReadLog, advance: Callable[[int, int], None] = lambda *_: None
    ) -> Iterator[Event]:
        """Every page of the log. `advance` is told how far it has come, and of how far."""
        while True:
            page = self.call(Operator.log, request)
            yield from page.events
            advance(page.after + page.after_report, page.end)
            if not page.more:
                return
            request = replace(request, after=page.after, after_report=page.after_report)

    def listed(
        self, method: Method[..., Listing], business: str | None = None, most: int | None = None
    ) -> Listing:
        """The first `most` of one of the human's lists, or else all of it."""
        found = Listing([], 0, True)
        while found.more and (most is None or len(found.items) < most):
            limit = min(most - len(found.items), LIST_ITEMS) if most else LIST_ITEMS
            page = self.call(method, AskList(len(found.items), limit, business=business))
            found = Listing(found.items + page.items, page.total, page.more)
        return found

    def message(self, id: str) -> Message:
        return self.thread(id, limit=1).messages[0]

    def role_status(self, role: str, business: str | None = None) -> RoleStatus:
        """One role's part of `status`."""
        team = self.status(business=business).roles
        match [found for found in team if found.role == role]:
            case [found]:
                return found
            case []:
                names = ", ".join(dict.fromkeys(found.role for found in team))
                raise UnknownName(f"There is no role {role!r}. Use one of {names}.")
            case _:
                raise UnknownName(f"Several businesses have a {role}. Name one with --business.")

    def boards(
        self,
        business: str | None = None,
        project: str | None = None,
        assignee: str | None = None,
        state: State | None = None,
    ) -> list[Task]:
        """The tasks of every project, or of those that are named."""
        known = self.status(business=business).projects
        boards = [(name, id) for name in known for id in known[name] if project in (None, id)]
        if project and not boards:
            ids = ", ".join(id for ids in known.values() for id in ids)
            raise UnknownName(f"There is no project {project!r}. Use one of {ids}.")
        pages = (
            partial(self.list_tasks, assignee, state, business=b, project=p) for b, p in boards
        )
        return [task for page in pages for task in all_tasks(page)]

    def waiting_mail(self, role: str | None = None, business: str | None = None) -> list[Message]:
        """A role's unacknowledged mail. By default the human's, in every business.

        The notices of the human's open decisions are left out: the decisions stand for them.
        """
        holding = self.status(business=business).roles
        having = {found.business for found in holding if role in (None, HUMAN, found.role)}
        return [
            message
            for name in sorted(having) or [holding[0].business]
            for message in all_messages(partial(self.inbox, role, None, business=name))
            if not (message.to_role == HUMAN and message.decision and message.class_ == "DECISION")
        ]
