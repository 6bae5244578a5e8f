"""Chooses what a headless run's next turn is about, and which mail goes with it.

Each message has a topic, which is a task or no task. A turn has one topic, and the mail of others
waits. News starts no turn, and rides along with any. Work that has no mail, as after a restart,
gets one turn in each run.
"""

from collections.abc import Iterator

import msgspec

from mosaic_broker.conversations import queries
from mosaic_broker.conversations.queries import Turn
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.requirements import queries as requirement_queries
from mosaic_broker.runs import orders, restarts, turns, wakes
from mosaic_broker.runs import queries as run_queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor, Holder
from mosaic_broker.spending import caps
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import holdings
from mosaic_broker.tasks import queries as task_queries
from mosaic_schema.mail import Message
from mosaic_schema.wire import BUS, HUMAN

#: The conversation about no task is replaced after this many turns.
_GENERAL_TURNS = 10
_LOOKED_AT, _NEWS = 200, 20
#: A message is never cut. What does not fit waits for the next turn.
_TURN_BYTES, _HOOK_BYTES = 200_000, 6000

Mail = dict[str | None, list[Message]]


def begin(
    tx: Ledger, caller: Holder, owed: list[str | None], *, fresh: bool, delegating: bool
) -> Turn | None:
    """Records the turn that is due now, if one is.

    `owed` are the topics that had work when the wait began. With `fresh`, no conversation of an
    earlier run is resumed. While the run is `delegating`, a new one would end its sub-agents.
    """
    run = caller.run
    if run_queries.is_paused(tx, run) or orders.is_stopping(tx, run):
        return None
    if caps.reached(tx, caller.business.id, caller.seat):
        caps.review(tx, caller, caller.seat)
        return None
    last_seq, last = queries.latest_turn(tx, run) or (0, None)
    retry = turns.pending(tx, run)
    mail = _waking_mail(tx, caller, 0)
    if retry and last:
        hurried = not retry.at_reset and mail_queries.any_from_human(tx, caller, last_seq)
        if turns.seconds_left(tx, retry) > 0 and not hurried:
            return None
        turns.mark_given(tx, caller, retry)
        task = last.task
    else:
        topics = list(mail)
        if not (last and wakes.is_over_budget(tx, caller, caller.seat)):
            topics += _without_a_turn(tx, caller, owed)
        if delegating and last:
            topics = [topic for topic in topics if topic == last.task]
        if not topics:
            return None
        task = min(topics, key=lambda topic: _rank(tx, caller, topic, mail.get(topic, [])))
        if run.detached and (project := _elsewhere(tx, caller, task)):
            restarts.request_restart(tx, Actor(caller.business, BUS), run, project=project)
            return None
        events.record(tx, caller, "wake.sent", None, moment="idle")

    given = list(_fitting(tx, mail.get(task, []), _TURN_BYTES))
    turn = _turn(tx, caller, task, given, since=run.at if fresh else "", may_renew=not retry)
    given += _news(tx, caller, task, 0)[:_NEWS]
    if retry and last:
        turn.again, turn.requirement = True, turn.requirement or last.requirement
        # Only the first retry repeats old mail, so that a long outage does not fill the context.
        if retry.attempt == 1 or not turn.conversation:
            given += unacknowledged(tx, caller)
    turn.mail = sorted(message.seq for message in given)
    events.record(tx, caller, "turn.began", run.id, **msgspec.to_builtins(turn))
    delivery.mark_given(tx, run.id, given)
    return turn


def during(tx: Ledger, caller: Holder, began: int, turn: Turn) -> list[Message]:
    """Hands over what has come since the turn began, if it is about its task or about none."""
    mail = _waking_mail(tx, caller, began)
    found = [*mail.get(turn.task, []), *(mail.get(None, []) if turn.task else [])]
    news = _news(tx, caller, turn.task, began)
    found += [message for message in news if _topic_of(tx, caller, message) == turn.task]
    given, room = [], _HOOK_BYTES
    for message in sorted(found, key=lambda message: message.seq):
        size = len(message.body.encode()) + 3 * message.body.count("\n") + 200  # With its header.
        if size <= room and not _requirement_made_by(tx, message):
            given.append(message)
            room -= size
    delivery.mark_given(tx, caller.run.id, given)
    return given


def unacknowledged(tx: Ledger, caller: Holder) -> list[Message]:
    """What the turn in progress was given, and the failed ones before it."""
    given = queries.given_since_last_finish(tx, caller.run)
    return [mail_queries.at(tx, seq) for seq, _ in given if not mail_queries.is_read(tx, seq)]


def needs_nothing(tx: Ledger, message: Message) -> bool:
    is_news = mail_queries.is_news(tx, message.seq) and not _is_for_later(message)
    return is_news or _is_overtaken(tx, message)


def _is_for_later(news: Message) -> bool:
    """Whether it needs no action now, but tells how to do its task."""
    return news.class_ == "ASSIGNMENT" or bool(news.requirement_at)


