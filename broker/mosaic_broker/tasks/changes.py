"""Who may do what to a task. Each rule turns a request into the `Change` that it is allowed."""

import hashlib
import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from mosaic_broker.config.model import Project
from mosaic_broker.decisions import authority
from mosaic_broker.server import events, lookup
from mosaic_broker.server.callers import Actor, Holder, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import conflicts, dependencies, intents, lifecycle, queries, queue
from mosaic_broker.tasks.cards import Card, Change, Patch
from mosaic_broker.tasks.lifecycle import TASK
from mosaic_schema import tasks
from mosaic_schema.decisions import Allowed
from mosaic_schema.errors import (
    InvalidParameter,
    KeyReused,
    NotPermitted,
    ReviewRequired,
    WrongTaskState,
)
from mosaic_schema.wire import HUMAN

Plan = Callable[[Ledger, Actor, Project, Card, Any], Change]

_SPELLED_OUT = 80


def draft(project: Project, request: tasks.CreateTask) -> Card:
    return Card(
        "",
        filled(request.title, "title"),
        request.description or "",
        filled(request.requirement_ref, "requirementRef"),
        request.assignee and project.seat(request.assignee).role,
        priority=request.priority or 0,
        due=_due(request.due) or None,
        labels=sorted(set(request.labels or ())),
    )


def propose(
    tx: Ledger,
    by: Actor,
    human: Human | None,
    project: Project,
    plan: Plan,
    card: Card,
    request: Any,
) -> int:
    """Stores the change that `plan` makes of the request. `human` is given if it is the human's."""
    for name, value in msgspec.to_builtins(request).items():
        if any("\0" in text for text in (value if isinstance(value, list) else [str(value)])):
            message = f"`{name}` has a NUL character, which no tracker can store. Remove it."
            raise InvalidParameter(message, parameter=name)
    if plan is not comment:
        conflicts.require_none(tx, by.business.id, card.ref)
    change = plan(tx, by, project, card, request)
    if change.state or change.assignee:
        step = queue.landing_of(tx, by.business.id, card, queue.entry(tx, by.business.id, card.ref))
        if step and step.may_have_arrived:
            way = "Wait for the outcome"
            if human:
                way = "`busctl task undo` takes it back once it has landed"
            raise WrongTaskState(f"It is too late: {card.ref} is being pushed right now. {way}.")
    if human:
        kind: events.Input = "admin" if change.state == "done" else "instruction"
        verb = f"task {plan.__name__}"
        events.human_input(tx, human, kind, verb, by.business.id, card.ref or None)
    key = request.key if isinstance(request, tasks.CreateTask) else None
    return intents.store(tx, by, project.id, change, key)


def created_before(tx: Ledger, by: Actor, card: Card, key: str | None) -> tasks.Task | None:
    """The task that an earlier call with this key made of the same draft."""
    earlier = queries.keyed(tx, by, key) if key else None
    if not earlier:
        return None
    drafted, ref = earlier
    if drafted != card:
        raise KeyReused(f"The key {key!r} made {ref}. Use a new key.")
    return queue.view(tx, by.business.id, queries.require(tx, by.business.id, ref))


def create(
    tx: Ledger, by: Actor, project: Project, card: Card, request: tasks.CreateTask
) -> Change:
    actions = {
        "task.create": True,
        "task.assign": card.assignee,
        "task.schedule": card.due or request.after,
    }
    fields = {name: getattr(card, name) for name in Card("", "").differences(card)}
    if request.after:
        dependencies.check(tx, by.business.id, card.ref, request.after)
        fields["after"] = request.after
    needed = [action for action, given in actions.items() if given]
    return Change(
        card,
        after=request.after or None,
        allowed=clear(tx, by, needed, project.id, fields, request),
    )


def update(
    tx: Ledger, by: Actor, project: Project, card: Card, request: tasks.UpdateTask
) -> Change:
    require_unfinished(tx, by, card, request.expect_updated)
    patch = Patch(
        request.title and filled(request.title, "title"),
        request.description,
        request.requirement_ref and filled(request.requirement_ref, "requirementRef"),
        request.priority,
        _due(request.due),
        None if request.labels is None else sorted(set(request.labels)),
    )
    assignee = request.assignee and project.seat(request.assignee).role
    assignee = None if assignee == card.assignee else assignee
    fields = patch.given() | ({"assignee": assignee} if assignee else {})
    if request.after is not None:
        dependencies.check(tx, by.business.id, card.ref, request.after)
        fields["after"] = request.after
    # To reword one's own task is an edit. To reword another's is to change its scope.
    edit = "task.update.assigned" if by.role == card.assignee and not request.rescope else None
    actions = {
        "requirement_ref": "task.scope.change",
        "priority": "task.priority.change",
        "due": "task.schedule",
        "after": "task.schedule",
        "assignee": "task.reassign" if card.assignee else "task.assign",
    }
    needed = list(dict.fromkeys(actions.get(name, edit or "task.scope.change") for name in fields))
    state = lifecycle.state_after(card.state, "reassign")
    return Change(
        card,
        patch=patch if patch.given() else None,
        assignee=assignee,
        after=request.after,
        state=state if assignee and state != card.state else None,
        allowed=clear(tx, by, needed, card.ref, fields, request),
    )


