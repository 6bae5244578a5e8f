"""Standing approvals: one role, one action, a pattern of targets, bounded in count and time."""

from fnmatch import fnmatchcase

from mosaic_broker.rules import docket, events
from mosaic_broker.rules.callers import Actor, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.actions import require_action
from mosaic_schema.decisions import Decision, Withdraw
from mosaic_schema.errors import DecisionClosed, NotFound
from mosaic_schema.standing import GrantStanding, Standing, Standings
from mosaic_schema.wire import Scoped


def grant(tx: Ledger, human: Human, request: GrantStanding) -> Standing:
    actor = human.within(request.business)
    role = actor.business.first_project.seat(request.role).role
    require_action(request.action)
    until = tx.later(request.seconds)
    question = f"May {role} do this {request.uses} times before {until}, without asking?"
    decision = docket.approve_at_once(
        tx, actor, question, request.action, request.target, lapses_at=until, note=request.note
    )
    _append(tx, decision, "granted", role, request.uses)
    events.human_input(tx, human, "answer", "grant", decision.business, decision.id)

    # The requests that it covers need no answer of their own any more.
    where = "business = :business AND raised_by_role = :role"
    unclosed = docket.unclosed(tx, where, business=decision.business, role=role)
    waiting = [d for d in unclosed if d.state == "open"]
    covered = [d for d in waiting if applies(tx, decision, role, d.action or "", d.target or "")]
    for asked in covered[: request.uses]:
        closed = docket.close(tx, actor, asked, "withdrawn")
        advice = f"The standing approval {decision.id} covers it. Repeat the call or the command."
        docket.tell_raiser(tx, actor, closed, advice)
    return _view(tx, decision.id)


def withdraw(tx: Ledger, human: Human, request: Withdraw) -> Standing:
    decision = docket.find(tx, None, request.id)
    found = _view(tx, decision.id)
    if found.state != "approved":
        raise DecisionClosed(f"It is already {found.state}, and allows nothing.", decision=found.id)
    _append(tx, decision, "withdrawn", found.role, found.uses)
    events.human_input(tx, human, "admin", "withdraw", decision.business, decision.id)
    return _view(tx, decision.id)


def listing(tx: Ledger, human: Human, request: Scoped) -> Standings:
    scope = human.config.scope(request.business)
    return Standings([found for business in scope for found in _in_force(tx, business.id)])


def covering(tx: Ledger, caller: Actor, action: str, target: str) -> str | None:
    """The standing approval that allows this now. Of several, the one that ends first."""
    for found in _in_force(tx, caller.business.id):
        if _covers(found, caller.role, action, target):
            return found.id
    return None


def applies(tx: Ledger, decision: Decision, role: str, action: str, target: str) -> bool:
    """Whether the decision is a standing approval for this, used up or not."""
    granted = tx.value("SELECT 1 FROM standing_approvals WHERE decision = ?", (decision.id,))
    return bool(granted) and _covers(_view(tx, decision.id), role, action, target)


def _covers(found: Standing, role: str, action: str, target: str) -> bool:
    return (found.role, found.action) == (role, action) and fnmatchcase(target, found.target)


def _in_force(tx: Ledger, business: str) -> list[Standing]:
    granted = tx.rows(
        "SELECT decision FROM standing_approvals "
        "WHERE until > ? AND op = 'granted' AND business = ? ORDER BY until",
        (tx.now, business),
    )
    return [found for (id,) in granted if (found := _view(tx, id)).state == "approved"]


def _view(tx: Ledger, id: str) -> Standing:
    row = tx.row(
        "SELECT role, uses, until, (SELECT count(*) FROM approval_uses WHERE decision = ?1) "
        "FROM standing_approvals WHERE decision = ?1",
        (id,),
    )
    if row is None:
        raise NotFound(f"{id} is no standing approval. `busctl standing list` shows them.")
    (role, uses, until, used), decision = row, docket.get(tx, id)
    action, target = decision.action or "", decision.target or ""
    return Standing(id, decision.business, role, action, target, uses, used, until, decision.state)


def _append(tx: Ledger, decision: Decision, op: str, role: str, uses: int) -> None:
    where = {"decision": decision.id, "business": decision.business, "until": decision.lapses_at}
    tx.append("standing_approvals", op=op, role=role, uses=uses, **where)
