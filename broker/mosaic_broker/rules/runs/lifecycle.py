"""A run's life, from its launch, which claims the role, to its end."""

from typing import Literal

from mosaic_broker.rules.callers import Holder, Run
from mosaic_broker.rules.lifecycles import Lifecycle
from mosaic_broker.rules.queries import holder_of
from mosaic_broker.rules.runs import queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import NotTheHolder

Stage = Literal["holding", "released", "revoked", "ended"]
Event = Literal["release", "claim", "revoke", "end"]

RUN = Lifecycle[Stage, Event](
    {
        "holding": {"release": "released", "revoke": "revoked", "end": "ended"},
        "released": {"claim": "holding", "end": "ended"},  # While the role is free.
        "revoked": {"end": "ended"},
        "ended": {},
    }
)


def stage_of(tx: Ledger, run: Run) -> Stage:
    ended: list[Event] = ["end"] if queries.has_ended(tx, run) else []
    return RUN.replay(queries.claim_changes(tx, run) + ended)


def require_holder(tx: Ledger, caller: Holder) -> None:
    if holder_of(tx, caller.business.id, caller.role) != caller.run_id:
        raise lost_role(caller.run, stage_of(tx, caller.run))


def lost_role(run: Run, stage: Stage) -> NotTheHolder:
    if RUN.allows(stage, "claim"):
        way = "`mosaic claim` takes it back if it is free."
        return NotTheHolder(f"This run released {run.role}. {way}")
    return NotTheHolder(f"This run lost the role {run.role} for good. Stop working, and exit.")