def move(tx: Ledger, by: Actor, project: Project, card: Card, request: tasks.MoveTask) -> Change:
    state = queries.state_of(tx, by.business.id, card)
    card.expect(request.expect_updated, state)
    queued = queue.entry(tx, by.business.id, card.ref)
    stage, change = lifecycle.stage_of(state, queued), Change(card, note=request.reason)
    started = queued.authors or card.state in ("in-progress", "in-review")
    fields: dict[str, str] = {"state": request.state}
    event: lifecycle.Event
    if request.state != "todo":
        require_unfinished(tx, by, card, None)
    if request.state == "todo" and TASK.allows(stage, "unblock"):
        event = "unblock"
        actions = ["task.update.assigned" if by.role == card.assignee else "task.assign"]
    elif request.state == "todo":
        if not TASK.allows(stage, "reopen"):
            way = "Only a closed task is reopened, and a blocked one unblocked."
            raise WrongTaskState(f"{card.ref} is {card.state}. {way}")
        event, actions = "reopen", ["task.create"]
    elif request.state == "cancelled":
        # Or cancelling would be a way to close what may not be closed.
        event, actions = "cancel", ["task.close"]
        if started or project.is_repository:
            actions.append("task.scope.change")
        change.cancels = True
    elif request.state == "done":
        reviewed = TASK.allows(stage, "close")
        lack = _why_not_closable(tx, by, project, card, unreviewed=bool(started) and not reviewed)
        if lack and by.role != HUMAN:
            raise ReviewRequired(lack)
        if lack and not request.reason:
            raise ReviewRequired(f"{lack} To override, give a reason.")
        change.overridden = bool(lack)
        event = "close" if reviewed else "close unreviewed"
        actions, fields = ["task.close"], {}
    else:
        require_assignee(by, card)
        if not card.requirement_ref:
            raise WrongTaskState(f"{card.ref} cites no requirement. Ask for one before you start.")
        if request.state == "in-progress":
            _require_workspace(by, project, card)
            if not queued.lock:
                dependencies.require_free(tx, by.business.id, card.ref)
        event = "block" if request.state == "blocked" else "start"
        actions = ["task.update.assigned"]
    change.state = lifecycle.state_after(stage, event)
    change.allowed = clear(tx, by, actions, card.ref, fields, request)
    return change


def comment(tx: Ledger, by: Actor, _: Project, card: Card, request: tasks.CommentOnTask) -> Change:
    may_mail = isinstance(by, Holder) and by.seat.class_of("message.send") == "within-role"
    action = "task.update.assigned" if by.role == card.assignee and not may_mail else "message.send"
    allowed = clear(tx, by, [action], card.ref, {"comment": request.text}, request)
    return Change(card, comment=request.text, allowed=allowed)


def listing(tx: Ledger, business: str, prefix: str, request: tasks.ListTasks) -> tasks.Tasks:
    wanted = [
        card
        for card in queries.board(tx, business, prefix)
        if request.assignee in (None, card.assignee)
        and (not request.state or request.state == queries.state_of(tx, business, card))
    ]
    skip = request.skip or 0
    page, more = lookup.page(queue.view(tx, business, card) for card in wanted[skip:])
    return tasks.Tasks(page, skip + len(page) if more else None)


def _why_not_closable(
    tx: Ledger, by: Actor, project: Project, card: Card, *, unreviewed: bool
) -> str | None:
    if project.is_repository:
        queued = queue.entry(tx, by.business.id, card.ref)
        step = queue.landing_of(tx, by.business.id, card, queued)
        if not step or not step.has_landed:
            way = "Wait for that." if step and not step.is_over else "It needs a new review first."
            return f"{card.ref} has not landed, and the bus closes it when it has. {way}"
    elif unreviewed and project.settings.review_required:
        return f"{card.ref} needs an approval of its latest candidate. Close it after that."
    return None


def _due(text: str | None) -> str | None:
    if not text:
        return text
    try:
        moment = datetime.fromisoformat(text.strip())
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        message = (
            f"`due`: {text!r} is not an ISO date. Write it as 2027-01-31 or 2027-01-31T17:00Z."
        )
        raise InvalidParameter(message, parameter="due") from None
    return moment.isoformat(timespec="seconds")[:19] + "Z"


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
    wanted = [authority.ActionRequest(action, target, reason, task) for action in actions]
    return authority.clear_all(tx, by, wanted, request.decision)


def require_unfinished(tx: Ledger, by: Actor, card: Card, expect_updated: str | None) -> None:
    state = queries.state_of(tx, by.business.id, card)
    card.expect(expect_updated, state)
    if card.state == "done":
        raise WrongTaskState(
            f"{card.ref} is {state}. For more work, reopen it or create a new task."
        )


def _require_workspace(by: Actor, project: Project, card: Card) -> None:
    if isinstance(by, Holder) and by.run.project != project.id:
        way = f"Ask the human to launch you with `--project {project.id}`."
        if by.run.detached:
            way = "Finish your work here and end your turn. The bus then moves you there."
        raise WrongTaskState(
            f"{card.ref} belongs to the project {project.id}, and your workspace to "
            f"{by.run.project}. {way}"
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
