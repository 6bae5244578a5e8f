"""Standing approvals: one role, one action, a pattern of targets, bounded in count and time."""

from fnmatch import fnmatchcase

from mosaic_broker.rules import docket
from mosaic_broker.rules.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.decisions import Decision, Option

APPROVE_OR_DENY = [Option("approve", "Allow it", approves=True), Option("deny", "Refuse it")]


def covering(tx: Ledger, caller: Actor, action: str, target: str) -> str | None:
    """The decision behind a standing approval that still allows this."""
    granted = tx.rows(
        "SELECT decision FROM standing_approvals "
        "WHERE until > ? AND op = 'granted' AND business = ? AND role = ? ORDER BY until",
        (tx.now, caller.business.id, caller.role),
    )
    for (id,) in granted:
        decision = docket.get(tx, id)
        if decision.state == "approved" and applies(tx, decision, caller.role, action, target):
            return decision.id
    return None


def applies(tx: Ledger, decision: Decision, role: str, action: str, target: str) -> bool:
    """Whether the decision is a standing approval for this, used up or not."""
    query = "SELECT role FROM standing_approvals WHERE decision = ?"
    return (
        tx.value(query, (decision.id,)) == role
        and decision.action == action
        and fnmatchcase(target, decision.target or "")
    )
