"""Requests for a review, and verdicts."""

import re

from mosaic_broker.config.model import Project
from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.tasks import lifecycle, queue
from mosaic_broker.rules.tasks.cards import Card, Change
from mosaic_broker.rules.tasks.checks import clear, filled, require_assignee, require_unfinished
from mosaic_broker.rules.tasks.lifecycle import TASK
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema import limits, tasks
from mosaic_schema.errors import ListTooLong, NotPermitted, WrongCandidate, WrongTaskState
from mosaic_schema.wire import HUMAN

_HASH = re.compile(r"[0-9a-f]{7,64}")


def request_review(
    tx: Ledger, by: Actor, project: Project, card: Card, request: tasks.RequestReview
) -> Change:
    require_unfinished(tx, by, card, None)
    require_assignee(by, card)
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
    candidate = filled(request.candidate, "candidate")
    return Change(
        card,
        state=lifecycle.state_after(lifecycle.stage_of(card.state, queued), "request review"),
        candidate=candidate,
        branch=request.branch,
        nothing_to_merge=bool(request.nothing_to_merge),
        reviewers=reviewers or [HUMAN],
        note=request.note,
        allowed=clear(tx, by, ["review.request"], card.ref, {"candidate": candidate}, request),
    )


def verdict(
    tx: Ledger, by: Actor, project: Project, card: Card, request: tasks.GiveVerdict
) -> Change:
    require_unfinished(tx, by, card, None)
    queued = queue.entry(tx, by.business.id, card.ref)
    if by.role in queued.authors or (by.role == card.assignee != HUMAN):
        raise NotPermitted(f"Nobody reviews their own work. Leave {card.ref} to another role.")
    stage = lifecycle.stage_of(card.state, queued)
    event: lifecycle.Event = "approve" if request.verdict == "approve" else "ask for changes"
    if not TASK.allows(stage, event):
        raise WrongTaskState(f"{card.ref} awaits no verdict. Wait for a review request.")
    candidate = queued.rounds[-1].candidate
    if not _same(request.candidate.strip(), candidate):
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
        lands=event == "approve",
        note=request.note,
        allowed=clear(tx, by, ["review.verdict"], card.ref, fields, request),
    )


def _same(one: str, other: str) -> bool:
    """Either may be the start of the other's hash."""
    shorter, longer = sorted((one.lower(), other.lower()), key=len)
    hashes = _HASH.fullmatch(shorter) and _HASH.fullmatch(longer)
    return one == other or bool(hashes and longer.startswith(shorter))
