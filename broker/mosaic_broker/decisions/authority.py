"""Whether a role may perform an action now, and the approval that it spends if it needs one.

`clear` finds the right to act. Where there is none, it opens a decision and refuses the call.
`use` spends the right and records the action. `authorise` does both, for an action that is done
within the same transaction.
"""

from typing import NamedTuple, get_args

from mosaic_broker.decisions import queries, routing, standing
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Holder
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema import errors
from mosaic_schema.actions import ActionClass, domain_of
from mosaic_schema.decisions import Allowed, Decision, DecisionKind
from mosaic_schema.git import Changeset
from mosaic_schema.mail import Send
from mosaic_schema.wire import HUMAN

#: For this long, asking again gives the denial and does not disturb whoever denied it.
DENIAL_SECONDS = 3600

#: What it means to rely on a decision in each state.
_REFUSALS: dict[str, tuple[type[errors.DecisionRefusal], str]] = {
    "open": (
        errors.DecisionRequired,
        "is waiting for {route_to}. The outcome comes by mail. Once it is approved, {retry}.",
    ),
    "approved": (errors.DecisionRequired, "is approved. To use it, {retry}."),
    "denied": (errors.DecisionDenied, "was denied by {closed_by}. Do not go ahead."),
    "spent": (errors.ApprovalSpent, "was already used. To do it again, ask without the id."),
    "lapsed": (errors.ApprovalLapsed, "lapsed unused at {lapses_at}. Ask again, without the id."),
    "expired": (errors.DecisionExpired, "expired unanswered. Ask again, without the id."),
    "withdrawn": (errors.DecisionWithdrawn, "was withdrawn. Ask again, without the id."),
}


class ActionRequest(NamedTuple):
    """An action on a target, and what a decision about it should say."""

    action: str
    target: str
    reason: str | None = None
    task_ref: str | None = None
    expires_in: float | None = None
    #: A hook and the push gate have no id to cite, so they spend whichever approval matches.
    layer: str = "verb"
    change: Changeset | None = None
    kind: DecisionKind = "approval"


def authorise(tx: Ledger, caller: Holder, request: ActionRequest, cited: str | None) -> Allowed:
    return use(tx, caller, clear(tx, caller, request, cited), request.layer)


def authorise_message(tx: Ledger, caller: Holder, message: Send) -> Allowed:
    return authorise(tx, caller, ActionRequest("message.send", message.to), message.decision)


def clear(tx: Ledger, caller: Holder, request: ActionRequest, cited: str | None) -> Allowed:
    """Finds the right to act, and spends nothing. Where there is none, raises the decision."""
    class_ = caller.seat.class_of(request.action)
    if class_ == "within-role":
        return Allowed(request.action, request.target, class_, None)
    try:
        approval = _approval(tx, caller, request, class_, cited)
    except errors.Refusal as refusal:
        about = {"action": request.action, "class": class_, "target": request.target}
        refusal.about = about | {"layer": request.layer}
        raise
    return Allowed(request.action, request.target, class_, approval)


def clear_all(
    tx: Ledger, caller: Holder, requests: list[ActionRequest], cited: str | None
) -> list[Allowed]:
    """For several actions on one target. A standing approval covers only its own action.

    The others share one decision, the strictest one's, whose question names them all.
    """
    order = get_args(ActionClass)
    left = sorted(requests, key=lambda request: -order.index(caller.seat.class_of(request.action)))
    cited_for = queries.find(tx, caller, cited).action if cited and len(left) > 1 else None
    actions = [request.action for request in requests]
    found: list[Allowed] = []
    while left:
        request = left.pop(0)
        others = [
            each.action for each in left if caller.seat.class_of(each.action) != "within-role"
        ]
        also = f"It also takes {' and '.join(others)}." if others else None
        request = request._replace(reason="\n\n".join(filter(None, [also, request.reason])))
        is_anothers = cited_for != request.action and cited_for in actions
        allowed = clear(tx, caller, request, None if is_anothers else cited)
        found.append(allowed)
        if allowed.decision and not queries.standing(tx, allowed.decision):
            break
    return found + [
        Allowed(each.action, each.target, caller.seat.class_of(each.action), None) for each in left
    ]


