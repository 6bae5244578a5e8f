"""The screens on which the human reads a change, and gives a verdict on it."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

from textual.binding import Binding, BindingType

from mosaic_broker.busctl.watch import pages
from mosaic_broker.busctl.watch.dialogs import Confirming, Dialog, Writing
from mosaic_broker.busctl.watch.scope import Scope
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.host.places import Places
from mosaic_schema.git import Diff
from mosaic_schema.inert import one_line
from mosaic_schema.tasks import Task, Verdict


class Diffing(Dialog):
    def __init__(self, places: Places, read: Callable[[LocalBus], Diff]) -> None:
        super().__init__(places, "The change", partial(pages.sentence, "Reading…"))
        self._read = read

    def on_mount(self) -> None:
        self.fill(lambda bus: partial(pages.diff, self._read(bus)))


class Reviewing(Dialog):
    """A task. Its verdict is for the candidate that was under review when it was opened."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("d", "diff", "", priority=True),
        Binding("a", "approve", "", priority=True),
        Binding("c", "ask_for_changes", "", priority=True),
    ]

    def __init__(self, scope: Scope, task: Task) -> None:
        super().__init__(scope.places, f"Task {task.ref}", partial(pages.task, task))
        self._shown, self._project = task, scope.project
        awaited = task.state == "in-review" and task.rounds and not task.rounds[-1].verdict
        self._candidate = task.rounds[-1].candidate if awaited else None

    def hints(self) -> dict[str, str]:
        hints = {"d": "change"} if self._shown.rounds else {}
        return (
            hints
            | ({"a": "approve", "c": "ask for changes"} if self._candidate else {})
            | {"Esc": "close"}
        )

    def on_mount(self) -> None:
        task, project = self._shown, self._project
        self.fill(
            lambda bus: partial(
                pages.task, bus.get_task(task.ref, business=task.business, project=project)
            )
        )

    async def action_diff(self) -> None:
        if self._shown.rounds:
            await self.app.push_screen(Diffing(self.places, self._diff))

    async def action_approve(self) -> None:
        if self._candidate:
            words = f"Your verdict is for the candidate {one_line(self._candidate)}."
            asking = Confirming(
                self.places, "Approve it?", words, partial(self._give, "approve", None)
            )
            await self.app.push_screen(asking, self.finish)

    async def action_ask_for_changes(self) -> None:
        if self._candidate:
            layout = partial(pages.task, self._shown)
            asking = Writing(
                self.places, "What must change?", layout, partial(self._give, "changes")
            )
            await self.app.push_screen(asking, self.finish)

    def _diff(self, bus: LocalBus) -> Diff:
        return bus.diff(self._shown.ref, business=self._shown.business, project=self._project)

    def _give(self, verdict: Verdict, note: str | None, bus: LocalBus) -> str:
        task, project = self._shown, self._project
        candidate = self._candidate or ""
        bus.give_verdict(
            task.ref, verdict, candidate, note, business=task.business, project=project
        )
        return f"Verdict {verdict}: {one_line(task.title, 100)}"
