"""Standing approvals: one role, one action, a pattern of targets, bounded in count and time."""

import json
from collections.abc import Sequence, Set
from fnmatch import fnmatchcase

from mosaic_broker.decisions import lifecycle, queries, routing
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.actions import LANDING, require_action
from mosaic_schema.decisions import Decision, Withdraw
from mosaic_schema.errors import InvalidParameter, NotFound
from mosaic_schema.standing import GrantStanding, Standing, Standings
from mosaic_schema.wire import BUS, Scoped


def grant(tx: Ledger, human: Human, request: GrantStanding) -> Standing:
    actor = human.within(request.business)
    role = request.role
    if (role, request.action) != (BUS, LANDING):
        actor.business.seat(role)
    require_action(request.action)
    if request.also and role != BUS:
        raise InvalidParameter("`also` is for landings only. Leave it out.", parameter="also")
    until = tx.later(request.seconds)
    question = f"May {role} do this {request.uses} times before {until}, without asking?"
    if request.also:
        question += f" That includes: {', '.join(request.also)}."
    decision = routing.approve_at_once(
        tx,
        actor,
        "standing",
        question,
        request.action,
        request.target,
        lapses_at=until,
        note=request.note,
    )
    _append(tx, decision, "granted", role, request.uses, request.also)
    events.human_input(tx, human, "answer", "grant", decision.business, decision.id)

    # The requests that it covers need no answer of their own any more.
    unclosed = queries.unclosed_from(tx, decision.business, role, *routing.ACTION_REQUESTS)
    waiting = [d for d in unclosed if d.state == "open"]
    covered = [d for d in waiting if applies(tx, decision, role, d.action or "", d.target or "")]
    for asked in covered[: request.uses]:
        closed = routing.close(tx, actor, asked, "withdrawn")
        advice = f"The standing approval {decision.id} covers it. Repeat the call or the command."
        routing.tell_raiser(tx, actor, closed, advice)
    return _view(tx, decision.id)


def withdraw(tx: Ledger, human: Human, request: Withdraw) -> Standing:
    decision = queries.find(tx, None, request.id)
    found = _view(tx, decision.id)
    lifecycle.require(decision, "withdraw")
    _append(tx, decision, "withdrawn", found.role, found.uses)
    events.human_input(tx, human, "admin", "withdraw", decision.business, decision.id)
    return _view(tx, decision.id)


def listing(tx: Ledger, human: Human, request: Scoped) -> Standings:
    scope = human.config.scope(request.business)
    return Standings(
        [found for business in scope for found in queries.standing_in_force(tx, business.id)]
    )


def covering(
    tx: Ledger, caller: Actor, action: str, target: str, concerns: Set[str] = frozenset()
) -> str | None:
    """The standing approval that allows this now. Of several, the one that ends first."""
    for found in queries.standing_in_force(tx, caller.business.id):
        if _covers(found, caller.role, action, target) and concerns <= set(found.also or ()):
            return found.id
    return None


def applies(tx: Ledger, decision: Decision, role: str, action: str, target: str) -> bool:
    """Whether the decision is a standing approval for this, used up or not."""
    found = queries.standing(tx, decision.id)
    return found is not None and _covers(found, role, action, target)


def _covers(found: Standing, role: str, action: str, target: str) -> bool:
    return (found.role, found.action) == (role, action) and fnmatchcase(target, found.target)


def _view(tx: Ledger, id: str) -> Standing:
    if found := queries.standing(tx, id):
        return found
    raise NotFound(f"{id} is no standing approval. `busctl standing list` shows them.")


def _append(
    tx: Ledger, decision: Decision, op: str, role: str, uses: int, also: Sequence[str] | None = None
) -> None:
    tx.append(
        "standing_approvals",
        decision=decision.id,
        business=decision.business,
        op=op,
        role=role,
        uses=uses,
        until=decision.lapses_at,
        also=json.dumps(also) if also else None,
    )
