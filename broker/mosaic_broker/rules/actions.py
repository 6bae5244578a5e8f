"""Actions as a run takes them: `Act`, sending mail, and the two that the daemon carries out."""

from mosaic_broker.rules import effects, events
from mosaic_broker.rules.callers import Actor, Holder
from mosaic_broker.rules.decisions import authority
from mosaic_broker.rules.decisions import queries as decision_queries
from mosaic_broker.rules.mail import messages
from mosaic_broker.rules.queries import holder_of
from mosaic_broker.rules.runs import claims, orders
from mosaic_broker.rules.runs import queries as run_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.actions import require_action
from mosaic_schema.decisions import Act, Allowed, Decision, DecisionKind
from mosaic_schema.errors import RoleNotHeld
from mosaic_schema.mail import Send, Sent

_CARRIED_OUT: dict[str, DecisionKind] = {"role.launch": "launch", "role.revoke": "revoke"}


def act(tx: Ledger, caller: Holder, request: Act) -> Allowed:
    action, target = request.action, request.target
    require_action(action)
    if action in _CARRIED_OUT:
        if done := _already_carried_out(tx, caller, request):
            return done
        target = _role_target(tx, caller, action, target)
    kind = _CARRIED_OUT.get(action, "approval")
    wish = authority.Wish(
        action, target, request.reason, expires_in=request.expires_in_seconds, kind=kind
    )
    allowed = authority.authorise(tx, caller, wish, request.decision)
    if action in _CARRIED_OUT:
        _perform(tx, caller, caller.project.id, allowed)
    return allowed


def send_mail(tx: Ledger, caller: Holder, request: Send) -> Sent:
    # Within the role, the message's own row is the record that the action was allowed.
    if caller.seat.class_of("message.send") == "within-role":
        return messages.send(tx, caller, request)
    wish = authority.Wish("message.send", request.to)
    return messages.send(
        tx, caller, request, lambda: authority.authorise(tx, caller, wish, request.decision)
    )


def carry_out(tx: Ledger, raiser: Actor, decision: Decision) -> str:
    """Spends a fresh approval on the launch or revoke that it asks for. Says what came of it."""
    action, target = decision.action or "", decision.target or ""
    role, _, run = target.partition("@")
    if holder_of(tx, decision.business, role) != (run or None):
        return f"Nothing was done, because {role} has changed hands since you asked."
    authority.spend(tx, decision.id, raiser.role, None, target)
    body = {"action": action, "class": decision.class_, "target": target, "layer": "verb"}
    events.record(tx, raiser, "action.allowed", decision.id, **body)
    _perform(tx, raiser, decision.project, Allowed(action, target, decision.class_, decision.id))
    return "The bus is carrying it out. You need do nothing more."


def _role_target(tx: Ledger, caller: Holder, action: str, target: str) -> str:
    role, _, run = target.partition("@")
    if action == "role.launch":
        claims.require_free(tx, caller.business.id, caller.project.seat(target).role)
        return target
    held = claims.require_held(tx, caller, role)
    if not held.id.startswith(run):
        raise RoleNotHeld(f"The run {run} does not hold {role}. Give only the role as the target.")
    return claims.revoke_target(held)


def _already_carried_out(tx: Ledger, caller: Holder, request: Act) -> Allowed | None:
    """Citing an approval that the daemon acted on confirms that, and does nothing again."""
    if not request.decision:
        return None
    decision = decision_queries.find(tx, caller, request.decision)
    target = decision_queries.carried_out_on(tx, decision.id, caller.role)
    if target and decision.action == request.action:
        if request.target in (target, target.partition("@")[0]):
            return Allowed(request.action, target, decision.class_, decision.id)
    return None


def _perform(tx: Ledger, asker: Actor, project: str | None, allowed: Allowed) -> None:
    role, _, run = allowed.target.partition("@")
    if allowed.action == "role.launch":
        business = asker.business.id
        effects.add(tx, business, orders.Launch(business, project, role, asker.role))
    else:
        assert allowed.decision is not None  # No role file can list role.revoke.
        claims.revoke(tx, run_queries.run_record(tx, run), asker.role, allowed.decision, None)
