"""The brief: what a person needs to know after a night away."""

from typing import Annotated

from msgspec import Meta

from mosaic_schema.egress import Spent
from mosaic_schema.wire import Id, Reply, Scoped


class AskBrief(Scoped):
    since: Annotated[Id, Meta(description="An ISO date or time. By default a day ago.")] | None = (
        None
    )


class Item(Reply):
    business: str
    kind: str
    id: Annotated[str, Meta(description="Of whatever `kind` names.")]
    at: str
    text: Annotated[str, Meta(description="An agent's words stand in quotation marks.")]


class Landed(Item):
    """The size is null if a person merged it before the bus had looked at it."""

    commit: str
    files: int | None = None
    added: int | None = None
    removed: int | None = None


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


class Brief(Reply):
    since: str
    needs_you: list[Item]
    landed: list[Landed]
    stuck: list[Item]
    requirements: list[Progress]
    tokens: int
    cost_usd: float | None
    seen: Annotated[dict[str, int], Meta(description="How often the bus saw each kind of trouble.")]
    claims: Annotated[list[Item], Meta(description="What agents say, which nobody has checked.")]
    unpriced: Annotated[dict[str, int], Meta(description="Tokens with no price, by model.")]
