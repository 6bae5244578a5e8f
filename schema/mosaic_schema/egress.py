"""What a run may reach on the network, and the tokens that it uses there."""

from typing import Annotated, Literal

from msgspec import Meta, field

from mosaic_schema.activity import UnixTime
from mosaic_schema.wire import Id, Reply, Request, Scoped

#: measured: the reply's own figures. cut, unread: estimated from the length of a reply that ended
#: early, or that had no figures. reported: the harness's figures, where there is no route.
Source = Literal["measured", "cut", "unread", "reported"]

Host = Annotated[str, Meta(min_length=1, max_length=300)]
Tokens = Annotated[int, Meta(ge=0, le=10**12)]


class Use(Request):
    """One request to a model."""

    id: Id
    at: UnixTime
    source: Source
    input_tokens: Annotated[Tokens, Meta(description="Without those read from a cache.")] = 0
    cached_tokens: Tokens = 0
    output_tokens: Tokens = 0
    written_tokens: Annotated[Tokens, Meta(description="Of the input, written to a cache.")] = 0
    model: Id | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.cached_tokens + self.output_tokens


class Account(Request):
    uses: list[Use] = field(default_factory=list)
    asking: Annotated[bool, Meta(description="A request to the model is waiting.")] = False


class Budget(Reply):
    left: Annotated[int, Meta(description="Tokens for today. Null without a cap.")] | None = None
    refusal: Annotated[str, Meta(description="Why no request may go.")] | None = None


class Permits(Reply):
    hosts: list[str]


class RefuseHost(Request):
    host: Annotated[Host, Meta(description="The entry that would allow it.")]
    name: Annotated[Host, Meta(description="What was asked for, if it led there.")] | None = None


class HostRefused(Reply):
    advice: Annotated[str, Meta(description="For the agent.")]


class ApprovedHost(Reply):
    business: str
    role: str
    host: str
    at: str
    decision: str


class ApprovedHosts(Reply):
    hosts: list[ApprovedHost]


class WithdrawHost(Scoped):
    role: Id
    host: Host


class ReadUsage(Scoped):
    since: Annotated[Id, Meta(description="An ISO date or time.")] | None = None


class Spent(Reply):
    tokens: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: Annotated[float, Meta(description="Where a price is known.")] | None = None
    estimated_tokens: int = 0
    reported_tokens: int = 0


class Cap(Reply):
    business: str
    role: Annotated[str, Meta(description="`all` for the business's own cap.")]
    used: int
    limit: int
    project: (
        Annotated[str, Meta(description="Where it holds. Null if it does in every project.")] | None
    ) = None


class Usage(Reply):
    total: Spent
    by_role: dict[str, Spent]
    by_task: dict[str, Spent]
    by_day: dict[str, Spent]
    caps: Annotated[list[Cap], Meta(description="As they stand today.")]
