"""The verbs with which a person sees and steers tasks."""

from datetime import datetime
from functools import partial
from typing import Any, get_args

import click
from msgspec.structs import replace

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import connection, tell, verb, verb_group
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.views import phrases
from mosaic_broker.views.tables import print_table
from mosaic_client import rendering
from mosaic_client.console import text_or_stdin
from mosaic_schema.git import Diff
from mosaic_schema.inert import inert, one_line, quoted
from mosaic_schema.operator import Operator
from mosaic_schema.tasks import State, Task, Verdict
from mosaic_schema.timeline import ReadLog

#: In these states a landing moves on without a person, so `undo` waits.
_UNDER_WAY = ("queued", "checking", "tested", "proposing", "approved", "pushing")


def local_time(text: str) -> str:
    """An option's type: an ISO date or time, which without an offset is the operator's own."""
    return text and datetime.fromisoformat(text.strip()).astimezone().isoformat()


_reason_option = click.option("--reason", metavar="TEXT", help="Goes to its assignee.")
_after_option = click.option(
    "--after",
    multiple=True,
    metavar="REF",
    callback=lambda _, __, refs: list(refs) or None,
    help="A task that must be done first. Repeat it for more, or give '' for none.",
)


def _tell_task(task: Task) -> None:
    tell(task, rendering.task_line(task))


@verb("tasks", "tasks --state blocked", "tasks --assignee coder")
@click.option("--state", type=click.Choice(get_args(State)))
@click.option("--assignee", metavar="ROLE")
@params.only_business
@params.only_project
def tasks(assignee: str | None, state: State | None, **where: Any) -> None:
    """Show the board, and the files that are reserved."""
    bus = connection()
    found = bus.boards(assignee=assignee, state=state, **where)
    reserved = bus.list_reservations(business=where["business"]).reservations

    def draw() -> None:
        headings = ("Task", "State", "Assignee", "Progress", "Requirement", "Title")
        names = phrases.task_names(found)
        rows = []
        for task in phrases.in_board_order(found):
            name = names[task.business, task.ref]
            rows.append((name, *phrases.task_cells(task), task.requirement_ref, task.title))
        print_table(headings, rows, empty="There is no task.")
        pulls = [task for task in found if task.state != "done" and rendering.pull_request(task)]
        if pulls:
            print()
            for task in pulls:
                print(one_line(f"{names[task.business, task.ref]}: {rendering.pull_request(task)}"))
        if reserved:
            print()
            held = ((r.role, "shared" if r.shared else "exclusive", r.glob) for r in reserved)
            print_table(("Reserved by", "As", "Files"), held)

    tell({"tasks": found, "reservations": reserved}, draw)


task = verb_group(
    "task", "Create, change, review or close one task.", "task show 7", "task close 7"
)


@verb("task show 7", group=task)
@click.argument("ref")
@params.business_and_project
def show(ref: str, **where: str | None) -> None:
    """Show a task with its reviews and latest comments."""
    found = connection().get_task(ref, **where)
    tell(found, rendering.task(replace(found, due=phrases.due(found))))


@verb("task diff 7", group=task)
@click.argument("ref")
@params.business_and_project
def diff(ref: str, **where: Any) -> None:
    """Page through the change of a task's latest candidate."""
    found = connection().diff(ref, **where)
    tell(found, partial(page_diff, found))


def page_diff(found: Diff) -> None:
    lines = [*rendering.change(found.change), "", *inert(found.text).split("\n")]
    coloured = (click.style(line, fg=phrases.diff_colour(line)) for line in lines)
    click.echo_via_pager("\n".join(coloured))


@verb("task create 'Build the cart' --requirement REQ-7 --assignee coder", group=task)
@click.argument("title")
@click.option("--requirement", "requirement_ref", required=True, metavar="REF")
@click.option("--assignee", metavar="ROLE")
@click.option("--description", metavar="TEXT")
@click.option("--priority", type=click.IntRange(0, 5))
@click.option("--due", type=local_time, metavar="DATE")
@_after_option
@params.business_and_project
def create(**fields: Any) -> None:
    """Create a task. Its assignee gets it as mail."""
    _tell_task(connection().create_task(**fields))


