"""The brief: what a person needs to know after a night away."""

from typing import Annotated, Literal

from msgspec import Meta

from mosaic_schema.egress import Spent
from mosaic_schema.requirements import Source
from mosaic_schema.wire import Id, Limit, Reply, Scoped, Seq

#: By the kind of its event, the name under which the brief counts each trouble.
TROUBLES = {
    "restart.ordered": "restarts",
    "stall.reminded": "reminders",
    "turn.failed": "failed turns",
    "loop.seen": "loops",
    "landing.returned": "returned landings",
    "landing.flaky": "flaky test runs",
    "landing.undone": "undone landings",
    "host.refused": "refused hosts",
    "cap.reached": "caps reached",
}


class AskBrief(Scoped):
    since: Annotated[Id, Meta(description="An ISO date or time. By default a day ago.")] | None = (
        None
    )
    limit: (
        Annotated[Limit, Meta(description="For `needsYou`, `stuck` and `claims`. By default 20.")]
        | None
    ) = None


class AskList(Scoped):
    skip: Seq | None = None
    limit: Annotated[Limit, Meta(description="By default 20.")] | None = None


class Item(Reply):
    business: str
    kind: str
    id: Annotated[str, Meta(description="Of whatever `kind` names.")]
    at: str
    text: Annotated[str, Meta(description="An agent's words stand in quotation marks.")]


Reason = Literal[
    "approval", "question", "landing", "review", "blocked", "trouble", "request", "task",
    "stalled", "mail",
]  # fmt: skip


class Listed(Item):
    reason: Annotated[Reason, Meta(description="Why it is on its list, in a word for people.")]
    who: Annotated[str, Meta(description="The role that it comes from, or is about.")] | None = None


class Listing(Reply):
    """A page of a list. The next one starts at `skip` plus the number of `items`."""

    items: list[Listed]
    total: int
    more: bool


class Landed(Item):
    """The size is null if a person merged it before the bus had looked at it."""

    commit: str
    files: int | None = None
    added: int | None = None
    removed: int | None = None
    title: str = ""
    branch: str | None = None
    reviewer: str | None = None
    suites: Annotated[str, Meta(description="What the bus's own run of them gave.")] | None = None
    flaky: Annotated[str, Meta(description="What passed only on a second try.")] | None = None
    pull_request: str | None = None
    differs: Annotated[bool, Meta(description="The forge merged an untested tree.")] = False


class Progress(Reply):
    """What became of one requirement. Cancelled tasks are in neither count."""

    business: str
    requirement: Annotated[str, Meta(description="Null for work under none.")] | None
    done: int
    tasks: int
    gist: Annotated[str, Meta(description="The start of its text, if it has one.")] | None
    dropped: bool
    landed: list[Landed]
    waiting: Annotated[list[Item], Meta(description="Each open task, or the lack of one.")]
    ended: Annotated[list[Item], Meta(description="Cancelled, undone, or closed unlanded.")]
    decided: Annotated[list[Item], Meta(description="By a role or an arbiter, without you.")]
    guessed: list[Item]
    spent: Spent
    source: Source | None = None


class Brief(Reply):
    """`needsYou`, `stuck` and `claims` are the first pages of their lists. Each has its total."""

    since: str
    needs_you: list[Listed]
    landed: list[Landed]
    stuck: list[Listed]
    requirements: list[Progress]
    tokens: int
    cost_usd: float | None
    seen: Annotated[dict[str, int], Meta(description="How often the bus saw each kind of trouble.")]
    claims: Annotated[list[Listed], Meta(description="What agents say, which nobody has checked.")]
    unpriced: Annotated[dict[str, int], Meta(description="Tokens with no price, by model.")]
    needs_you_total: int = 0
    stuck_total: int = 0
    claims_total: int = 0
    landed_total: int = 0
