"""An agent's turns: what each has used, and the repeat of one that the model's API has ended."""

import re

import msgspec
from msgspec import Struct

from mosaic_broker.config.model import Config
from mosaic_broker.host.backoff import Backoff
from mosaic_broker.mail import delivery
from mosaic_broker.runs import queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Holder, Run
from mosaic_broker.spending import caps, usage
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch, timestamp
from mosaic_schema.activity import Conversation, Failure, FailureKind, State, Turn
from mosaic_schema.inert import one_line
from mosaic_schema.wire import HUMAN

#: Touched when a turn has failed.
FAILURES = "failed turns"

_BACKOFF = Backoff(2, 15 * 60)
_LONGEST_LIMIT_SECONDS = 8 * 24 * 3600
#: The human is told at this many failures in a row, which take about a minute.
_FAILURES_BEFORE_TELLING = 6
#: After this many in a row that have no known cause, the conversation is taken to be it.
_FAILURES_BEFORE_REPLACING = 3

# For a harness that gives only the API's words. The first match counts.
_WORDINGS: dict[FailureKind, str] = {
    "usage-limit": r"usage.limit|quota|billing|credit balance|spend.?limit|hit your .{0,20}limit",
    "conversation": (
        r"(prompt|input) is too long|context.?(length|window)|request.too.large|compaction failed"
    ),
    "login": r"\b40[13]\b|authenticat|unauthori[sz]ed|api.key|logged in|/login",
    "rate-limit": r"\b429\b|rate.?limit|too many requests",
    "server": r"\b5\d\d\b|overloaded|server.?error|connect|timed? ?out",
}
_CAUSES: dict[FailureKind, str] = {
    "usage-limit": "a usage limit is reached",
    "login": "the model's API refused its login",
    "rate-limit": "the model's API is limiting its rate",
    "server": "the model's API is failing",
    "conversation": "the model's API refuses its conversation",
    "other": "its turns end in an error",
}


class Retry(Struct, rename="camel"):
    """The body of a `turn.failed` event."""

    kind: FailureKind
    detail: str
    failed_at: str
    attempt: int
    retry_at: str
    #: Whether the API named the time, so that an earlier try is pointless.
    at_reset: bool
    #: Whether the human got a notice of it.
    told: bool = False

    @property
    def state(self) -> State:
        if self.kind == "login":
            return "waiting"
        is_limit = self.kind in ("rate-limit", "usage-limit")
        lasting = not is_limit and self.attempt >= _FAILURES_BEFORE_TELLING
        return "stalled" if lasting else "limited"

    @property
    def note(self) -> str:
        return f"{_CAUSES[self.kind]}, and it tries again at {self.retry_at[:19]}Z"


def fail(tx: Ledger, caller: Holder, failure: Failure, *, progressed: bool) -> None:
    """`progressed` says that the model has answered since the run's last failure."""
    last, failed_at = _last(tx, caller.run), timestamp(failure.at)
    if last and last[1].failed_at == failed_at:  # The reply was lost.
        return
    tx.topics.add(FAILURES)
    kind = failure.kind or _kind_of(failure.detail)
    began, turn = queries.latest_event(tx, caller.run, "turn.began")
    if last and began and kind == "conversation":  # A new one works for a while, and costs money.
        progressed = queries.latest_event(tx, caller.run, "turn.finished")[0] > last[0]
    before = last[1] if last and not progressed else None
    attempt = before.attempt + 1 if before else 1
    if caps.reached(tx, caller.business.id, caller.seat):  # The turn waits for the cap alone.
        retry = Retry("usage-limit", one_line(failure.detail), failed_at, 1, tx.now, False)
        events.record(tx, caller, "turn.failed", caller.run.id, **msgspec.to_builtins(retry))
        return
    is_suspect = kind == "other" and attempt % _FAILURES_BEFORE_REPLACING == 0
    if began and (kind == "conversation" or is_suspect):
        events.record(tx, caller, "session.conversation", caller.run.id, id=None, task=turn["task"])
    wait = _BACKOFF.longest if kind == "login" else _BACKOFF.after(attempt)
    until_reset = min((failure.resets_at or 0) - tx.time, _LONGEST_LIMIT_SECONDS)
    retry_at = tx.later(until_reset + 1 if until_reset > 0 else wait)
    retry = Retry(kind, one_line(failure.detail), failed_at, attempt, retry_at, until_reset > 0)
    if kind in ("login", "usage-limit"):
        is_news = not before or before.kind != kind
    else:
        is_news = attempt == _FAILURES_BEFORE_TELLING
    # Roles mostly share a key, and so meet its limits and outages together.
    retry.told = is_news and (
        kind in ("login", "conversation", "other") or not queries.was_told_of(tx, caller, kind)
    )
    events.record(tx, caller, "turn.failed", caller.run.id, **msgspec.to_builtins(retry))
    if retry.told:
        delivery.notify(tx, caller, HUMAN, "BLOCKED", _notice(caller.role, retry))


def pending(tx: Ledger, run: Run, before: float | None = None) -> Retry | None:
    """The failed turn that has not been given again, or had not been `before` that time."""
    if not (last := _last(tx, run)):
        return None
    return None if queries.was_retried(tx, run, last[0], before) else last[1]


def seconds_left(tx: Ledger, retry: Retry) -> float:
    return epoch(retry.retry_at) - tx.time


def mark_given(tx: Ledger, caller: Holder, retry: Retry) -> None:
    events.record(tx, caller, "turn.retried", caller.run.id, attempt=retry.attempt)


def _last(tx: Ledger, run: Run) -> tuple[int, Retry] | None:
    seq, body = queries.latest_event(tx, run, "turn.failed")
    return (seq, msgspec.convert(body, Retry)) if seq else None


def _kind_of(detail: str) -> FailureKind:
    found = (kind for kind, words in _WORDINGS.items() if re.search(words, detail, re.IGNORECASE))
    return next(found, "other")


def _notice(role: str, retry: Retry) -> str:
    restart = f"`busctl stop {role}` and `busctl up {role}"
    ways = {
        "login": f"Run `busctl login {role}`, or replace its `model` credential. Then {restart}`.",
        "conversation": (
            f"A headless run has tried new ones, so its work may be too large for its model. "
            f"For any other, run {restart}`."
        ),
        "other": f"`busctl logs {role}` shows the errors. To start anew, run {restart} --fresh`.",
    }
    way = ways.get(retry.kind, "It goes on by itself, as does any other role that meets this.")
    return (
        f"{role} cannot work: {retry.note}. {way}\nThe harness said {delivery.cited(retry.detail)}"
    )


def record_conversation(tx: Ledger, run: Run, conversation: Conversation) -> None:
    if queries.latest_body(tx, run, "session.conversation").get("id") != conversation.id:
        task = queries.latest_body(tx, run, "turn.began").get("task")
        body = msgspec.to_builtins(conversation) | {"task": task}
        events.of_run(tx, run, "session.conversation", body)


def record_turn(tx: Ledger, config: Config, run: Run, turn: Turn, cost: float | None) -> None:
    if queries.latest_body(tx, run, "turn.ended").get("number") == turn.number:
        return  # The reply was lost.
    events.of_run(tx, run, "turn.ended", msgspec.to_builtins(turn))
    usage.count_turn(tx, config, run, turn, cost)
