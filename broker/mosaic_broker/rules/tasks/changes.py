"""Who may do what to a task. Each rule turns a request into the `Change` that it is allowed."""

import hashlib
import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from mosaic_broker.config.model import Project
from mosaic_broker.rules import events, lookup
from mosaic_broker.rules.callers import Actor, Holder, Human
from mosaic_broker.rules.decisions import authority
from mosaic_broker.rules.tasks import conflicts, intents, lifecycle, queries, queue
from mosaic_broker.rules.tasks.cards import Card, Change, Patch
from mosaic_broker.rules.tasks.lifecycle import TASK
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema import limits, tasks
from mosaic_schema.decisions import Allowed
from mosaic_schema.errors import (
    InvalidParameter,
    KeyReused,
    ListTooLong,
    NotPermitted,
    ReviewRequired,
    WrongCandidate,
    WrongTaskState,
)
from mosaic_schema.wire import HUMAN

Plan = Callable[[Ledger, Actor, Project, Card, Any], Change]

_SPELLED_OUT = 80


def draft(project: Project, request: tasks.CreateTask) -> Card:
    return Card(
        "",
        _filled(request.title, "title"),
        request.description or "",
        _filled(request.requirement_ref, "requirementRef"),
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
    if human:
        kind: events.Input = "admin" if change.state == "done" else "instruction"
        verb = f"task {plan.__name__}"
        events.human_input(tx, human, kind, verb, by.business.id, card.ref or None)
    key = request.key if isinstance(request, tasks.CreateTask) else None
    return intents.store(tx, by, project.id, change, key)


def created_before(tx: Ledger, by: Actor, card: Card, key: str | None) -> tasks.Task | None:
    """The task that an earlier call with this key made of the same draft."""
    if not (earlier := key and queries.keyed(tx, by, key)):
        return None
    if earlier[0] != card:
        raise KeyReused(f"The key {key!r} made {earlier[1]}. Use a new key.")
    return queue.view(tx, by.business.id, queries.require(tx, by.business.id, earlier[1]))


def create(
    tx: Ledger, by: Actor, project: Project, card: Card, request: tasks.CreateTask
) -> Change:
    actions = {"task.create": True, "task.assign": card.assignee, "task.schedule": card.due}
    fields = {name: getattr(card, name) for name in Card("", "").differences(card)}
    needed = [action for action, given in actions.items() if given]
    return Change(card, allowed=_clear(tx, by, needed, project.id, fields, request))


def update(
    tx: Ledger, by: Actor, project: Project, card: Card, request: tasks.UpdateTask
) -> Change:
    _require_unfinished(card, request.expect_updated)
    patch = Patch(
        request.title and _filled(request.title, "title"),
        request.description,
        request.requirement_ref and _filled(request.requirement_ref, "requirementRef"),
        request.priority,
        _due(request.due),
        None if request.labels is None else sorted(set(request.labels)),
    )
    assignee = request.assignee and project.seat(request.assignee).role
    assignee = None if assignee == card.assignee else assignee
    fields = patch.given() | ({"assignee": assignee} if assignee else {})
    # To reword one's own task is an edit. To reword another's is to change its scope.
    edit = "task.update.assigned" if by.role == card.assignee and not request.rescope else None
    actions = {
        "requirement_ref": "task.scope.change",
        "priority": "task.priority.change",
        "due": "task.schedule",
        "assignee": "task.reassign" if card.assignee else "task.assign",
    }
    needed = list(dict.fromkeys(actions.get(name, edit or "task.scope.change") for name in fields))
    state = lifecycle.state_after(card.state, "reassign")
    return Change(
        card,
        patch=patch if patch.given() else None,
        assignee=assignee,
        state=state if assignee and state != card.state else None,
        allowed=_clear(tx, by, needed, card.ref, fields, request),
    )


def move(tx: Ledger, by: Actor, project: Project, card: Card, request: tasks.MoveTask) -> Change:
    _require_unfinished(card, request.expect_updated)
    queued = queue.entry(tx, by.business.id, card.ref)
    stage, change = lifecycle.stage_of(card, queued), Change(card, note=request.reason)
    if request.state != "done":
        _require_assignee(by, card)
        if not card.requirement_ref:
            raise WrongTaskState(f"{card.ref} cites no requirement. Ask for one before you start.")
        change.state = lifecycle.state_after(
            stage, "block" if request.state == "blocked" else "start"
        )
        fields = {"state": request.state}
        change.allowed = _clear(tx, by, ["task.update.assigned"], card.ref, fields, request)
        return change

    reviewed = TASK.allows(stage, "close")
    started = queued.authors or card.state in ("in-progress", "in-review")
    if started and project.settings.review_required and not reviewed:
        if not (by.role == HUMAN and request.reason):
            way = "To override, give a reason" if by.role == HUMAN else "Close it after that"
            raise ReviewRequired(f"{card.ref} needs an approval of its latest candidate. {way}.")
        change.overridden = True
    change.state = lifecycle.state_after(stage, "close" if reviewed else "close unreviewed")
    change.allowed = _clear(tx, by, ["task.close"], card.ref, {}, request)
    return change


def comment(tx: Ledger, by: Actor, _: Project, card: Card, request: tasks.CommentOnTask) -> Change:
    may_mail = isinstance(by, Holder) and by.seat.class_of("message.send") == "within-role"
    action = "task.update.assigned" if by.role == card.assignee and not may_mail else "message.send"
    allowed = _clear(tx, by, [action], card.ref, {"comment": request.text}, request)
    return Change(card, comment=request.text, allowed=allowed)


def request_review(
    tx: Ledger, by: Actor, project: Project, card: Card, request: tasks.RequestReview
) -> Change:
    _require_unfinished(card, None)
    _require_assignee(by, card)
    queued = queue.entry(tx, by.business.id, card.ref)
    if queued.lock != by.role:
        raise WrongTaskState(f"You have not started {card.ref}. Start it, then ask for a review.")
    if len(queued.rounds) >= limits.REVIEW_ROUNDS:
        raise ListTooLong(f"{card.ref} has had {limits.REVIEW_ROUNDS} reviews. Ask for a new task.")
    if request.reviewer in queued.authors:
        raise NotPermitted(f"{request.reviewer} has worked on {card.ref}. Name another reviewer.")
    reviewers = [
        role
        for role, seat in project.seats.items()
        if seat.class_of("review.verdict") == "within-role" and role not in queued.authors
    ]
    if request.reviewer:
        reviewers = [HUMAN if request.reviewer == HUMAN else project.seat(request.reviewer).role]
    candidate = _filled(request.candidate, "candidate")
    return Change(
        card,
        state=lifecycle.state_after(lifecycle.stage_of(card, queued), "request review"),
        candidate=candidate,
        reviewers=reviewers or [HUMAN],
        note=request.note,
        allowed=_clear(tx, by, ["review.request"], card.ref, {"candidate": candidate}, request),
    )


def verdict(tx: Ledger, by: Actor, _: Project, card: Card, request: tasks.GiveVerdict) -> Change:
    _require_unfinished(card, None)
    queued = queue.entry(tx, by.business.id, card.ref)
    if by.role in queued.authors or (by.role == card.assignee != HUMAN):
        raise NotPermitted(f"Nobody reviews their own work. Leave {card.ref} to another role.")
    stage = lifecycle.stage_of(card, queued)
    event: lifecycle.Event = "approve" if request.verdict == "approve" else "ask for changes"
    if not TASK.allows(stage, event):
        raise WrongTaskState(f"{card.ref} awaits no verdict. Wait for a review request.")
    candidate = queued.rounds[-1].candidate
    if request.candidate.strip() != candidate:
        raise WrongCandidate(
            f"The candidate under review is {candidate!r}, not {request.candidate!r}. "
            "Review that one, and name it in your verdict."
        )
    fields = {"candidate": candidate, "verdict": request.verdict}
    state = lifecycle.state_after(stage, event)
    return Change(
        card,
        state=None if state == card.state else state,
        candidate=candidate,
        verdict=request.verdict,
        note=request.note,
        allowed=_clear(tx, by, ["review.verdict"], card.ref, fields, request),
    )


def listing(tx: Ledger, business: str, prefix: str, request: tasks.ListTasks) -> tasks.Tasks:
    wanted = [
        card
        for card in queries.board(tx, business, prefix)
        if request.assignee in (None, card.assignee) and request.state in (None, card.state)
    ]
    skip = request.skip or 0
    page, more = lookup.page(queue.view(tx, business, card) for card in wanted[skip:])
    return tasks.Tasks(page, skip + len(page) if more else None)


def _clear(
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


def _brief(text: str) -> str:
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return text if len(text) <= _SPELLED_OUT else f"sha256:{digest}"


def _require_unfinished(card: Card, expect_updated: str | None) -> None:
    card.expect(expect_updated)
    lifecycle.require_open(card)


def _require_assignee(by: Actor, card: Card) -> None:
    if by.role != card.assignee:
        owner = card.assignee or "nobody"
        raise NotPermitted(f"{card.ref} is assigned to {owner}. Only its assignee may do this.")


def _filled(text: str, parameter: str) -> str:
    if not text.strip():
        raise InvalidParameter(f"`{parameter}` is blank. Fill it in.", parameter=parameter)
    return text.strip()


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
