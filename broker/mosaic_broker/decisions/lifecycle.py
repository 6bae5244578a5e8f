"""A decision's life. One about an action is approved or denied, and a question is answered."""

from typing import Literal, NamedTuple

from mosaic_broker.config.model import Business
from mosaic_broker.config.variables import seconds
from mosaic_broker.server.lifecycles import Lifecycle
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.decisions import Decision, DecisionState
from mosaic_schema.errors import DecisionClosed

Event = Literal["approve", "deny", "answer", "withdraw", "expire", "use up", "lapse"]

DECISION = Lifecycle[DecisionState, Event](
    {
        "open": {
            "approve": "approved",
            "deny": "denied",
            "answer": "answered",
            "withdraw": "withdrawn",
            "expire": "expired",
        },
        # Only a standing approval is withdrawn, or has more than one use.
        "approved": {"withdraw": "withdrawn", "use up": "spent", "lapse": "lapsed"},
        "denied": {},
        "answered": {},
        "withdrawn": {},
        "expired": {},
        "spent": {},
        "lapsed": {},
    }
)


class Facts(NamedTuple):
    """What the record says of one decision."""

    is_question: bool
    closing: str | None
    approves: bool
    expires_at: str | None
    lapses_at: str | None
    standing_withdrawn: bool
    #: Less those that are promised to an effect which is still under way.
    uses_left: int


def state_of(facts: Facts, now: str) -> DecisionState:
    resolved = facts.closing == "resolved"
    happened: dict[Event, object] = {
        "answer": resolved and facts.is_question,
        "approve": resolved and facts.approves,
        "deny": resolved and not facts.approves,
        "withdraw": facts.closing == "withdrawn" or facts.standing_withdrawn,
        "expire": facts.closing == "expired" or _is_past(facts.expires_at, now),
        "use up": facts.uses_left <= 0,
        "lapse": _is_past(facts.lapses_at, now),
    }
    return DECISION.replay(event for event, holds in happened.items() if holds)


def require(decision: Decision, event: Event) -> None:
    if not DECISION.allows(decision.state, event):
        raise DecisionClosed(
            f"Decision {decision.id} is already {decision.state}, and needs nothing more.",
            decision=decision.id,
        )


def lapse_time(tx: Ledger, business: Business, decision: Decision) -> str:
    """For an approval that is given now."""
    settings = business.seats.get(decision.raised_by_role, business).settings
    return tx.later(seconds(settings.approval_ttl))


def _is_past(moment: str | None, now: str) -> bool:
    return moment is not None and moment <= now
