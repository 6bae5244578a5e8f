"""What follows from a change to a task, once the tracker has made it or refused it."""

from mosaic_broker.rules import events
from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.decisions import authority
from mosaic_broker.rules.mail import delivery
from mosaic_broker.rules.tasks import notices, queries, queue, rounds, steps, waits
from mosaic_broker.rules.tasks.cards import Card, Change, Intent
from mosaic_broker.rules.tasks.stages import Step
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import Refusal
from mosaic_schema.wire import BUS, HUMAN


def abandon(tx: Ledger, by: Actor, intent: Intent, refusal: Refusal, *, awaited: bool) -> None:
    """The tracker refused. No approval was spent."""
    _finish(tx, by, intent, intent.change.card.ref or None, refusal.name)
    # The human hears of each effect that is abandoned.
    if not awaited and by.role not in (HUMAN, BUS):
        task = notices.name(intent.change.card)
        body = f"A change of yours to {task} was not made. {refusal.message}"
        delivery.notify(tx, by, by.role, "BLOCKED", body)


def settle(tx: Ledger, by: Actor, intent: Intent, card: Card) -> None:
    """Records all that follows from the change, now that the tracker shows `card`."""
    change = intent.change
    previous = queries.state_of(tx, by.business.id, change.card)
    _finish(tx, by, intent, card.ref, None)
    queries.store(tx, by.business.id, intent.project, card)
    for allowed in change.allowed:
        authority.use_held(tx, by, allowed)
    notices.acknowledge(tx, by, change)
    if change.state == "done" or change.verdict == "approve" or change.assignee:
        rounds.end(tx, by, card.ref)

    def record(kind: str, **body: object) -> None:
        events.record(tx, by, kind, card.ref, requirementRef=card.requirement_ref, **body)

    if not change.card.ref:
        record("task.created", title=card.title)
    if change.patch:
        record("task.updated", fields=sorted(change.patch.given()))
    if change.after is not None:
        record("task.updated", fields=["after"], after=change.after)
        waits.store(tx, by, card, change.after)
    if change.comment:
        record("task.commented", excerpt=change.comment[:200])
    if assignee := change.assignee or (None if change.card.ref else card.assignee):
        record(
            "task.assigned", assignee=assignee, previous=change.assignee and change.card.assignee
        )
        if not change.restores:
            _hand_over(tx, by, change, card, assignee)
    if change.state and change.state != change.card.state:
        record(
            "task.state", state="cancelled" if change.cancels else change.state, previous=previous
        )
    if change.candidate:
        _review(tx, by, change, card, intent.project)
    elif change.state == "done":
        kind = "task.cancelled" if change.cancels else "task.closed"
        record(kind, overridden=change.overridden, reason=change.note)
        _close(tx, by, change, card)
    elif change.state and change.card.state == "done" and not change.restores:
        record("task.reopened", reason=change.note)
        to = [card.assignee or by.business.lead]
        notices.send(
            tx, by, to, "ASSIGNMENT", card, f"{notices.name(card)} is reopened.", change.note
        )
    elif change.state and not change.restores:
        _work(tx, by, change, card)


def _finish(tx: Ledger, by: Actor, intent: Intent, ref: str | None, error: str | None) -> None:
    where = {"business": by.business.id, "project": intent.project}
    tx.append("task_outcomes", intent=intent.seq, ref=ref, error=error, **where)


def _hand_over(tx: Ledger, by: Actor, change: Change, card: Card, assignee: str) -> None:
    so_far = notices.work_so_far(tx, by.business.id, card)
    queue.free_reservations(tx, by.business, card.ref)
    queue.unlock(tx, by.business, card.ref, "reassigned")
    task = f"{notices.name(card)}, for the requirement {card.requirement_ref}"
    if waiting := waits.of(tx, by.business.id, card.ref):
        task += f". It waits for {', '.join(waiting)}, and you hear when it is free"
    notices.send(
        tx,
        by,
        [assignee],
        "ASSIGNMENT",
        card,
        f"You are assigned {task}.",
        so_far,
        card.description,
    )
    if change.assignee and change.card.assignee:
        notices.send(
            tx,
            by,
            [change.card.assignee],
            "INFO",
            card,
            f"{notices.name(card)} is now {assignee}'s.",
        )


def _close(tx: Ledger, by: Actor, change: Change, card: Card) -> None:
    queue.free_reservations(tx, by.business, card.ref)
    queue.unlock(tx, by.business, card.ref, "cancelled" if change.cancels else "closed")
    if change.cancels:
        tx.append("task_marks", business=by.business.id, ref=card.ref, op="cancelled")
        told = [card.assignee] if card.assignee else []
        notices.send(
            tx,
            by,
            told,
            "INFO",
            card,
            f"{notices.name(card)} is cancelled. Stop work on it.",
            change.note,
        )
    elif by.role == BUS:
        told = [card.assignee or by.business.lead, by.business.lead]
        notices.send(tx, by, told, "INFO", card, f"{notices.name(card)} is closed. {change.note}")
    waits.tell_followers(tx, by, card.ref)


def _work(tx: Ledger, by: Actor, change: Change, card: Card) -> None:
    queued = queue.entry(tx, by.business.id, card.ref)
    if change.state == "todo":
        return
    if queued.in_review:  # Going back to work withdraws the candidate.
        queue.unlock(tx, by.business, card.ref, "taken out of review")
    if queued.in_review or (change.state == "in-progress" and not queued.lock):
        queue.append(tx, by.business.id, card.ref, "lock", by.role)
    if change.state == "blocked":
        notices.send(
            tx,
            by,
            [by.business.lead],
            "BLOCKED",
            card,
            f"{notices.name(card)} is blocked.",
            change.note,
        )


def _review(tx: Ledger, by: Actor, change: Change, card: Card, project: str) -> None:
    business, before = by.business, queue.entry(tx, by.business.id, card.ref).rounds
    number = len(before) + (not change.verdict)
    facts = {"round": number, "candidate": change.candidate, "verdict": change.verdict}
    facts |= {"branch": change.branch} if change.branch else {}
    op = "verdict" if change.verdict else "request"
    more = {"note": change.note, "nothing_to_merge": 1 if change.nothing_to_merge else None}
    steps.call_off(tx, business, card.ref, "there is a new candidate")
    queue.append(tx, business.id, card.ref, op, by.role, **more, **facts)
    events.record(
        tx, by, "review.verdict" if change.verdict else "review.requested", card.ref, **facts
    )
    about = f"{notices.name(card)}, round {number}, candidate {change.candidate}"
    if not change.verdict:
        about += f", on the branch {delivery.cited(change.branch)}" if change.branch else ""
        about += ". Its author says that there is nothing to merge" * change.nothing_to_merge
        notices.send(
            tx, by, change.reviewers, "REVIEW-REQUEST", card, f"Review {about}.", change.note
        )
        rounds.heed(tx, by, project, card, number)
        return
    told = [before[-1].requested_by]
    if change.lands:
        steps.begin(tx, Step(business.id, project, card.ref, number, before[-1].candidate))
        about += ". The bus takes it from here"
    elif change.verdict == "approve":
        told.append(business.lead)
    notices.send(
        tx, by, told, "REVIEW-RESULT", card, f"Verdict {change.verdict}: {about}.", change.note
    )
