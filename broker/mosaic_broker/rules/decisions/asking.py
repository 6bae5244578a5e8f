"""What a role does with decisions of its own: asks, records a choice, withdraws."""

from mosaic_broker.config.files import repeated
from mosaic_broker.rules.callers import Holder
from mosaic_broker.rules.decisions import lifecycle, queries, routing
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.actions import ActionClass
from mosaic_schema.decisions import Ask, Decide, Decision, Option, Withdraw
from mosaic_schema.errors import InvalidParameter, NotPermitted
from mosaic_schema.wire import HUMAN


def ask(tx: Ledger, caller: Holder, request: Ask) -> Decision:
    options = _own_options(request.options)
    option_called(options, request.recommendation, "recommendation")
    old = None
    if request.supersedes:
        if (kind := queries.find(tx, caller, request.supersedes).kind) in routing.RAISED_FOR_A_ROLE:
            raise NotPermitted(
                f"The bus raised that decision, about a {kind}, and no question can replace it. "
                "Ask without `supersedes`."
            )
        old = withdraw(tx, caller, Withdraw(request.supersedes, "superseded")).id
    class_: ActionClass = "cross-role" if request.domain else "gated"
    route = routing.arbiter_for(caller, request.domain) if request.domain else HUMAN
    lifetime = request.expires_in_seconds
    return routing.enter(
        tx,
        caller,
        "question",
        class_,
        route,
        request.question,
        options,
        recommendation=request.recommendation,
        task_ref=request.task_ref,
        requirement_ref=request.requirement_ref,
        supersedes=old,
        expires_at=tx.later(lifetime) if lifetime else None,
    )


def decide(tx: Ledger, caller: Holder, request: Decide) -> Decision:
    options = _own_options(request.options)
    choice = option_called(options, request.choice, "choice").key
    decision = routing.enter(
        tx,
        caller,
        "question",
        "within-role",
        caller.role,
        request.question,
        options,
        task_ref=request.task_ref,
        requirement_ref=request.requirement_ref,
    )
    return routing.close(
        tx, caller, decision, "resolved", choice=choice, approves=0, note=request.note
    )


def withdraw(tx: Ledger, caller: Holder, request: Withdraw) -> Decision:
    decision = queries.find(tx, caller, request.id)
    if decision.raised_by_role != caller.role:
        raise NotPermitted(f"Only {decision.raised_by_role} may withdraw it. Mail them.")
    lifecycle.require(decision, "answer")  # A standing approval is the human's to end.
    return routing.close(tx, caller, decision, "withdrawn", note=request.note)


def _own_options(options: list[Option]) -> list[Option]:
    """An agent's options, without any claim to approve."""
    if key := repeated(option.key for option in options):
        raise InvalidParameter(
            f"Two options have the key {key!r}. Rename one.", parameter="options"
        )
    return [Option(option.key, option.text) for option in options]


def option_called(options: list[Option], key: str, parameter: str) -> Option:
    for option in options:
        if option.key == key:
            return option
    keys = ", ".join(option.key for option in options)
    raise InvalidParameter(f"{key!r} is not an option. Use one of {keys}.", parameter=parameter)
