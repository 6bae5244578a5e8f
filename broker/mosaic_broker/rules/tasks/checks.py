"""What every change to a task must pass: its fields, its state, and the authority for it."""

import hashlib
import json
from typing import Any

from mosaic_broker.rules.callers import Actor, Holder
from mosaic_broker.rules.decisions import authority
from mosaic_broker.rules.tasks import queries
from mosaic_broker.rules.tasks.cards import Card
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.decisions import Allowed
from mosaic_schema.errors import InvalidParameter, NotPermitted, WrongTaskState

_SPELLED_OUT = 80


def clear(
    tx: Ledger, by: Actor, actions: list[str], subject: str, fields: dict[str, Any], request: Any
) -> list[Allowed]:
    """The target spells out every field, so an approval is bound to the whole change."""
    if not isinstance(by, Holder) or not actions:
        return []
    values = {name: json.dumps(value, ensure_ascii=False) for name, value in fields.items()}
    target = " ".join([subject, *(f"{name}={_brief(text)}" for name, text in values.items())])
    long = (f"{name}: {text}" for name, text in values.items() if len(text) > _SPELLED_OUT)
    reason = "\n\n".join(filter(None, [getattr(request, "reason", None), *long]))
    task = getattr(request, "ref", None) and subject
    wishes = [authority.Wish(action, target, reason, task) for action in actions]
    return authority.clear_all(tx, by, wishes, request.decision)


def require_unfinished(tx: Ledger, by: Actor, card: Card, expect_updated: str | None) -> None:
    state = queries.state_of(tx, by.business.id, card)
    card.expect(expect_updated, state)
    if card.state == "done":
        raise WrongTaskState(
            f"{card.ref} is {state}. For more work, reopen it or create a new task."
        )


def require_assignee(by: Actor, card: Card) -> None:
    if by.role != card.assignee:
        owner = card.assignee or "nobody"
        raise NotPermitted(f"{card.ref} is assigned to {owner}. Only its assignee may do this.")


def filled(text: str, parameter: str) -> str:
    if not text.strip():
        raise InvalidParameter(f"`{parameter}` is blank. Fill it in.", parameter=parameter)
    return text.strip()


def _brief(text: str) -> str:
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return text if len(text) <= _SPELLED_OUT else f"sha256:{digest}"
