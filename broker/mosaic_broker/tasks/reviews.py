"""Requests for a review, verdicts, and the question about a review that goes round and round."""

import re

from mosaic_broker.config.model import Business, Project
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.decisions import routing
from mosaic_broker.landing import lifecycle as landing
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.requirements import reading as requirements
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import intents, lifecycle, queries, queue
from mosaic_broker.tasks.cards import Card, Change, Offer
from mosaic_broker.tasks.changes import clear, filled, require_assignee, require_unfinished
from mosaic_broker.tasks.lifecycle import TASK
from mosaic_client import rendering
from mosaic_schema import limits, tasks
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.errors import ListTooLong, NotPermitted, WrongCandidate, WrongTaskState
from mosaic_schema.inert import quoted
from mosaic_schema.tasks import Landing, Round
from mosaic_schema.wire import BUS, HUMAN

_HASH = re.compile(r"[0-9a-f]{7,64}")

_DESCRIPTION_BYTES = 8000
#: The arbiter is asked whether to go on after every so many rounds.
_EVERY = 4
_OPTIONS = [
    Option("continue", "Let the review go on"),
    Option("block", "Block the task, so that it can be rescoped, split or reassigned"),
]


def request_review(
    tx: Ledger,
    by: Actor,
    project: Project,
    card: Card,
    request: tasks.RequestReview,
    offer: Offer | None,
) -> Change:
    require_unfinished(tx, by, card, None)
    require_assignee(by, card)
    queued = queue.entry(tx, by.business.id, card.ref)
    if queued.lock != by.role:
        raise WrongTaskState(f"You have not started {card.ref}. Start it, then ask for a review.")
    if len(queued.rounds) >= limits.REVIEW_ROUNDS:
        raise ListTooLong(f"{card.ref} has had {limits.REVIEW_ROUNDS} reviews. Ask for a new task.")
    step = landing.latest_step(tx, by.business.id, card.ref)
    if step and step.details.undo and not step.is_over:
        raise WrongTaskState(
            f"The human is undoing the last landing of {card.ref}. Ask again after that."
        )
    authors = queued.authors.union(offer.pushers if offer else ())
    if request.reviewer in authors:
        raise NotPermitted(f"{request.reviewer} has worked on {card.ref}. Name another reviewer.")
    reviewers = [
        role
        for role, seat in project.seats.items()
        if seat.class_of("review.verdict") == "within-role" and role not in authors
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
        offer=offer,
        note=request.note,
        allowed=clear(tx, by, ["review.request"], card.ref, {"candidate": candidate}, request),
    )


def verdict(
    tx: Ledger, by: Actor, project: Project, card: Card, request: tasks.GiveVerdict
) -> Change:
    require_unfinished(tx, by, card, None)
    queued = queue.entry(tx, by.business.id, card.ref)
    if by.role in queued.authors or (by.role == card.assignee and by.role != HUMAN):
        raise NotPermitted(f"Nobody reviews their own work. Leave {card.ref} to another role.")
    stage = lifecycle.stage_of(card.state, queued)
    event: lifecycle.Event = "approve" if request.verdict == "approve" else "ask for changes"
    if not TASK.allows(stage, event):
        why = "The bus has returned it to its author. " if queued.returned else ""
        raise WrongTaskState(f"{card.ref} awaits no verdict. {why}Wait for a review request.")
    candidate = queued.rounds[-1].candidate
    if not _same(request.candidate.strip(), candidate):
        raise WrongCandidate(
            f"The candidate under review is {candidate!r}, not {request.candidate!r}. "
            "Review that one, and name it in your verdict."
        )
    if isinstance(request, tasks.GiveVerdictIn) and request.round not in (None, len(queued.rounds)):
        raise WrongCandidate(f"Round {request.round} was replaced. Review the latest one.")
    pushers = landing.pushers_of(tx, by.business.id, card.ref, candidate)
    if event == "approve" and by.role in pushers:
        raise NotPermitted(
            f"You have pushed a commit of this candidate. Leave {card.ref} to another role."
        )
    fields = {"candidate": candidate, "verdict": request.verdict}
    state = lifecycle.state_after(stage, event)
    return Change(
        card,
        state=None if state == card.state else state,
        candidate=candidate,
        verdict=request.verdict,
        note=request.note,
        allowed=clear(tx, by, ["review.verdict"], card.ref, fields, request),
    )