def use(tx: Ledger, caller: Actor, allowed: Allowed, layer: str = "verb") -> Allowed:
    if allowed.decision:
        spend(tx, allowed.decision, caller.role, caller.run_id, allowed.target)
        for seq, reader in mail_queries.notices_of(tx, allowed.decision, caller.role):
            if reader == caller.role:  # It has acted on the news of its approval.
                delivery.mark_read(tx, caller.run_id, seq, "acted on")
    body = {"action": allowed.action, "class": allowed.class_, "target": allowed.target}
    events.record(tx, caller, "action.allowed", allowed.decision, **body, layer=layer)
    return allowed


def use_held(tx: Ledger, caller: Actor, allowed: Allowed, layer: str = "verb") -> None:
    """For a right that was good when its effect was stored. It may have run out since."""
    if allowed.decision and queries.get(tx, allowed.decision).state in ("spent", "withdrawn"):
        allowed = Allowed(allowed.action, allowed.target, allowed.class_, None)
    use(tx, caller, allowed, layer)


def spend(tx: Ledger, decision: str, role: str, run: str | None, target: str) -> None:
    tx.append("approval_uses", decision=decision, role=role, run=run, target=target)


def _approval(
    tx: Ledger, caller: Holder, request: ActionRequest, class_: ActionClass, cited: str | None
) -> str:
    if cited:
        decision = queries.find(tx, caller, cited)
        _check_binding(tx, caller, request, class_, decision)
    if not cited or decision.state in ("open", "withdrawn"):
        if granted := standing.covering(tx, caller, request.action, request.target):
            return granted
    if not cited:
        decision = _current(tx, caller, request, class_) or _ask(tx, caller, request, class_)
    if decision.state == "approved" and (cited or request.layer != "verb"):
        return decision.id
    kind, text = _REFUSALS[decision.state]
    retry = (
        "run the same command again" if request.layer != "verb" else "repeat the call with its id"
    )
    state = text.format(
        route_to=decision.route_to,
        closed_by=decision.closed_by,
        lapses_at=decision.lapses_at,
        retry=retry,
    )
    raise kind(
        f"{request.action} on {request.target!r} is {class_} for {caller.role}. "
        f"Decision {decision.id} {state}",
        decision=decision.id,
    )


def _check_binding(
    tx: Ledger, caller: Holder, request: ActionRequest, class_: ActionClass, decision: Decision
) -> None:
    asked = (decision.raised_by_role, decision.action, decision.target)
    if asked != (caller.role, request.action, request.target):
        if standing.applies(tx, decision, caller.role, request.action, request.target):
            return
        what = f"{decision.action} on {decision.target!r}" if decision.action else "a question"
        problem = f"is {decision.raised_by_role}'s, and concerns {what}"
    elif decision.kind != request.kind:
        problem = f"is of the kind {decision.kind}, and gives no right to this call"
    elif not _same_project(decision, caller):
        problem = f"is for the project {decision.project}"
    elif not _has_right_approver(decision, class_):
        problem = "was for an arbiter, and the action has since become the human's to approve"
    else:
        return
    raise errors.ApprovalMismatch(
        f"Decision {decision.id} {problem}. It is unchanged. For {request.action} on "
        f"{request.target!r}, ask without an id.",
        decision=decision.id,
    )


def _same_project(decision: Decision, caller: Holder) -> bool:
    """A target such as `staging` means something else in each."""
    return decision.project in (None, caller.project.id)


def _has_right_approver(decision: Decision, class_: ActionClass) -> bool:
    return class_ != "gated" or HUMAN in (decision.route_to, decision.closed_by)


def _current(
    tx: Ledger, caller: Holder, request: ActionRequest, class_: ActionClass
) -> Decision | None:
    """The decision that already answers this request, or is about to."""
    project = caller.project.id
    if decision := queries.latest_request(
        tx, caller, request.kind, project, request.action, request.target
    ):
        if decision.state == "denied" and (decision.closed_at or "") > tx.later(-DENIAL_SECONDS):
            return decision
        if decision.state in ("open", "approved") and _has_right_approver(decision, class_):
            return decision
    return None


def _ask(tx: Ledger, caller: Holder, request: ActionRequest, class_: ActionClass) -> Decision:
    route = HUMAN if class_ == "gated" else routing.arbiter_for(caller, domain_of(request.action))
    question = f"May {caller.role} do {request.action} on {request.target}?"
    return routing.enter(
        tx,
        caller,
        request.kind,
        class_,
        route,
        f"{question}\n\n{request.reason}" if request.reason else question,
        routing.APPROVE_OR_DENY,
        request.change,
        action=request.action,
        target=request.target,
        task_ref=request.task_ref,
        expires_at=tx.later(request.expires_in) if request.expires_in else None,
    )
