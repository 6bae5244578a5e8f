"""What follows from each thing that happens to a landing.

The daemon works on a landing between transactions, and it may be called off meanwhile. So a rule
that is given a step does nothing unless that is still the latest.
"""

from msgspec.structs import replace

from mosaic_broker.config.model import Business
from mosaic_broker.decisions import authority, routing, standing
from mosaic_broker.landing import lifecycle
from mosaic_broker.landing.lifecycle import Event, Step
from mosaic_broker.mail import delivery
from mosaic_broker.network import hosts
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import conflicts, intents, queue
from mosaic_broker.tasks import lifecycle as task_lifecycle
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks.cards import Change
from mosaic_schema.actions import LANDING
from mosaic_schema.decisions import Allowed, Decision
from mosaic_schema.egress import RefuseHost
from mosaic_schema.git import Changeset
from mosaic_schema.inert import quoted, short
from mosaic_schema.wire import BUS, HUMAN


def go_on(tx: Ledger, business: Business, step: Step, event: Event, branch: str) -> Step | None:
    """A check or a push begins, or a push has missed. None if the landing is called off."""
    if not _is_latest(tx, step):
        return None
    if not _is_wanted(tx, step):
        lifecycle.take(
            tx, business, step, "return", note="It was called off: the task has changed."
        )
        return None
    return lifecycle.take(tx, business, step, event, branch=branch)


def passed(tx: Ledger, business: Business, step: Step, change: Changeset, *, rewound: bool) -> None:
    """The merge has passed. `rewound`: the branch has lost commits since an earlier one did."""
    if not _is_latest(tx, step):
        return
    review = queue.entry(tx, step.business, step.ref).rounds[-1]
    change = replace(change, verdict=queue.verdict_in(step.ref, review))
    # An approval holds while the merge brings nothing that its giver could not have seen.
    if step.change and not rewound and change.policy <= step.change.policy:
        lifecycle.take(tx, business, step, "approve", change=change)
    elif granted := _standing_for(tx, business, step, change):
        _spend(tx, business, step, granted, change)
    else:
        title = delivery.cited(task_queries.require(tx, step.business, step.ref).title)
        asked = routing.enter(
            tx,
            Actor(business, BUS),
            "landing",
            "gated",
            HUMAN,
            f"May task {step.ref} {title}, by {review.requested_by}, land on {step.branch}?",
            routing.APPROVE_OR_DENY,
            change,
            action=LANDING,
            target=_target(step),
            task_ref=step.ref,
            project=step.project,
        )
        lifecycle.take(tx, business, step, "ask", change=change, decision=asked.id)


def failed(
    tx: Ledger, business: Business, step: Step, why: str, details: str, refused: list[RefuseHost]
) -> None:
    """The merge has not passed. If it was `refused` a host, that is not its author's to mend."""
    if not _is_latest(tx, step):
        return
    asked = hosts.ask_for_landing(tx, Actor(business, BUS), step.project, step.ref, refused)
    if waiting := [short(each.id) for each in asked.values() if each.state == "open"]:
        note = (
            f"{why} It was refused {', '.join(asked)}. It is tested again once the human has "
            f"answered decision {', '.join(waiting)}.\n{details}"
        )
        lifecycle.take(tx, business, step, "hold", note=note.strip())
    else:
        denied = f" The human has denied it {', '.join(asked)}." if asked else ""
        send_back(tx, business, step, why + denied, details)


def host_answered(tx: Ledger, by: Actor, decision: Decision) -> None:
    """Once the project's last question about a host is answered, its held landings go on."""
    business = by.business
    if decision.state == "approved":
        hosts.grant(tx, by, decision)
    if not hosts.open_questions(tx, Actor(business, BUS), decision.project):
        for held in lifecycle.held_steps(tx, business):
            if held.project == decision.project:
                lifecycle.schedule(tx, lifecycle.take(tx, business, held, "resume"))


def answered(tx: Ledger, by: Actor, decision: Decision) -> None:
    business = by.business
    step = lifecycle.latest_step(tx, business.id, decision.task_ref or "")
    if not step or (step.stage, step.decision) != ("asked", decision.id):
        return
    if decision.state == "approved":
        lifecycle.schedule(tx, _spend(tx, business, step, decision.id, step.change))
    else:
        send_back(tx, business, step, "The human denied its landing.", decision.note or "")


