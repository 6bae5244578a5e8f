"""The mail that a change to a task sends, and the earlier mail that it settles."""

import json

from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.mail import delivery
from mosaic_broker.rules.mail import queries as mail_queries
from mosaic_broker.rules.tasks import queries, queue
from mosaic_broker.rules.tasks.cards import Card, Change
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.mail_classes import MailClass


def send(
    tx: Ledger, by: Actor, roles: list[str], class_: MailClass, card: Card, *parts: str | None
) -> None:
    body = "\n\n".join(filter(None, parts))
    for role in dict.fromkeys(roles):
        if role != by.role:
            delivery.post(tx, by, role, class_, body, delivery.Links(task_ref=card.ref))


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
        own, anyones = {"ASSIGNMENT", "REVIEW-RESULT"}, {"REVIEW-REQUEST"}
    if anyones and not change.restores:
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
    for last in queued.rounds[-1:]:
        branch = f" on the branch {delivery.cited(last.branch)}" if last.branch else ""
        facts.append(f"Review round {last.round} was of {delivery.cited(last.candidate)}{branch}.")
        note = f": {delivery.cited(last.note, 500)}" if last.note else "."
        facts += [f"Its verdict was {last.verdict}{note}"] * bool(last.verdict)
    return (
        " ".join(["The work so far:", *facts, "Read the task for its comments."]) if facts else None
    )


def name(card: Card) -> str:
    return " ".join(filter(None, ["task", card.ref, json.dumps(card.title, ensure_ascii=False)]))
