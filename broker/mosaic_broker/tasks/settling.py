"""What follows from a change to a task, once the tracker has made it or refused it.

That is its events, its work lock, the mail that it sends, and the earlier mail that it settles.
"""

from msgspec.structs import replace

from mosaic_broker.decisions import authority
from mosaic_broker.landing import lifecycle as landing
from mosaic_broker.landing.lifecycle import Step
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.requirements import reading as requirements
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import dependencies, intents, queries, queue, reviews
from mosaic_broker.tasks.cards import Card, Change, Intent
from mosaic_schema.errors import Refusal
from mosaic_schema.mail_classes import MailClass
from mosaic_schema.wire import BUS, HUMAN


def abandon(tx: Ledger, by: Actor, intent: Intent, refusal: Refusal, *, awaited: bool) -> None:
    """The tracker refused. No approval was spent."""
    _finish(tx, by, intent, intent.change.card.ref or None, refusal.name)
    # The human hears of each effect that is abandoned.
    if not awaited and by.role not in (HUMAN, BUS):
        task = intents.name_of(intent.change.card)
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
    acknowledge(tx, by, change)
    if change.state == "done" or change.verdict == "approve" or change.assignee:
        reviews.end_rounds(tx, by, card.ref)

    def record(kind: str, **body: object) -> None:
        events.record(tx, by, kind, card.ref, requirementRef=card.requirement_ref, **body)

    if not change.card.ref:
        record("task.created", title=card.title)
    if change.patch:
        record("task.updated", fields=sorted(change.patch.given()))
        is_new = card.requirement_ref != change.card.requirement_ref
        if is_new and card.assignee and not change.assignee:
            _tell_of_new_requirement(tx, by, card, card.assignee)
    if change.after is not None:
        record("task.updated", fields=["after"], after=change.after)
        dependencies.store(tx, by, card, change.after)
    if change.comment:
        record("task.commented", excerpt=change.comment[:200])
    assignee = change.assignee if change.card.ref else card.assignee
    if assignee:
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
        notify(tx, by, to, "ASSIGNMENT", card, f"{_opening(card)} is reopened.", change.note)
    elif change.state and not change.restores:
        _work(tx, by, change, card)


def _opening(card: Card) -> str:
    """Its name, at the start of a sentence."""
    name = intents.name_of(card)
    return name[0].upper() + name[1:]


def _finish(tx: Ledger, by: Actor, intent: Intent, ref: str | None, error: str | None) -> None:
    where = {"business": by.business.id, "project": intent.project}
    tx.append("task_outcomes", intent=intent.seq, ref=ref, error=error, **where)


def _hand_over(tx: Ledger, by: Actor, change: Change, card: Card, assignee: str) -> None:
    so_far = work_so_far(tx, by.business.id, card)
    queue.free_reservations(tx, by.business, card.ref)
    queue.unlock(tx, by.business, card.ref, "reassigned")
    requirement = requirements.mention(tx, by.business.id, card.requirement_ref)
    task = f"{intents.name_of(card)}, for {requirement}"
    if waiting := dependencies.waiting_for(tx, by.business.id, card.ref):
        task += f". It waits for {', '.join(waiting)}, and you hear when it is free"
    words = f"You are assigned {task}."
    notify(
        tx, by, [assignee], "ASSIGNMENT", card, words, so_far, card.description, news=bool(waiting)
    )
    if change.assignee and change.card.assignee:
        words = f"{_opening(card)} is now {assignee}'s."
        notify(tx, by, [change.card.assignee], "INFO", card, words, news=True)


def _tell_of_new_requirement(tx: Ledger, by: Actor, card: Card, assignee: str) -> None:
    if words := requirements.attachment(tx, by.business.id, card.requirement_ref):
        body = f"Your {intents.name_of(card)} is now for another requirement."
        news = card.state == "todo"
        delivery.notify(
            tx, by, assignee, "INFO", body, task_ref=card.ref, requirement=words, news=news
        )


def _close(tx: Ledger, by: Actor, change: Change, card: Card) -> None:
    queue.free_reservations(tx, by.business, card.ref)
    queue.unlock(tx, by.business, card.ref, "cancelled" if change.cancels else "closed")
    if change.cancels:
        tx.append("task_marks", business=by.business.id, ref=card.ref, op="cancelled")
        told = [card.assignee] if card.assignee else []
        words = f"{_opening(card)} is cancelled. Stop work on it."
        notify(tx, by, told, "INFO", card, words, change.note, news=True)
    elif by.role == BUS:
        told = [card.assignee or by.business.lead, by.business.lead]
        words = f"{_opening(card)} is closed. {change.note}"
        notify(tx, by, told, "INFO", card, words, news=True)
    dependencies.tell_followers(tx, by, card.ref)


