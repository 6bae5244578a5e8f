"""What a run may reach on the network, and the tokens that it uses there."""

import math
from typing import Annotated, Literal

from msgspec import Meta, field

from mosaic_schema.activity import UnixTime
from mosaic_schema.wire import Id, Reply, Request, Scoped

#: measured: the reply's own figures. cut, unread: estimated from the length of a reply that ended
#: early, or that had no figures. reported: the harness's figures, where there is no route.
Source = Literal["measured", "cut", "unread", "reported"]

Host = Annotated[str, Meta(min_length=1, max_length=300)]
Tokens = Annotated[int, Meta(ge=0, le=10**12)]
Unit = Literal["tokens", "dollars"]

#: Stands among the names of models, for the tokens that have no price.
SUBSCRIPTION = "a subscription"
#: What a token costs beside one of fresh input, at most vendors.
CACHED_PER_TOKEN, OUTPUT_WEIGHT = 10, 5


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
    written_for_hour_tokens: Annotated[Tokens, Meta(description="Of those written.")] = 0
    web_searches: Tokens = 0
    service: Annotated[dict[str, Id], Meta(description="Its `service_tier` or `speed`.")] = field(
        default_factory=dict
    )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.cached_tokens + self.output_tokens

    @property
    def capped_tokens(self) -> int:
        """What it counts against a cap on tokens."""
        cached = math.ceil(self.cached_tokens / CACHED_PER_TOKEN)
        return self.input_tokens + cached + self.output_tokens

    @property
    def size(self) -> int:
        """The tokens of fresh input that would cost about as much."""
        return self.capped_tokens + (OUTPUT_WEIGHT - 1) * self.output_tokens


class Amount(Request):
    tokens: Annotated[int, Meta(ge=0)] = 0
    dollars: Annotated[float, Meta(ge=0)] = 0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.dollars + other.dollars)

    def of(self, unit: Unit) -> float:
        return self.tokens if unit == "tokens" else self.dollars


class Account(Request):
    uses: list[Use] = field(default_factory=list)
    asking: Annotated[bool, Meta(description="A request to the model is waiting.")] = False
    reserved: Annotated[Amount, Meta(description="For all that is not counted yet.")] = field(
        default_factory=Amount
    )
    wanted: Annotated[Amount, Meta(description="For the request that is waiting.")] = field(
        default_factory=Amount
    )


class Budget(Reply):
    """`left` and `dollars_left` are the run's share of today's caps, should the daemon go away."""

    left: Annotated[int, Meta(description="In tokens. Null without a cap.")] | None = None
    refusal: Annotated[str, Meta(description="Why no request may go.")] | None = None
    dollars_left: float | None = None
    admitted: Annotated[bool, Meta(description="What was wanted is reserved.")] = False
    rate: Annotated[
        float, Meta(description="Dollars for a token of input, by the measured uses or by a guess.")
    ] = 0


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
    zone: (
        Annotated[Id, Meta(description="Whose days `byDay` has. By default the daemon's.")] | None
    ) = None


class Spent(Reply):
    tokens: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: Annotated[float, Meta(description="Of the tokens that have a price.")] | None = None
    estimated_tokens: int = 0
    reported_tokens: int = 0
    unpriced_tokens: Annotated[
        int, Meta(description="A subscription's, or an unknown model's.")
    ] = 0


class Cap(Reply):
    business: str
    role: Annotated[str, Meta(description="`all` for the business's own cap.")]
    used: int | float
    limit: int | float
    project: (
        Annotated[str, Meta(description="Where it holds. Null if it does in every project.")] | None
    ) = None
    unit: Unit = "tokens"


class Usage(Reply):
    total: Spent
    by_role: dict[str, Spent]
    by_task: dict[str, Spent]
    by_day: dict[str, Spent]
    caps: Annotated[list[Cap], Meta(description="As they stand today.")]
    by_requirement: dict[str, Spent]
    unpriced: Annotated[
        dict[str, int],
        Meta(description="Tokens with no price, by `a subscription` or their model."),
    ]
