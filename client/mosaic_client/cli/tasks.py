"""The verbs for tasks and reviews."""

from argparse import Namespace
from functools import partial
from typing import Any, get_args

from mosaic_client import rendering
from mosaic_client.blocking import Client
from mosaic_client.cli.verbs import DECISION, NOTE, Output, argument, verb
from mosaic_client.console import text_or_stdin
from mosaic_client.paging import all_tasks
from mosaic_schema.tasks import State, Task, Verdict

_REF = argument("ref", help="the task's number or reference")
_CANDIDATE = argument("--candidate", required=True, metavar="DIGEST", help="a commit's hash")
_DESCRIPTION = argument("--description", metavar="TEXT")
_LABELS = argument("--label", dest="labels", action="append", metavar="LABEL")
_AFTER = argument("--after", action="append", metavar="REF", help="a task that must be done first")
_CHANGE = (
    argument("--reason", metavar="TEXT"),
    argument("--expect-updated", metavar="TOKEN", help="refuse if the task has changed since"),
    DECISION,
)


def _fields(options: Namespace) -> dict[str, Any]:
    """The options are named as the request's fields are."""
    return {name: value for name, value in vars(options).items() if name != "json"}


def _changed(task: Task) -> Output:
    return task, rendering.task_line(task)


@verb(
    "task create",
    "'Build the cart' --requirement REQ-7 --assignee coder",
    argument("title"),
    argument("--requirement", dest="requirement_ref", required=True, metavar="REF"),
    argument("--assignee", metavar="ROLE"),
    _DESCRIPTION,
    argument("--priority", type=int, choices=range(6)),
    argument("--due", metavar="DATE"),
    _LABELS,
    _AFTER,
    argument("--key", help="creating again with the same key makes nothing new"),
    DECISION,
)
def create(bus: Client, options: Namespace) -> Output:
    """Create a task."""
    return _changed(bus.create_task(**_fields(options)))


@verb(
    "task list",
    "--assignee coder --state todo",
    argument("--assignee", metavar="ROLE"),
    argument("--state", choices=get_args(State)),
)
def list_tasks(bus: Client, options: Namespace) -> Output:
    """List the project's tasks."""
    found = all_tasks(partial(bus.list_tasks, options.assignee, options.state))
    return {"tasks": found}, "\n".join(map(rendering.task_line, found)) or "There is no task."


@verb("task show", "7", _REF)
def show(bus: Client, options: Namespace) -> Output:
    """Show a task with its reviews and latest comments."""
    task = bus.get_task(options.ref)
    return task, rendering.task(task)


@verb("task start", "7", _REF, *_CHANGE)
def start(bus: Client, options: Namespace) -> Output:
    """Start a task of yours, which takes its work lock."""
    return _changed(bus.move_task(state="in-progress", **_fields(options)))


@verb("task block", "7 --reason 'I need the tax table.'", _REF, *_CHANGE)
def block(bus: Client, options: Namespace) -> Output:
    """Mark a task of yours blocked, and tell the delivery arbiter."""
    return _changed(bus.move_task(state="blocked", **_fields(options)))


@verb("task close", "7", _REF, *_CHANGE)
def close(bus: Client, options: Namespace) -> Output:
    """Close a task whose latest candidate is approved."""
    return _changed(bus.move_task(state="done", **_fields(options)))


@verb("task cancel", "7 --reason 'REQ-7 is dropped.'", _REF, *_CHANGE)
def cancel(bus: Client, options: Namespace) -> Output:
    """Give a task up."""
    return _changed(bus.move_task(state="cancelled", **_fields(options)))


@verb("task reopen", "7 --reason 'The total is still wrong.'", _REF, *_CHANGE)
def reopen(bus: Client, options: Namespace) -> Output:
    """Take up a closed or cancelled task again."""
    return _changed(bus.move_task(state="todo", **_fields(options)))


def _update(bus: Client, options: Namespace) -> Output:
    return _changed(bus.update_task(**_fields(options)))


@verb(
    "task edit", "7 --label ui", _REF, argument("--title"), _DESCRIPTION, _LABELS, _AFTER, *_CHANGE
)
def edit(bus: Client, options: Namespace) -> Output:
    """Reword or label a task, or set what it waits for ('' for nothing)."""
    return _update(bus, options)


@verb(
    "task rescope",
    "7 --description 'Without discounts.' --reason 'They need REQ-9.'",
    _REF,
    argument("--title"),
    _DESCRIPTION,
    argument("--requirement", dest="requirement_ref", metavar="REF"),
    *_CHANGE,
)
def rescope(bus: Client, options: Namespace) -> Output:
    """Change what a task is to build."""
    return _changed(bus.update_task(rescope=True, **_fields(options)))


@verb("task assign", "7 coder", _REF, argument("assignee"), *_CHANGE)
def assign(bus: Client, options: Namespace) -> Output:
    """Assign a task, or reassign it, which frees its work lock."""
    return _update(bus, options)


@verb("task schedule", "7 2027-01-31", _REF, argument("due", help="or '' for none"), *_CHANGE)
def schedule(bus: Client, options: Namespace) -> Output:
    """Set a task's due date."""
    return _update(bus, options)


@verb("task prioritise", "7 4", _REF, argument("priority", type=int, choices=range(6)), *_CHANGE)
def prioritise(bus: Client, options: Namespace) -> Output:
    """Set a task's priority, from 0 to 5."""
    return _update(bus, options)


@verb("task comment", "7 'The tax table is in docs/.'", _REF, argument("text"), DECISION)
def comment(bus: Client, options: Namespace) -> Output:
    """Comment on a task."""
    return _changed(bus.comment_on_task(options.ref, text_or_stdin(options.text), options.decision))


@verb(
    "review request",
    '7 --candidate "$(git rev-parse HEAD)"',
    _REF,
    _CANDIDATE,
    argument("--branch", help="by default, the one that has the candidate"),
    argument("--nothing-to-merge", action="store_const", const=True, help="the work is no commit"),
    argument("--reviewer", metavar="ROLE", help="by default, each role that reviews"),
    NOTE,
    DECISION,
)
def request_review(bus: Client, options: Namespace) -> Output:
    """Ask for a review of your work on a task."""
    return _changed(bus.request_review(**_fields(options)))


@verb(
    "review verdict",
    "7 changes --candidate 4f1c2d9 --note 'cart.py:12 adds floats.'",
    _REF,
    argument("verdict", choices=get_args(Verdict)),
    _CANDIDATE,
    NOTE,
    DECISION,
)
def give_verdict(bus: Client, options: Namespace) -> Output:
    """Give a verdict on the candidate under review."""
    return _changed(bus.give_verdict(**_fields(options)))
