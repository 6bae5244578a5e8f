"""The closed vocabulary of actions that have an effect outside an agent's own work."""

from typing import Literal

from mosaic_schema.errors import UnknownName

ActionClass = Literal["within-role", "cross-role", "gated"]
Domain = Literal["delivery", "technical"]

ACTIONS = (
    "task.create",
    "task.assign",
    "task.schedule",
    "task.update.assigned",
    "task.close",
    "task.reassign",
    "task.scope.change",
    "task.priority.change",
    "git.push.working",
    "git.push.protected",
    "git.merge.protected",
    "review.request",
    "review.verdict",
    "message.send",
    "message.external",
    "role.launch",
    "role.revoke",
    "credential.mint",
    "spend",
    "deploy",
    "policy.change",
    "prd.approve",
    "decision.resolve.technical",
)

#: No role file may list these, so each use needs the human.
GATED_ONLY = frozenset(
    {
        "credential.mint",
        "deploy",
        "git.merge.protected",
        "git.push.protected",
        "message.external",
        "policy.change",
        "prd.approve",
        "role.revoke",
        "spend",
    }
)

#: The action that the bus itself asks for, before it lands a task.
LANDING = "git.merge.protected"


def domain_of(action: str) -> Domain:
    """Which arbiter rules on a cross-role use of the action."""
    return "delivery" if action.startswith("task.") else "technical"


def require_action(action: str) -> None:
    if action not in ACTIONS:
        raise UnknownName(f"There is no action {action!r}. Use one of {', '.join(ACTIONS)}.")
