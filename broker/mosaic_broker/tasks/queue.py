"""The queue's side of a task: who has its work lock, and how its reviews stand."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from mosaic_broker.config.model import Business
from mosaic_broker.landing import lifecycle as landing
from mosaic_broker.landing.lifecycle import Step
from mosaic_broker.requirements import reading as requirements
from mosaic_broker.reservations import reserving
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import dependencies, queries
from mosaic_broker.tasks.cards import Card
from mosaic_schema.inert import one_line
from mosaic_schema.tasks import Round, Task


@dataclass
class Entry:
    lock: str | None = None
    #: Every role that has worked on it or asked for its review.
    authors: set[str] = field(default_factory=set)
    rounds: list[Round] = field(default_factory=list)
    #: Awaiting a verdict, or approved and awaiting its close.
    in_review: bool = False
    #: The bus has returned its latest candidate, and nothing has happened to it since.
    returned: bool = False

    @property
    def approved(self) -> bool:
        return self.in_review and self.rounds[-1].verdict == "approve"


def entry(tx: Ledger, business: str, ref: str) -> Entry:
    found = Entry()
    for row in queries.queue_rows(tx, business, ref):
        op, role, number, candidate, verdict, note, branch, nothing_to_merge = row
        found.in_review = op in ("request", "retry") or verdict == "approve"
        found.returned = op == "return"
        if op == "verdict":
            last = found.rounds[-1]
            last.verdict, last.reviewer, last.note = verdict, role, note
        elif op == "unlock":
            found.lock = None
        elif op not in ("return", "retry"):
            found.authors.add(role)
            found.lock = role
        if op == "request":
            offered = Round(number, candidate, role, branch=branch, author_note=note)
            found.rounds.append(replace(offered, nothing_to_merge=bool(nothing_to_merge) or None))
    return found


def append(
    tx: Ledger, business: str, ref: str, op: str, role: str, **more: str | int | None
) -> None:
    tx.append("task_queue", business=business, ref=ref, op=op, role=role, **more)


def unlock(tx: Ledger, business: Business, ref: str, why: str) -> None:
    landing.call_off(tx, business, ref, f"the task was {why}")
    if holder := entry(tx, business.id, ref).lock:
        append(tx, business.id, ref, "unlock", holder, note=why)


def free_reservations(tx: Ledger, business: Business, ref: str) -> None:
    """Those of its lock's holder. Each belongs to the task that they last started before it."""
    if role := entry(tx, business.id, ref).lock:
        locks = queries.locked_by(tx, business.id, role)

        def is_this_tasks(reserved_at: str) -> bool:
            earlier = [task for at, task in locks if at <= reserved_at]
            return (earlier[-1] if earlier else locks[0][1]) == ref

        reserving.release_for(tx, business.id, role, is_this_tasks)


def verdict_on(tx: Ledger, business: str, commit: str) -> str | None:
    """In words, if the commit has been a candidate."""
    if not (found := queries.reviewed_as(tx, business, commit)):
        return None
    ref, number = found
    return verdict_in(ref, entry(tx, business, ref).rounds[number - 1])


def verdict_in(ref: str, review: Round) -> str:
    verdict = f"{review.verdict}, from {review.reviewer}" if review.verdict else "none yet"
    note = f": {one_line(review.note, 300)}" if review.note else ""
    return f"{verdict}, in round {review.round} of task {ref}{note}"


def landing_of(tx: Ledger, business: str, card: Card, queued: Entry) -> Step | None:
    """That of the latest candidate. A task that was reopened has none yet."""
    step = landing.latest_step(tx, business, card.ref) if queued.rounds else None
    if step and step.has_landed and card.state == "done":
        return step  # A person may have merged an earlier candidate than the latest.
    if not step or step.round != len(queued.rounds):
        return None
    return step if step.stage != "landed" or queued.in_review else None


def view(tx: Ledger, business: str, card: Card, *, evidence: bool = False) -> Task:
    queued = entry(tx, business, card.ref)
    fields = {name: getattr(card, name) for name in (*Card.__struct_fields__, "updated")}
    fields["state"] = queries.state_of(tx, business, card)
    step = landing_of(tx, business, card, queued)
    after = queries.comes_after(tx, business, card.ref)
    is_blocked = evidence and card.state == "blocked"
    return Task(
        **fields,
        business=business,
        lock=queued.lock,
        rounds=[each if evidence else replace(each, author_note=None) for each in queued.rounds],
        landing=replace(step.view, change=step.change if evidence else None) if step else None,
        after=after or None,
        waiting_for=dependencies.unfinished(tx, business, after) or None,
        requirement=requirements.cited(tx, business, card.requirement_ref) if evidence else None,
        why_blocked=queries.why_blocked(tx, business, card.ref) if is_blocked else None,
    )
