"""Approvals that the human gives ahead of time."""

from typing import Annotated, Literal

from msgspec import Meta

from mosaic_schema.decisions import ActionName, DecisionState, Lifetime
from mosaic_schema.wire import Id, Line, Reply, Scoped, Text

#: What a standing approval of landings can cover, besides the ordinary change.
Also = Literal["changed-tests", "untested"]


class GrantStanding(Scoped):
    role: Id
    action: ActionName
    target: Annotated[Line, Meta(description="A glob that the whole target must match.")]
    uses: Annotated[int, Meta(ge=1, le=10_000)]
    seconds: Lifetime
    note: Text | None = None
    also: Annotated[list[Also], Meta(max_length=2, description="For landings.")] | None = None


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
    also: list[Also] | None = None


class Standings(Reply):
    approvals: list[Standing]
