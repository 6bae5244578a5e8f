"""Approvals that the human gives ahead of time."""

from typing import Annotated

from msgspec import Meta

from mosaic_schema.decisions import ActionName, DecisionState, Lifetime
from mosaic_schema.wire import Id, Line, Reply, Scoped, Text


class GrantStanding(Scoped):
    role: Id
    action: ActionName
    target: Annotated[Line, Meta(description="A glob that the whole target must match.")]
    uses: Annotated[int, Meta(ge=1, le=10_000)]
    seconds: Lifetime
    note: Text | None = None


class Standing(Reply):
    """A standing approval. Its id is that of the decision that each use is logged against."""

    id: str
    business: str
    role: str
    action: str
    target: str
    uses: int
    used: int
    until: str
    state: DecisionState


class Standings(Reply):
    approvals: list[Standing]
