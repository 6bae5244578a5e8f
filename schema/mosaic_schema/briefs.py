"""The brief: what a person needs to know after a night away."""

from typing import Annotated

from msgspec import Meta

from mosaic_schema.wire import Id, Reply, Scoped


class AskBrief(Scoped):
    since: Annotated[Id, Meta(description="An ISO date or time. By default a day ago.")] | None = (
        None
    )


class Item(Reply):
    business: str
    kind: str
    id: Annotated[str, Meta(description="Of the decision, message, task or role.")]
    at: str
    text: Annotated[str, Meta(description="An agent's words stand in quotation marks.")]


class Progress(Reply):
    business: str
    requirement: str
    done: int
    tasks: int


class Brief(Reply):
    since: str
    needs_you: list[Item]
    landed: list[Item]
    stuck: list[Item]
    requirements: list[Progress]
    tokens: int
    cost_usd: float | None
    seen: Annotated[dict[str, int], Meta(description="How often the bus saw each kind of trouble.")]
    claims: Annotated[list[Item], Meta(description="What agents say, which nobody has checked.")]
