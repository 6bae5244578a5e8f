"""The base of every request and reply, and the Varlink envelopes that carry them."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from mosaic_schema import limits

Text = Annotated[str, Meta(min_length=1)]
Line = Annotated[str, Meta(min_length=1, max_length=1000)]
Id = Annotated[str, Meta(min_length=1, max_length=200)]
Seq = Annotated[int, Meta(ge=0, le=2**62)]
Limit = Annotated[int, Meta(ge=1, le=limits.LIST_ITEMS)]
Seconds = Annotated[float, Meta(ge=0, le=limits.WAIT_SECONDS)]

#: Senders and recipients that are not role instances.
HUMAN = "human"
EVERYONE = "all"
BUS = "bus"


#: Beside the parameters: the id that a harness gave the tool call. A report records it.
CALL_ID = "io.mosaicbus.callId"


class Request(Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """What a caller sends. Closed, so that nothing it says can pass for identity or authority."""


class Reply(Struct, rename="camel"):
    """What the daemon answers. Open, so that an old client reads a newer daemon."""


class Nothing(Request):
    """No parameters."""


class Done(Reply):
    """The call succeeded and has nothing to tell."""


class Scoped(Request, kw_only=True):
    """An operator's request. With one business configured, it need not be named."""

    business: Id | None = None


class Call(Request):
    method: str
    parameters: msgspec.Raw = msgspec.Raw(b"{}")
    more: bool | None = None
    oneway: bool | None = None
    upgrade: bool | None = None
    call_id: Id | None = msgspec.field(name=CALL_ID, default=None)


class Answer(Reply):
    parameters: msgspec.Raw = msgspec.Raw(b"{}")
    error: str | None = None
    continues: bool = False


def frame(envelope: dict[str, Any]) -> bytes:
    return msgspec.json.encode(envelope) + b"\0"