def take_up_standing(tx: Ledger, business: Business) -> None:
    """The landings that a new standing approval covers need no answer of their own any more."""
    for step in lifecycle.waiting_steps(tx):
        if (step.business, step.stage) == (business.id, "asked") and step.change:
            if granted := _standing_for(tx, business, step, step.change):
                lifecycle.schedule(tx, _spend(tx, business, step, granted, step.change))


def send_back(tx: Ledger, business: Business, step: Step, why: str, details: str = "") -> None:
    """`details` are somebody else's words, such as the names of files or a suite's output."""
    if not _is_latest(tx, step):
        return
    wanted, bus = _is_wanted(tx, step), Actor(business, BUS)
    lifecycle.take(tx, business, step, "return", note=f"{why}\n{details}".strip())
    if wanted:
        card, author = task_queries.require(tx, step.business, step.ref), author_of(tx, step)
        queue.append(tx, step.business, step.ref, "return", BUS, round=step.round)
        state = task_lifecycle.state_after("approved", "return")
        intents.store(tx, bus, step.project, Change(card, state=state, restores=True))
        lines = (
            f"Task {step.ref} is back with you: {short(step.candidate)} did not land.",
            why,
            details and quoted(details),
            "Mend that, push, and request a new review.",
        )
        delivery.notify(
            tx, bus, author, "REVIEW-RESULT", "\n".join(filter(None, lines)), task_ref=step.ref
        )


def refused(tx: Ledger, business: Business, step: Step, reason: str) -> None:
    """The remote does not let the bus push."""
    review = queue.entry(tx, step.business, step.ref).rounds[step.round - 1]
    source = f" of the branch {delivery.cited(review.branch)}" if review.branch else ""
    note = (
        f"Task {step.ref} has passed and is approved, but the remote refused the push: "
        f"{delivery.cited(reason)}\nMerge the commit {step.candidate}{source} into {step.branch} "
        "yourself, and the task closes when it arrives. Or give the business a `git` credential "
        "that may push there, and run `busctl reload`."
    )
    lifecycle.take(tx, business, step, "refuse", note=note)
    key = f"landing/{step.business}/{step.ref}/{step.round}"
    delivery.alert(tx, business, key, note, task_ref=step.ref)


def arrived(tx: Ledger, business: Business, step: Step, branch: str | None, how: str) -> None:
    """The work is on the branch, or there was none to merge."""
    if not _is_latest(tx, step):
        return
    bus, card = Actor(business, BUS), task_queries.latest(tx, step.business, step.ref)
    lifecycle.take(tx, business, step, "arrive", branch=branch, note=how)
    if conflict := conflicts.open_conflict(tx, step.business, step.ref):
        routing.close(tx, bus, conflict, "withdrawn", note="The task has landed.")
    if card and card.state != "done":
        state = task_lifecycle.state_after("approved", "land")
        intents.store(tx, bus, step.project, Change(card, state=state, note=how))
    else:
        queue.unlock(tx, business, step.ref, "closed")


def author_of(tx: Ledger, step: Step) -> str:
    return queue.entry(tx, step.business, step.ref).rounds[step.round - 1].requested_by


def _is_latest(tx: Ledger, step: Step) -> bool:
    return lifecycle.latest_step(tx, step.business, step.ref) == step


def _is_wanted(tx: Ledger, step: Step) -> bool:
    queued = queue.entry(tx, step.business, step.ref)
    disputed = conflicts.open_conflict(tx, step.business, step.ref)
    return queued.approved and len(queued.rounds) == step.round and not disputed


def _target(step: Step) -> str:
    return f"{step.ref} {step.candidate} refs/heads/{step.branch}"


def _standing_for(tx: Ledger, business: Business, step: Step, change: Changeset) -> str | None:
    bus = Actor(business, BUS)
    return None if change.policy else standing.covering(tx, bus, LANDING, _target(step))


def _spend(
    tx: Ledger, business: Business, step: Step, approval: str, change: Changeset | None
) -> Step:
    authority.use(
        tx, Actor(business, BUS), Allowed(LANDING, _target(step), "gated", approval), "gate"
    )
    return lifecycle.take(tx, business, step, "approve", decision=approval, change=change)
