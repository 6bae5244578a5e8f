"""A landing's life, and the row that each of its steps is."""

from typing import Literal

from msgspec import Struct

from mosaic_broker.rules.lifecycles import Lifecycle
from mosaic_schema.git import Changeset
from mosaic_schema.tasks import Landing, LandingState

Stage = Literal[
    "queued", "checking", "held", "asked", "approved", "pushing", "refused", "landed", "returned"
]
Event = Literal[
    "check", "hold", "resume", "ask", "approve", "push", "miss", "refuse", "arrive", "return"
]

#: A person may merge the candidate by hand, and its author may withdraw it, at any stage.
_ENDS: dict[Event, Stage] = {"arrive": "landed", "return": "returned"}
#: After a crash a check or a push starts again. A check follows whenever the branch has moved.
_GOES_ON: dict[Event, Stage] = {"check": "checking", "push": "pushing"}
LANDING = Lifecycle[Stage, Event](
    {
        "queued": _GOES_ON | _ENDS,
        "checking": {"hold": "held", "ask": "asked", "approve": "approved", **_GOES_ON, **_ENDS},
        "held": {"resume": "queued", **_GOES_ON, **_ENDS},
        "asked": {"approve": "approved", **_ENDS},
        "approved": _GOES_ON | _ENDS,
        "pushing": {"miss": "approved", "refuse": "refused", **_GOES_ON, **_ENDS},
        "refused": _GOES_ON | _ENDS,
        "landed": {},
        "returned": {},
    }
)


class Step(Struct, frozen=True):
    business: str
    project: str
    ref: str
    round: int
    candidate: str
    stage: Stage = "queued"
    branch: str | None = None
    #: At any stage after `asked`, the approval that has been spent on it.
    decision: str | None = None
    note: str | None = None
    #: The merge that has passed the suites.
    change: Changeset | None = None

    @property
    def is_over(self) -> bool:
        return not LANDING.table[self.stage]

    @property
    def view(self) -> Landing:
        state: LandingState
        match self.stage:
            case "held" | "asked":
                state = "waiting"
            case stage:
                state = stage
        commit = self.change.commit if self.change else None
        return Landing(state, self.candidate, self.branch, commit, self.decision, self.note)
