"""What a run is doing, and how its turns went."""

from typing import Annotated, Literal

from msgspec import Meta

from mosaic_schema.wire import Line, Reply, Request, Seq

State = Literal["starting", "working", "idle", "waiting", "limited", "stalled", "paused"]
FailureKind = Literal["rate-limit", "usage-limit", "login", "server", "other"]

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


class Holdings(Reply):
    text: Annotated[str, Meta(description="For the model to read.")]
    unfinished: Annotated[bool, Meta(description="Whether any of it waits for this role.")]
