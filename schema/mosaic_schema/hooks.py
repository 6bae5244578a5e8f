"""What a harness's hooks ask of the bus."""

from typing import Annotated, Literal

from msgspec import Meta

from mosaic_schema.mail import Since
from mosaic_schema.wire import Id, Reply, Request, Seconds, Text

#: At turn-end and idle the agent would stop or has stopped, so mail given then is a wake-up.
Moment = Literal["session-start", "turn-start", "after-tool", "turn-end", "idle"]
Subagent = Annotated[bool, Meta(description="From a sub-agent, which is given no mail.")]


class ToolCall(Request):
    cwd: Text | None = None
    command: Annotated[str, Meta(description="Shell text that is about to run.")] | None = None
    paths: Annotated[list[Text], Meta(description="Files about to be changed.")] | None = None
    subagent: Subagent | None = None


class Nudge(Request):
    moment: Moment
    wait_seconds: Seconds | None = None
    waiting_since: Since | None = None
    call: Annotated[Id, Meta(description="A digest of the tool call and its result.")] | None = None
    subagent: Subagent | None = None


class Nudged(Reply):
    text: Annotated[str, Meta(description="For the model to read.")] | None = None