def ask_reviewers(
    tx: Ledger, author: Actor, roles: list[str], card: Card, review: Round, found: Landing | None
) -> None:
    """With the evidence that the bus has `found`, where there is a commit to test."""
    about = f"{intents.name_of(card)}, round {review.round}, candidate {review.candidate}"
    if review.branch:
        about += f", on the branch {delivery.cited(review.branch)}"
    if review.nothing_to_merge:
        about += ". Its author says that there is nothing to merge"
    parts = [
        f"Review {about}.",
        f"It is for {requirements.mention(tx, author.business.id, card.requirement_ref)}.",
    ]
    if card.description:
        said = rendering.cut(card.description, _DESCRIPTION_BYTES, "the task has it whole")
        parts.append(f"The task says:\n{quoted(said)}")
    if found and found.change:
        lines = ["The bus has found this:", *rendering.evidence(found.change)]
        if found.note:
            lines.append(found.note)
        parts.append("\n".join(lines))
    if review_note := queries.request_note(tx, author.business.id, card.ref):
        parts.append(f"Its author says:\n{quoted(review_note)}")
    words = requirements.attachment(tx, author.business.id, card.requirement_ref)
    links = delivery.Links(task_ref=card.ref, requirement=words)
    for role in dict.fromkeys(roles):
        delivery.post(tx, author, role, "REVIEW-REQUEST", "\n\n".join(parts), links)


def asked_before(tx: Ledger, business: Business, ref: str) -> list[str]:
    """The roles that were asked to review the task's latest candidate."""
    everybody = (Actor(business, role) for role in (*business.roles, HUMAN))
    return [each.role for each in everybody if queries.was_asked_to_review(tx, each, ref)]


def withdraw_requests(tx: Ledger, business: str, ref: str) -> None:
    for seq, _, class_ in mail_queries.notices_about(tx, business, ref):
        if class_ == "REVIEW-REQUEST":
            delivery.mark_read(tx, None, seq, "withdrawn")


def _same(one: str, other: str) -> bool:
    """Either may be the start of the other's hash."""
    shorter, longer = sorted((one.lower(), other.lower()), key=len)
    hashes = _HASH.fullmatch(shorter) and _HASH.fullmatch(longer)
    return one == other or bool(hashes and longer.startswith(shorter))


def ask_if_many_rounds(tx: Ledger, by: Actor, project: str, card: Card, number: int) -> None:
    """A review has just been requested. It goes on meanwhile."""
    if number % _EVERY or _open_question(tx, by, card.ref):
        return
    last = queue.entry(tx, by.business.id, card.ref).rounds[-2]
    question = f"Task {card.ref} {delivery.cited(card.title)} is in review round {number}. Go on?"
    question += f"\nThe last verdict said:{delivery.passage(last.note[:500])}" if last.note else ""
    arbiter = HUMAN if by.business.lead == by.role else by.business.lead
    bus = Actor(by.business, BUS)
    routing.enter(
        tx,
        bus,
        "rounds",
        "cross-role",
        arbiter,
        question,
        _OPTIONS,
        task_ref=card.ref,
        project=project,
    )


def end_rounds(tx: Ledger, by: Actor, ref: str) -> None:
    if question := _open_question(tx, by, ref):
        routing.close(
            tx, Actor(by.business, BUS), question, "withdrawn", note="The review is over."
        )


def rounds_answered(tx: Ledger, by: Actor, decision: Decision) -> None:
    card = queries.latest(tx, decision.business, decision.task_ref or "")
    if decision.choice != "block" or not card or card.state == "done":
        return
    queue.unlock(tx, by.business, card.ref, f"blocked by {by.role}")
    note = f" Note:{delivery.passage(decision.note)}" if decision.note else ""
    body = f"{by.role} has blocked task {card.ref} after its many reviews. Stop work on it.{note}"
    delivery.notify(
        tx, by, card.assignee or by.business.lead, "INFO", body, task_ref=card.ref, news=True
    )
    change = Change(card, state="blocked", restores=True)
    intents.store(tx, Actor(by.business, BUS), decision.project or "", change)


def _open_question(tx: Ledger, by: Actor, ref: str) -> Decision | None:
    raised = decision_queries.unclosed_from(tx, by.business.id, BUS, "rounds", task=ref)
    return raised[0] if raised else None
