"""Tasks, their reviews, and reservations of files."""

from typing import Annotated, Literal

from msgspec import Meta

from mosaic_schema.git import Changeset
from mosaic_schema.mail import Approval, Key
from mosaic_schema.requirements import Cited
from mosaic_schema.wire import Id, Reply, Request, Seq, Text

State = Literal["todo", "in-progress", "in-review", "blocked", "done", "cancelled"]
#: `waiting` is for the answer to a decision, and `refused` for a remote that takes the push.
LandingState = Literal[
    "queued", "checking", "tested", "waiting", "blocked", "approved", "pushing", "retrying",
    "refused", "proposing", "proposed", "overdue", "landed", "undone", "returned",
]  # fmt: skip
#: How the note of a `returned` landing starts, if its task has changed and nothing has failed.
CALLED_OFF = "It was called off"
Verdict = Literal["approve", "changes"]

Ref = Annotated[Id, Meta(description="The task's number, or its whole reference.")]
Title = Annotated[str, Meta(min_length=1, max_length=250)]
Priority = Annotated[int, Meta(ge=0, le=5, description="0 is unset, and 5 the most urgent.")]
Due = Annotated[str, Meta(max_length=40, description="An ISO date or time, by default in UTC.")]
Labels = Annotated[list[Title], Meta(max_length=20)]
Expected = Annotated[Id, Meta(description="The task's `updated`. Refuses if it has changed since.")]
Candidate = Annotated[Id, Meta(description="A commit's hash. In a request, also a branch.")]
#: An empty name stands for no task, so that a command line can empty the list.
_Awaited = Annotated[str, Meta(max_length=200)]
After = Annotated[list[_Awaited], Meta(max_length=50, description="Tasks that must be done first.")]
Glob = Annotated[str, Meta(min_length=1, max_length=300)]


class Comment(Reply):
    """A remark on a task."""

    at: str
    role: str
    text: str


class Round(Reply):
    """One request for a review, with its verdict once there is one."""

    round: int
    candidate: str
    requested_by: str
    verdict: str | None = None
    reviewer: str | None = None
    note: str | None = None
    branch: str | None = None
    nothing_to_merge: bool | None = None
    author_note: Annotated[str, Meta(description="Not in a listing.")] | None = None


class Landing(Reply):
    """How far the bus has got with testing and merging a candidate."""

    state: LandingState
    candidate: str
    branch: str | None = None
    commit: (
        Annotated[str, Meta(description="The tested commit, and at last the one on the branch.")]
        | None
    ) = None
    decision: str | None = None
    note: str | None = None
    undoes: Annotated[str, Meta(description="The commit that is being reverted.")] | None = None
    change: Annotated[Changeset, Meta(description="The evidence. Not in a listing.")] | None = None
    pull_request: Annotated[str, Meta(description="Its address on the forge.")] | None = None


class Task(Reply):
    """A task as its tracker has it, with the queue's lock and review rounds."""

    ref: str
    title: str
    description: str
    requirement_ref: str | None
    assignee: str | None
    state: State
    priority: int
    due: str | None
    labels: list[str]
    url: str | None
    updated: str
    business: str
    lock: str | None
    rounds: list[Round]
    comments: list[Comment] | None = None
    landing: Landing | None = None
    after: list[str] | None = None
    waiting_for: (
        Annotated[list[str], Meta(description="Those of `after` that are not done.")] | None
    ) = None
    requirement: Annotated[Cited, Meta(description="Not in a listing.")] | None = None
    why_blocked: Annotated[str, Meta(description="Not in a listing.")] | None = None


class Tasks(Reply):
    tasks: list[Task]
    next: Annotated[int, Meta(description="Pass as `skip` for the rest.")] | None = None


