"""What follows for its mail when a turn has ended well.

Until then nothing is acknowledged, so the mail of a turn that fails reaches the next holder.
"""

from mosaic_broker.conversations import queries
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Holder
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import holdings
from mosaic_schema.inert import short
from mosaic_schema.mail import Message
from mosaic_schema.mail_classes import MailClass
from mosaic_schema.wire import BUS, HUMAN


def finish(tx: Ledger, caller: Holder, last_words: str | None) -> None:
    given = queries.given_since_last_finish(tx, caller.run)
    unanswered = []
    for seq, given_at in given:
        message = mail_queries.at(tx, seq)
        if _is_humans_own(tx, message) and not queries.has_answered(tx, caller, message, given_at):
            unanswered.append((message, given_at))
        if not _needs_an_answer(tx, caller, message):
            delivery.mark_read(tx, caller.run.id, seq, "turn ended")
    if unanswered:
        _pass_on(tx, caller, *unanswered[-1], last_words)
    events.record(tx, caller, "turn.finished", caller.run.id)


def _is_humans_own(tx: Ledger, message: Message) -> bool:
    """Not a notice that a command of theirs has sent about a task."""
    is_notice = message.task_ref and mail_queries.thread_of(tx, message) == message.id
    return message.from_role == HUMAN and not is_notice


def _needs_an_answer(tx: Ledger, caller: Holder, message: Message) -> bool:
    """To answer any of these acknowledges it."""
    if message.class_ == "REQUEST":
        return message.from_role not in (BUS, HUMAN)
    if message.class_ == "REVIEW-REQUEST" and message.task_ref:
        return holdings.duty_of(tx, caller, message.task_ref) == "review"
    if message.decision:
        decision = decision_queries.get(tx, message.decision)
        return decision.state == "open" and decision.route_to == caller.role
    return False


def _pass_on(tx: Ledger, caller: Holder, message: Message, since: int, words: str | None) -> None:
    """Nobody reads what an agent says in plain text, and it may be a question."""
    has_acted = queries.has_changed_a_task(tx, caller.run, since)
    if words:
        class_: MailClass = "REPLY" if has_acted else "REQUEST"
        thread = mail_queries.thread_of(tx, message)
        links = delivery.Links(in_reply_to=message.id, thread=thread, task_ref=message.task_ref)
        delivery.post(tx, caller, HUMAN, class_, words, links)
    elif not has_acted:
        body = (
            f"{caller.role} ended its turn without an answer to your message {short(message.id)}, "
            f"and made no task of it. `busctl logs {caller.role}` shows the turn. Write again."
        )
        delivery.notify(tx, caller, HUMAN, "BLOCKED", body)
