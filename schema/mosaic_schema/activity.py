"""What a run is doing, and how its turns went."""

from typing import Annotated, Literal

from msgspec import Meta

from mosaic_schema.wire import Line, Reply, Request, Seconds, Seq, Text

State = Literal["starting", "working", "idle", "waiting", "limited", "stalled", "paused"]
FailureKind = Literal["rate-limit", "usage-limit", "login", "server", "conversation", "other"]

UnixTime = Annotated[float, Meta(ge=0, le=2**35, description="Seconds since 1970.")]
#: It goes on a command line, so it cannot start like a flag.
ConversationId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,199}\Z")]


class Signal(Request):
    state: Literal["working", "idle", "waiting", "limited"]
    note: Annotated[Line, Meta(description="What it waits for, or what limits it.")] | None = None


class Failure(Request):
    """An error of the model's API that ended a turn."""

    at: UnixTime
    detail: Line
    kind: Annotated[FailureKind, Meta(description="By default, read from `detail`.")] | None = None
    resets_at: UnixTime | None = None


class Conversation(Request):
    id: ConversationId
    resumed: bool


class Turn(Request):
    """One turn of a headless run, with the harness's own figures."""

    number: Seq
    seconds: Annotated[float, Meta(ge=0, le=2**35)]
    input_tokens: Annotated[Seq, Meta(description="Without those read from a cache.")]
    cached_tokens: Seq
    output_tokens: Seq
    cost_usd: Annotated[float, Meta(ge=0, le=10**9)] | None = None


class AwaitTurn(Request):
    after: Annotated[Seq, Meta(description="The `id` of the run's last turn.")] | None = None
    fresh: Annotated[bool, Meta(description="Resume nothing of an earlier run.")] | None = None
    wait_seconds: Seconds | None = None


class GitTarget(Reply):
    """Where a role's clone is to be for a turn: on a branch, or at a commit."""

    key: Annotated[str, Meta(description="The task and its review round.")]
    base: Annotated[str, Meta(description="Where work lands, if not on the default.")] | None
    branch: str | None = None
    commit: str | None = None
    is_new: Annotated[bool, Meta(description="A branch of that name is not the task's.")] = False


class TurnOrder(Reply):
    """One turn of a headless run. Its texts are for the model to read."""

    id: int
    heading: str
    background: Annotated[str, Meta(description="Only for a conversation that starts now.")]
    mail: str
    conversation: Annotated[str, Meta(description="The one to resume.")] | None
    git: GitTarget | None


class NextTurn(Reply):
    turn: TurnOrder | None = None


class FinishTurn(Request):
    last_words: Annotated[Text, Meta(description="What the agent said last.")] | None = None


class Holdings(Reply):
    text: Annotated[str, Meta(description="For the model to read.")]
    unfinished: Annotated[bool, Meta(description="Whether any of it waits for this role.")]