def _turn(
    tx: Ledger,
    caller: Holder,
    task: str | None,
    mail: list[Message],
    *,
    since: str,
    may_renew: bool,
) -> Turn:
    run = caller.run
    conversation = queries.last_about(tx, run, "session.conversation", task, since).get("id")
    length = 0
    if conversation:
        length = queries.last_about(tx, run, "turn.began", task, since).get("length", 0)
    if may_renew and not task and length >= _GENERAL_TURNS:
        conversation, length = None, 0
    card = task_queries.latest(tx, run.business, task) if task else None
    made = (_requirement_made_by(tx, message) for message in mail)
    requirement = card.requirement_ref if card else next(filter(None, made), None)
    return Turn(task, requirement, conversation, length + 1, [])


def _waking_mail(tx: Ledger, caller: Holder, after: int) -> Mail:
    """The mail that calls for a turn, by topic. None of it, if the role is over its budget."""
    found = mail_queries.not_given(tx, caller, after, _LOOKED_AT, news=False)
    found = [message for message in found if not _is_overtaken(tx, message)]
    if found and wakes.is_over_budget(tx, caller, caller.seat):
        last_seq, _ = queries.latest_turn(tx, caller.run) or (0, None)
        from_human = any(message.from_role == HUMAN for message in found)
        if not (from_human or mail_queries.any_from_human(tx, caller, last_seq)):
            wakes.tell_of_budget(tx, caller)
            return {}
    mail: Mail = {}
    for message in found:
        mail.setdefault(_topic_of(tx, caller, message), []).append(message)
    return mail


def _news(tx: Ledger, caller: Holder, task: str | None, after: int) -> list[Message]:
    """An assignment that cannot be started yet is kept for its own turn, with its requirement."""
    news = mail_queries.not_given(tx, caller, after, _LOOKED_AT, news=True)
    others = mail_queries.not_given(tx, caller, after, _LOOKED_AT, news=False)
    news = [each for each in news if each.task_ref == task or not _is_for_later(each)]
    return news + [message for message in others if _is_overtaken(tx, message)]


def _is_overtaken(tx: Ledger, message: Message) -> bool:
    """Changes to a task that has been closed since are only news."""
    if message.class_ != "REVIEW-RESULT" or not message.task_ref or message.in_reply_to:
        return False
    card = task_queries.latest(tx, message.business, message.task_ref)
    return not card or card.state == "done"


def _topic_of(tx: Ledger, caller: Holder, message: Message) -> str | None:
    """An answer returns to the conversation that asked, which alone knows what to do with it."""
    asked = queries.asked_in(tx, message)
    if asked and (turn := queries.turn_at(tx, *asked)):
        return turn.task
    if message.task_ref:
        return message.task_ref
    if message.from_role == BUS and not message.decision:  # Such as a reservation that has ended.
        turn = queries.turn_at(tx, caller.run.id, message.seq)
        in_hand = turn and turn.task and holdings.duty_of(tx, caller, turn.task) == "work"
        return turn.task if turn and in_hand else None
    turn = queries.turn_at(tx, message.from_run, message.seq)
    return turn.task if turn else None


def _without_a_turn(tx: Ledger, caller: Holder, owed: list[str | None]) -> list[str | None]:
    had = queries.tasks_with_a_turn(tx, caller.run) if owed else set()
    return [
        topic
        for topic in owed
        if topic not in had and (not topic or holdings.duty_of(tx, caller, topic))
    ]


def _rank(tx: Ledger, caller: Holder, task: str | None, mail: list[Message]) -> tuple[int, ...]:
    """The human first, and then what is in this project, started, urgent and old, in that order."""
    card = task_queries.latest(tx, caller.business.id, task) if task else None
    return (
        not any(message.from_role == HUMAN for message in mail),
        bool(_elsewhere(tx, caller, task)),
        bool(card and card.state == "todo"),
        -card.priority if card else 0,
        mail[0].seq if mail else 0,
    )


def _elsewhere(tx: Ledger, caller: Holder, task: str | None) -> str | None:
    """The other project in whose workspace the role is needed for this task."""
    project = caller.business.project_of(task)
    if not (task and project) or project.id == caller.run.project:
        return None
    card = task_queries.latest(tx, caller.business.id, task)
    is_started = card and card.assignee == caller.role and card.state in ("blocked", "in-review")
    needed = is_started or holdings.duty_of(tx, caller, task) in ("work", "review")
    return project.id if needed else None


def _fitting(tx: Ledger, mail: list[Message], room: int) -> Iterator[Message]:
    """At least one message, and at most one requirement, so that its cost can be told."""
    requirements = 0
    for number, message in enumerate(mail):
        room -= len(message.body.encode())
        requirements += bool(_requirement_made_by(tx, message))
        if number and (room < 0 or requirements > 1):
            return
        yield message


def _requirement_made_by(tx: Ledger, message: Message) -> str | None:
    return next(iter(requirement_queries.made_by(tx, message.id)), None)