def _work(tx: Ledger, by: Actor, change: Change, card: Card) -> None:
    queued = queue.entry(tx, by.business.id, card.ref)
    if change.state == "todo":
        if change.card.state == "blocked" and not change.assignee:
            words = f"{_opening(card)} is no longer blocked. Go on with it."
            to = [card.assignee or by.business.lead]
            notify(tx, by, to, "ASSIGNMENT", card, words, change.note)
        return
    if queued.in_review:  # Going back to work withdraws the candidate.
        queue.unlock(tx, by.business, card.ref, "taken out of review")
    if queued.in_review or (change.state == "in-progress" and not queued.lock):
        queue.append(tx, by.business.id, card.ref, "lock", by.role)
    if change.state == "blocked":
        words = f"{_opening(card)} is blocked."
        notify(tx, by, [by.business.lead], "BLOCKED", card, words, change.note)


def _review(tx: Ledger, by: Actor, change: Change, card: Card, project: str) -> None:
    business, before = by.business, queue.entry(tx, by.business.id, card.ref).rounds
    number = len(before) if change.verdict else len(before) + 1
    facts = {"round": number, "candidate": change.candidate, "verdict": change.verdict}
    if change.branch:
        facts["branch"] = change.branch
    if change.verdict != "approve":
        why = "its reviewer has asked for changes" if change.verdict else "there is a new candidate"
        landing.call_off(tx, business, card.ref, why)
    op = "verdict" if change.verdict else "request"
    more = {"note": change.note, "nothing_to_merge": 1 if change.nothing_to_merge else None}
    queue.append(tx, business.id, card.ref, op, by.role, **more, **facts)
    kind = "review.verdict" if change.verdict else "review.requested"
    events.record(tx, by, kind, card.ref, **facts)
    review = queue.entry(tx, business.id, card.ref).rounds[-1]
    step = Step(business.id, project, card.ref, number, review.candidate)
    if change.verdict:
        about = f"{intents.name_of(card)}, round {number}, candidate {change.candidate}"
        if change.verdict == "approve":
            landing.approved_in_review(tx, business, step)
            about += ". The bus takes it from here"
        words = f"Verdict {change.verdict}: {about}."
        author, news = [review.requested_by], change.verdict == "approve"
        notify(tx, by, author, "REVIEW-RESULT", card, words, change.note, news=news)
        return
    if change.offer:  # The reviewers hear of it once it has been tested.
        details = landing.Details(reviewers=change.reviewers, run=by.run_id)
        landing.offer(tx, replace(step, details=details), change.offer.commits)
    else:
        reviews.ask_reviewers(tx, by, change.reviewers, card, review, None)
    reviews.ask_if_many_rounds(tx, by, project, card, number)


def notify(
    tx: Ledger,
    by: Actor,
    roles: list[str],
    class_: MailClass,
    card: Card,
    *parts: str | None,
    news: bool = False,
) -> None:
    body = "\n\n".join(filter(None, parts))
    words = None
    if class_ == "ASSIGNMENT":
        words = requirements.attachment(tx, by.business.id, card.requirement_ref)
    links = delivery.Links(task_ref=card.ref, requirement=words, news=news)
    for role in dict.fromkeys(roles):
        if role != by.role:
            delivery.post(tx, by, role, class_, body, links)


def acknowledge(tx: Ledger, by: Actor, change: Change) -> None:
    """To act on a notice is to acknowledge it. One that the change outdates needs no reader."""
    own, anyones = set[str](), set[str]()
    if change.state == "done":
        own, anyones = {"REVIEW-RESULT", "BLOCKED"}, {"ASSIGNMENT", "REVIEW-REQUEST"}
    elif change.verdict:
        anyones = {"REVIEW-REQUEST"}
    elif change.assignee:
        own, anyones = {"BLOCKED"}, {"ASSIGNMENT", "REVIEW-REQUEST"}
    elif change.state:
        own, anyones = {"ASSIGNMENT", "REVIEW-RESULT", "BLOCKED"}, {"REVIEW-REQUEST"}
    if anyones and not (change.restores or change.for_turn):
        for seq, reader, class_ in mail_queries.notices_about(tx, by.business.id, change.card.ref):
            if class_ in anyones or (reader == by.role and class_ in own):
                delivery.mark_read(tx, by.run_id if reader == by.role else None, seq, "acted on")


def work_so_far(tx: Ledger, business: str, card: Card) -> str | None:
    """For a task's new owner."""
    queued, facts = queue.entry(tx, business, card.ref), []
    if queued.lock:
        facts.append(f"{queued.lock} had started it.")
        if pushed := queries.last_push(tx, business, queued.lock, card.ref):
            facts.append(f"Their last push was {pushed[1]}, to {delivery.cited(pushed[0])}.")
    if queued.rounds:
        last = queued.rounds[-1]
        branch = f" on the branch {delivery.cited(last.branch)}" if last.branch else ""
        facts.append(f"Review round {last.round} was of {delivery.cited(last.candidate)}{branch}.")
        note = f": {delivery.cited(' '.join(last.note.split()), 500)}" if last.note else "."
        if last.verdict:
            facts.append(f"Its verdict was {last.verdict}{note}")
    if not facts:
        return None
    return " ".join(["The work so far:", *facts, "Read the task for its comments."])
