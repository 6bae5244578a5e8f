"""Decisions, and the actions that wait on them."""

from typing import Annotated, Literal

from msgspec import Meta, field

from mosaic_schema.actions import ACTIONS, ActionClass, Domain
from mosaic_schema.git import Changeset
from mosaic_schema.mail import Approval, Message
from mosaic_schema.wire import Id, Line, Reply, Request, Seconds, Seq, Text

#: An action's decision goes from open to approved, then spent or lapsed, or to denied. A question
#: goes from open to answered. Either may be withdrawn or expire while it is open.
DecisionState = Literal[
    "open", "approved", "spent", "lapsed", "denied", "answered", "withdrawn", "expired"
]
#: What follows from an answer. The rule that raises a decision sets it, and no request can.
DecisionKind = Literal[
    "question", "approval", "launch", "revoke", "standing", "host", "cap",
    "landing", "landing-host", "conflict", "rounds", "stall", "issue",
]  # fmt: skip
ActionName = Annotated[Id, Meta(description=f"One of: {', '.join(ACTIONS)}.")]
Lifetime = Annotated[
    float, Meta(gt=0, le=366 * 24 * 3600, description="Close it unanswered after this long.")
]


class Option(Request):
    """One possible answer. Only the daemon's own options can approve anything."""

    key: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,39}$(?!\n)")]
    text: Line
    approves: bool | None = None


Options = Annotated[list[Option], Meta(min_length=2, max_length=9)]


class Decision(Reply):
    """A question for an arbiter or the human, with its answer once there is one."""

    seq: int
    id: str
    at: str
    business: str
    project: str | None
    raised_by_role: str
    raised_by_run: str | None
    class_: ActionClass = field(name="class")
    action: str | None
    target: str | None
    route_to: str
    question: str
    options: list[Option]
    recommendation: str | None
    task_ref: str | None
    requirement_ref: str | None
    supersedes: str | None
    expires_at: str | None
    state: DecisionState
    seen: bool
    closed_at: str | None
    closed_by: str | None
    choice: str | None
    note: str | None
    lapses_at: str | None
    kind: DecisionKind
    change: Annotated[Changeset, Meta(description="As the bus itself found it.")] | None = None
    outcome: (
        Annotated[
            str, Meta(description="Of a closed landing: how it really ended, in a few words.")
        ]
        | None
    ) = None
    outcome_note: Annotated[str, Meta(description="Why. It may quote a suite's output.")] | None = (
        None
    )


class Act(Request):
    action: ActionName
    target: Annotated[Line, Meta(description="Exactly what it is done to. Approvals bind to it.")]
    decision: Approval | None = None
    reason: Annotated[Text, Meta(description="Why, for whoever decides.")] | None = None
    expires_in_seconds: Lifetime | None = None


class Allowed(Reply):
    action: str
    target: str
    class_: ActionClass = field(name="class")
    decision: str | None


class Ask(Request):
    question: Text
    options: Options
    recommendation: Annotated[Id, Meta(description="The key of the option you would choose.")]
    domain: (
        Annotated[Domain, Meta(description="Asks that arbiter. Leave out to ask the human.")] | None
    ) = None
    task_ref: Id | None = None
    requirement_ref: Id | None = None
    supersedes: Annotated[Id, Meta(description="An open question that this replaces.")] | None = (
        None
    )
    expires_in_seconds: Lifetime | None = None


class Decide(Request):
    question: Text
    options: Options
    choice: Annotated[Id, Meta(description="The key of the option you chose.")]
    note: Text | None = None
    task_ref: Id | None = None
    requirement_ref: Id | None = None


class AwaitOutcome(Request):
    id: Id
    wait_seconds: Annotated[Seconds, Meta(description="Wait this long while open.")] | None = None


class Resolve(Request):
    id: Id
    choice: Annotated[Id, Meta(description="The key of one of the decision's options.")]
    note: Text | None = None


class AnswerInWords(Request):
    id: Id
    text: Text


class Withdraw(Request):
    id: Id
    note: Text | None = None


class Open(Request):
    id: Id


class ListDecisions(Request):
    after: Seq | None = None


class Decisions(Reply):
    decisions: list[Decision]
    more: bool = False


class Opened(Reply):
    decision: Decision
    related: list[Message]