@verb("task edit 7 --assignee cto --priority 4", group=task)
@click.argument("ref")
@click.option("--title")
@click.option("--description", metavar="TEXT")
@click.option("--requirement", "requirement_ref", metavar="REF")
@click.option("--assignee", metavar="ROLE", help="Frees the work lock.")
@click.option("--priority", type=click.IntRange(0, 5))
@click.option("--due", type=local_time, metavar="DATE", help="An empty one clears it.")
@_after_option
@params.business_and_project
def edit(**fields: Any) -> None:
    """Change a task's fields, or reassign it."""
    _tell_task(connection().update_task(**fields))


@verb("task comment 7 'See the invoice format.'", group=task)
@click.argument("ref")
@click.argument("text")
@params.business_and_project
def comment(ref: str, text: str, **where: str | None) -> None:
    """Comment on a task. TEXT `-` reads stdin."""
    _tell_task(connection().comment_on_task(ref, text_or_stdin(text), **where))


@verb("task verdict 7 approve --candidate 4f1c2d9", group=task)
@click.argument("ref")
@click.argument("verdict", type=click.Choice(get_args(Verdict)))
@click.option("--candidate", required=True, metavar="DIGEST")
@click.option("--note", metavar="TEXT")
@params.business_and_project
def verdict(**fields: Any) -> None:
    """Review a candidate yourself."""
    _tell_task(connection().give_verdict(**fields))


@verb("task close 7", "task close 7 --reason 'No longer needed.'", group=task)
@click.argument("ref")
@click.option("--reason", metavar="TEXT", help="Needed if it is unreviewed, or has not landed.")
@params.business_and_project
def close(ref: str, reason: str | None, **where: Any) -> None:
    """Close a task."""
    _tell_task(connection().move_task(ref, "done", reason, **where))


@verb("task cancel 7 --reason 'REQ-7 is dropped.'", group=task)
@click.argument("ref")
@_reason_option
@params.business_and_project
def cancel(ref: str, reason: str | None, **where: Any) -> None:
    """Give a task up, and call off its landing."""
    _tell_task(connection().move_task(ref, "cancelled", reason, **where))


@verb("task unblock 7 --reason 'Use the sandbox account.'", group=task)
@click.argument("ref")
@_reason_option
@params.business_and_project
def unblock(ref: str, reason: str | None, **where: Any) -> None:
    """Give a blocked task back to its assignee."""
    _tell_task(connection().move_task(ref, "todo", reason, **where))


@verb("task reopen 7 --reason 'The total is still wrong.'", group=task)
@click.argument("ref")
@_reason_option
@params.business_and_project
def reopen(ref: str, reason: str | None, **where: Any) -> None:
    """Take up a closed or cancelled task again."""
    _tell_task(connection().move_task(ref, "todo", reason, **where))


@verb("task retry 7", group=task)
@click.argument("ref")
@params.business_and_project
def retry(ref: str, **where: Any) -> None:
    """Try a stuck or returned candidate again, with no new review."""
    _tell_task(connection().retry_task(ref, **where))


@verb("task undo 7", "task undo 7 --reopen --note 'It rounds the total wrongly.'", group=task)
@click.argument("ref")
@click.option("--reopen", is_flag=True, help="Give the task back to its assignee afterwards.")
@click.option("--note", metavar="TEXT", help="What was wrong. It implies --reopen.")
@click.option("--no-wait", is_flag=True, help="Return before the revert has been tested.")
@params.business_and_project
def undo(ref: str, reopen: bool, note: str | None, no_wait: bool, **where: Any) -> None:
    """Take a landed task off the branch again.

    The revert is tested like any change, and needs no review. If it conflicts or fails, it becomes
    a task of its own.
    """
    bus = connection()
    found = bus.undo_task(ref, reopen=reopen or bool(note), note=note, **where)
    if not no_wait:
        with LocalBus() as listener:
            for _ in listener.stream(Operator.follow, ReadLog(subject=found.ref, last=1)):
                found = bus.get_task(ref, **where)
                if not found.landing or found.landing.state not in _UNDER_WAY:
                    break
    words = rendering.task_line(found)
    if found.landing and found.landing.note:
        words += f"\n{quoted(found.landing.note)}"
    tell(found, words)