class CreateTask(Request):
    title: Title
    requirement_ref: Annotated[Id, Meta(description="The requirement that the task serves.")]
    description: (
        Annotated[str, Meta(description="What to do, and how to tell it is done.")] | None
    ) = None
    assignee: Id | None = None
    priority: Priority | None = None
    due: Due | None = None
    labels: Labels | None = None
    key: Key | None = None
    decision: Approval | None = None
    after: After | None = None


class GetTask(Request):
    ref: Ref


class ListTasks(Request):
    assignee: Id | None = None
    state: State | None = None
    skip: Seq | None = None


class UpdateTask(Request):
    ref: Ref
    title: Title | None = None
    description: str | None = None
    labels: Labels | None = None
    requirement_ref: Id | None = None
    assignee: Id | None = None
    priority: Priority | None = None
    due: Due | None = None
    rescope: Annotated[bool, Meta(description="The edit changes what is to be built.")] | None = (
        None
    )
    reason: Annotated[Text, Meta(description="Why, for whoever must approve.")] | None = None
    expect_updated: Expected | None = None
    decision: Approval | None = None
    after: After | None = None


class MoveTask(Request):
    ref: Ref
    state: Literal["in-progress", "blocked", "done", "cancelled", "todo"]
    reason: Annotated[Text, Meta(description="For `blocked`, what you need.")] | None = None
    expect_updated: Expected | None = None
    decision: Approval | None = None


class CommentOnTask(Request):
    ref: Ref
    text: Text
    decision: Approval | None = None


class RequestReview(Request):
    ref: Ref
    candidate: Candidate
    reviewer: Annotated[Id, Meta(description="By default, each role that reviews.")] | None = None
    note: Text | None = None
    decision: Approval | None = None
    branch: (
        Annotated[Id, Meta(description="Where the candidate is. By default it is looked up.")]
        | None
    ) = None
    nothing_to_merge: Annotated[bool, Meta(description="The work is no commit.")] | None = None


class GiveVerdict(Request):
    ref: Ref
    verdict: Verdict
    candidate: Candidate
    note: Annotated[Text, Meta(description="Each finding, with its file and line.")] | None = None
    decision: Approval | None = None


class Reserve(Request):
    globs: Annotated[list[Glob], Meta(max_length=50, description="Relative to the project's top.")]
    shared: Annotated[bool, Meta(description="Others may reserve them as shared too.")] | None = (
        None
    )


class Unreserve(Request):
    globs: Annotated[list[Glob], Meta(description="As reserved. Leave out for all.")] | None = None


class Reservation(Reply):
    """A glob that a run holds until it releases it or ends."""

    business: str
    project: str
    role: str
    glob: str
    shared: bool
    at: str


class Reservations(Reply):
    reservations: list[Reservation]


# The operator's requests are the agents', with the business and project that no run implies.


class CreateTaskIn(CreateTask, kw_only=True):
    business: Id | None = None
    project: Id | None = None


class UndoTask(GetTask, kw_only=True):
    reopen: Annotated[bool, Meta(description="Reopens the task once it is undone.")] | None = None
    note: Annotated[Text, Meta(description="What was wrong, for its assignee.")] | None = None
    candidate: Annotated[Id, Meta(description="Refused if another has landed.")] | None = None
    business: Id | None = None
    project: Id | None = None


class GetTaskIn(GetTask, kw_only=True):
    business: Id | None = None
    project: Id | None = None


class ListTasksIn(ListTasks, kw_only=True):
    business: Id | None = None
    project: Id | None = None


class UpdateTaskIn(UpdateTask, kw_only=True):
    business: Id | None = None
    project: Id | None = None


class MoveTaskIn(MoveTask, kw_only=True):
    business: Id | None = None
    project: Id | None = None


class CommentOnTaskIn(CommentOnTask, kw_only=True):
    business: Id | None = None
    project: Id | None = None


class GiveVerdictIn(GiveVerdict, kw_only=True):
    round: Annotated[Seq, Meta(description="Refuses if a later one has begun.")] | None = None
    business: Id | None = None
    project: Id | None = None
