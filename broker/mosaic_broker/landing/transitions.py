"""What follows from each thing that happens to a landing, and who hears of it.

The driver works on a landing between transactions, and it may be called off meanwhile. So it
reports through `report`, which does nothing unless the step that it started from is still the
latest.

A failure goes to whoever can mend it. One of the candidate's goes to its author (`send_back`), and
one of the branch's to the human and the delivery arbiter (`blocked`). After any other the landing
keeps its approvals, and is tried again (`failed`, `refused`).
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from mosaic_broker.config.model import Business, Config
from mosaic_broker.decisions import authority, routing, standing
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.host.backoff import Backoff
from mosaic_broker.landing import lifecycle, queries
from mosaic_broker.landing.lifecycle import (
    AT_THE_FORGE,
    LANDING,
    ClearUp,
    Details,
    Failure,
    Step,
    Undo,
    take,
)
from mosaic_broker.mail import delivery
from mosaic_broker.network import hosts
from mosaic_broker.passkeys import queries as passkey_queries
from mosaic_broker.server import effects, events
from mosaic_broker.server.callers import Actor, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_broker.tasks import conflicts, intents, queue, reviews
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks.cards import Card, Change
from mosaic_schema import actions, errors
from mosaic_schema.decisions import Allowed, Decision
from mosaic_schema.egress import RefuseHost
from mosaic_schema.git import Changeset, Concern
from mosaic_schema.inert import one_line, quoted, short
from mosaic_schema.tasks import CALLED_OFF, Round, UndoTask
from mosaic_schema.wire import BUS, HUMAN

_AFTER_A_FAILURE, _AFTER_A_REFUSAL = Backoff(1, 60), Backoff(2, 1800, factor=4)
#: A branch can also fail for a reason outside it, such as a service that its tests call.
_AFTER_A_BLOCK = Backoff(900, 4 * 3600)
#: The human hears of a failure that may pass by itself after about two minutes.
TRIES_BEFORE_TELLING = 8
_NEEDS_A_PERSON = (
    errors.InvalidConfiguration,
    errors.ForgeRefused,
    errors.SigningFailed,
    errors.InternalError,
)


def report(
    rule: Callable[..., object], business: Business, step: Step, *arguments: Any, **fields: Any
) -> Callable[[Ledger], Step | None]:
    """The work for a transaction, which gives the step that follows."""

    def work(tx: Ledger) -> Step | None:
        if lifecycle.latest_step(tx, step.business, step.ref) != step:
            return None
        rule(tx, business, step, *arguments, **fields)
        return lifecycle.latest_step(tx, step.business, step.ref)

    return work


def review_of(tx: Ledger, step: Step) -> Round:
    return queue.entry(tx, step.business, step.ref).rounds[step.round - 1]


def is_reviewed(tx: Ledger, step: Step) -> bool:
    return review_of(tx, step).verdict == "approve"


def begin_check(tx: Ledger, business: Business, step: Step, branch: str) -> None:
    if goes_on(tx, business, step):
        take(tx, business, step, "check", branch=branch, settings=None, committed=False)


def passed(tx: Ledger, business: Business, step: Step, flaky: str | None, **found: Any) -> None:
    """`flaky` names a command that has passed only on its second try."""
    if flaky:
        events.record(tx, Actor(business, BUS), "landing.flaky", step.ref, excerpt=flaky[:200])
    note = f"It lands after task {', '.join(found['after'])}." if found["after"] else None
    step = _call_reviewers(tx, business, step, "pass", note=note, **found)
    # The work under it may have left its review during the check.
    in_review = [queue.entry(tx, step.business, ref).in_review for ref in step.details.after]
    if not all(in_review) or (is_reviewed(tx, step) and not in_review):
        take(tx, business, step, "resume")


def lacked_hosts(
    tx: Ledger,
    business: Business,
    step: Step,
    failure: Failure,
    wanted: list[RefuseHost],
    **found: Any,
) -> None:
    """The suites have failed after the proxy refused them hosts, which only the human can allow."""
    asked = hosts.ask_for_landing(tx, Actor(business, BUS), step.project, step.ref, wanted)
    if waiting := [short(each.id) for each in asked.values() if each.state == "open"]:
        why = (
            f"{failure.why} It was refused {', '.join(asked)}. It is tested again once the human "
            f"has answered decision {', '.join(waiting)}."
        )
        _call_reviewers(tx, business, step, "hold", note=str(replace(failure, why=why)), **found)
    else:
        denied = f" The human has denied it {', '.join(asked)}." if asked else ""
        send_back(tx, business, step, replace(failure, why=failure.why + denied))


def host_answered(tx: Ledger, by: Actor, decision: Decision) -> None:
    """Once the project's last question about a host is answered, its held landings go on."""
    if decision.state == "approved":
        hosts.grant(tx, by, decision)
    if not hosts.open_questions(tx, Actor(by.business, BUS), decision.project):
        _resume_all(tx, by.business, decision.project, "held")


def blocked(tx: Ledger, business: Business, step: Step, failure: Failure, **found: Any) -> None:
    """The branch fails without the candidate too."""
    bus, tries = Actor(business, BUS), step.details.tries + 1
    why = f"{step.branch} fails by itself, at {short(found['head'])}: {failure.why}"
    retry_at = tx.later(_AFTER_A_BLOCK.after(tries))
    note = str(replace(failure, why=f"{why} It goes on once that is mended."))
    _call_reviewers(tx, business, step, "block", note=note, tries=tries, retry_at=retry_at, **found)
    if not queries.failing_commit(tx, business.id, step.project):
        events.record(
            tx, bus, "branch.failed", step.project, branch=step.branch, commit=found["head"]
        )
        lines = (
            f"In {step.project}, {why}",
            f"Task {step.ref}, and any other that fails with it, waits and keeps its approvals. "
            "A task that mends the branch still lands, and frees the rest.",
            failure.details and quoted(failure.details),
        )
        for role in dict.fromkeys([HUMAN, business.lead]):
            key = f"{_notices(step)}/failing/{tx.head.seq}"
            delivery.notify(tx, bus, role, "BLOCKED", "\n".join(filter(None, lines)), key=key)


def branch_moved(tx: Ledger, business: Business, project: str, branch: str, head: str) -> None:
    """What was said of a failing commit is out of date, unless a landing may yet confirm it."""
    steps = (
        each for each in lifecycle.unfinished_steps(tx, business.id) if each.project == project
    )
    if any(step.stage in ("blocked", "queued", "checking", "retrying") for step in steps):
        return
    if queries.failing_commit(tx, business.id, project) not in (None, head):
        events.record(tx, Actor(business, BUS), "branch.moved", project, branch=branch)
        delivery.settle(tx, f"landing/{business.id}/{project}/failing/")


def to_blame(tx: Ledger, business: Business, step: Step, failure: Failure) -> None:
    """The candidate has failed twice, and the branch alone passes."""
    send_back(tx, business, step, failure)
    _branch_passes(tx, business, step)


def send_back(
    tx: Ledger, business: Business, step: Step, failure: Failure, *, denied: bool = False
) -> None:
    if step.details.undo:
        return _give_up_undo(tx, business, step, step.details.undo, failure, denied=denied)
    wanted, bus = _is_wanted(tx, step), Actor(business, BUS)
    if wanted:
        queue.append(tx, step.business, step.ref, "return", BUS, round=step.round)
        card = task_queries.require(tx, step.business, step.ref)
        intents.store(tx, bus, step.project, Change(card, state="in-progress", restores=True))
        reviews.withdraw_requests(tx, business.id, step.ref)
        lines = (
            f"Task {step.ref} is back with you: {short(step.candidate)} did not land.",
            failure.why,
            failure.details and quoted(failure.details),
            "Mend that, push, and request a new review."
            if not denied or failure.details
            else "If you cannot tell what is wrong, mark the task blocked and say so.",
        )
        author, body = review_of(tx, step).requested_by, "\n".join(filter(None, lines))
        delivery.notify(tx, bus, author, "REVIEW-RESULT", body, task_ref=step.ref)
    take(tx, business, step, "return", note=str(failure), denied=denied or step.details.denied)
    return None


def decide(tx: Ledger, business: Business, step: Step, change: Changeset) -> None:
    """The commit is made. It needs an approval, unless it has one that still holds."""
    change = replace(change, verdict=queue.verdict_in(step.ref, review_of(tx, step)))
    change = _with_amendment(tx, step, change)
    step = replace(step, change=change, details=replace(step.details, committed=True))
    if _has_approval(tx, step):
        take(tx, business, step, "approve")
    elif _grant_for(tx, business, step):
        take(tx, business, step, "approve", decision=None)
    else:
        _ask(tx, business, step)


def answered(tx: Ledger, by: Actor, decision: Decision) -> None:
    step = lifecycle.latest_step(tx, by.business.id, decision.task_ref or "")
    if not step or (step.stage, step.decision) != ("asked", decision.id):
        return
    if decision.state == "approved":
        step = take(tx, by.business, step, "approve", **_spend(tx, by.business, step, decision.id))
        lifecycle.schedule(tx, step)
    else:
        failure = Failure("The human denied its landing.", decision.note or "")
        send_back(tx, by.business, step, failure, denied=True)


def take_up_standing(tx: Ledger, business: Business) -> None:
    """The landings that a new standing approval covers need no answer of their own any more."""
    uses_left = {
        each.id: each.uses - each.used
        for each in decision_queries.standing_in_force(tx, business.id)
    }
    for step in lifecycle.unfinished_steps(tx, business.id):
        granted = _grant_for(tx, business, step) if step.stage == "asked" else None
        if granted and uses_left[granted]:
            uses_left[granted] -= 1
            note = "A standing approval covers it."
            lifecycle.schedule(tx, take(tx, business, step, "approve", note=note))


def begin_push(tx: Ledger, business: Business, step: Step) -> None:
    """A use of a standing approval is spent only now, so one that is withdrawn lands no more."""
    if intents.is_changing(tx, step.business, step.project, step.ref):
        raise errors.TrackerUnavailable("A change to the task still waits for the tracker.")
    if not (step.change and goes_on(tx, business, step)):
        return
    step = replace(step, change=_with_amendment(tx, step, step.change))
    if _has_approval(tx, step):
        take(tx, business, step, "push")
    elif granted := _grant_for(tx, business, step):
        take(tx, business, step, "push", **_spend(tx, business, step, granted))
    else:
        _ask(tx, business, step)


def missed(tx: Ledger, business: Business, step: Step) -> None:
    """The push has not arrived."""
    take(tx, business, step, "miss", in_doubt=False)


def refused(tx: Ledger, business: Business, step: Step, reason: str) -> None:
    """The remote has refused the push. A single refusal is mostly a lock that somebody held."""
    tries = step.details.tries + 1
    fields = {"tries": tries, "retry_at": tx.later(_AFTER_A_REFUSAL.after(tries))}
    if tries == 1:
        take(tx, business, step, "fail", note=one_line(reason, 1000), **fields)
        return
    branch = review_of(tx, step).branch
    source = f" of the branch {delivery.cited(branch)}" if branch else ""
    by_hand = f"Merge the commit {step.candidate}{source} into {step.branch}"
    if step.details.undo:
        by_hand = f"Revert {step.details.undo.commit} on {step.branch}"
    note = (
        f"The remote refused the push of task {step.ref}: {delivery.cited(reason)}\n{by_hand} "
        "yourself, and the bus sees it arrive. Or give the bus a token that may do it, with "
        "`busctl setup --forge-token-file FILE`."
    )
    if step.pull and step.stage == "pushing":
        note = (
            f"The forge refused to merge task {step.ref}: {delivery.cited(reason)}\nMeet that "
            f"rule and run `busctl task retry {step.ref}`, or merge it yourself: {step.pull.url}"
        )
    take(tx, business, step, "refuse", note=note, **fields)
    key = f"{lifecycle.notices_of(step)}{step.round}"
    delivery.alert(tx, business, key, note, task_ref=step.ref)


def failed(tx: Ledger, business: Business, step: Step, refusal: errors.Refusal) -> None:
    """The remote, a credential, the disk or the bus itself has failed."""
    tries = step.details.tries + 1
    fields = {"tries": tries, "retry_at": tx.later(_AFTER_A_FAILURE.after(tries))}
    take(tx, business, step, "fail", note=refusal.message, in_doubt=step.may_have_arrived, **fields)
    if tries >= TRIES_BEFORE_TELLING or isinstance(refusal, _NEEDS_A_PERSON):
        body = (
            f"Nothing can land in {step.project}. Task {step.ref} keeps its approvals, and the bus "
            f"keeps trying.\n{refusal.message}"
        )
        delivery.alert(tx, business, f"{_notices(step)}/{refusal.name}/{tx.now[:10]}", body)


def words_of_arrival(step: Step, branch: str, commit: str) -> str:
    what = "was undone" if step.details.undo else "has landed"
    return f"It {what} on {branch}, in {short(commit)}."


def arrived(
    tx: Ledger, business: Business, step: Step, branch: str | None, commit: str | None, how: str
) -> None:
    """The work is on the branch in `commit`, or there was none to merge."""
    bus, card = Actor(business, BUS), task_queries.latest(tx, step.business, step.ref)
    undo = step.details.undo
    event: lifecycle.Event = "merge" if step.is_over else "revert" if undo else "arrive"
    take(tx, business, step, event, branch=branch, note=how, arrived=commit, in_doubt=False)
    if commit:
        effects.add(tx, business.id, ClearUp(business.id, step.project))
    if step.may_have_arrived:
        _branch_passes(tx, business, step)
    if undo:
        if undo.reopens and card and card.state == "done":
            way = f"Its landing was undone. To build on it, start from {step.branch}"
            way += f" and run `git revert {short(commit)}`." if commit else "."
            note = "\n\n".join(filter(None, [undo.note, way]))
            intents.store(
                tx, Actor(business, HUMAN), step.project, Change(card, state="todo", note=note)
            )
        return
    if conflict := conflicts.open_conflict(tx, step.business, step.ref):
        routing.close(tx, bus, conflict, "withdrawn", note="The task has landed.")
    if card and card.state != "done":
        intents.store(tx, bus, step.project, Change(card, state="done", note=how))
    else:
        queue.unlock(tx, business, step.ref, "closed")


def resume_due(tx: Ledger, config: Config) -> float | None:
    """Tries again each landing whose time has come. Returns the seconds until the next."""
    waits = []
    for step in lifecycle.unfinished_steps(tx):
        if not step.details.retry_at or step.business not in config.businesses:
            continue
        if step.details.retry_at > tx.now:
            waits.append(epoch(step.details.retry_at) - tx.time)
        else:
            lifecycle.resume(tx, config.business(step.business), step)
    return min(waits, default=None)


def resume_troubled(tx: Ledger, business: Business, project: str) -> None:
    """A start or a reload may have brought what they lack."""
    for step in lifecycle.unfinished_steps(tx, business.id):
        if step.is_the_drivers and step.project == project:
            lifecycle.schedule(tx, step)
    _resume_all(tx, business, project, "held", "blocked", "retrying", "refused")


def retry(tx: Ledger, human: Human, business: Business, card: Card) -> None:
    """Tries the task's latest candidate again. The verdict that it has still counts."""
    queued = queue.entry(tx, business.id, card.ref)
    step = queue.landing_of(tx, business.id, card, queued)
    if step and step.stage in ("held", "blocked", "retrying", "refused", *AT_THE_FORGE):
        lifecycle.resume(tx, business, step, tries=0)
    elif step and step.stage == "returned" and queued.returned:
        conflicts.require_none(tx, business.id, card.ref)
        queue.append(tx, business.id, card.ref, "retry", HUMAN, round=step.round)
        change = Change(card, state="in-review", restores=True)
        intents.store(tx, Actor(business, BUS), step.project, change)
        asked = step.details.reviewers or reviews.asked_before(tx, business, card.ref)
        details = Details(reviewers=asked, run=step.details.run, accepted=step.details.accepted)
        details = replace(details, pull=step.pull, denied=step.details.denied)
        lifecycle.schedule(tx, take(tx, business, step, "retry", details=details))
        body = f"The human is trying task {card.ref} again as it is. Leave it for now."
        delivery.notify(
            tx,
            Actor(business, BUS),
            queued.rounds[-1].requested_by,
            "INFO",
            body,
            task_ref=card.ref,
            news=True,
        )
    else:
        state = f"its landing is {step.view.state}" if step else "it has no landing"
        raise errors.WrongTaskState(
            f"{card.ref} has nothing to try again: {state}. That is for a candidate which is "
            "stuck, or which the bus has returned. Otherwise its author requests a review."
        )
    events.human_input(tx, human, "admin", "task retry", business.id, card.ref)


def undo(tx: Ledger, human: Human, business: Business, card: Card, request: UndoTask) -> None:
    """Starts to land the revert. The human's word is its approval, unless it lacks a signature."""
    step = lifecycle.latest_step(tx, business.id, card.ref)
    if not step or not LANDING.allows(step.stage, "undo"):
        state = f"its latest landing is {step.view.state}" if step else "it has not landed"
        raise errors.WrongTaskState(
            f"{card.ref} cannot be undone: {state}. `busctl task show` says more."
        )
    if not step.change or not step.view.commit or not step.branch:
        raise errors.WrongTaskState(
            f"The bus has merged nothing for {card.ref}. If a person has, they revert it with git."
        )
    if queue.entry(tx, business.id, card.ref).in_review and card.state != "done":
        raise errors.WrongTaskState(
            f"{card.ref} is in review. Wait for that, or cancel the task first."
        )
    if (request.candidate or human.signature) and request.candidate != step.candidate:
        raise errors.WrongCandidate(
            f"What landed last for {card.ref} is not the candidate named. Look at the task again."
        )
    approval = None
    if human.signature or actions.LANDING not in passkey_queries.required(tx).get(business.id, ()):
        question, by = f"May task {card.ref} be undone?", human.within(business.id)
        approval = routing.approve_at_once(
            tx, by, "landing", question, actions.LANDING, _target(step)
        ).id
        authority.spend(tx, approval, HUMAN, None, _target(step))
    stands = step.change, step.view.commit, bool(request.reopen), request.note, step.details.pull
    details = Details(undo=Undo(*stands))
    step = take(tx, business, step, "undo", decision=approval, change=None, details=details)
    lifecycle.schedule(tx, step)
    events.human_input(tx, human, "instruction", "task undo", business.id, card.ref)


def _give_up_undo(
    tx: Ledger, business: Business, step: Step, undo: Undo, failure: Failure, *, denied: bool
) -> None:
    """The task stays landed. Unless the human has denied it, the revert becomes a task."""
    note = f"It is still on {step.branch}, because its undo did not land."
    if not denied:
        note += f" That is now a task of its own. {failure}"
    lifecycle.withdraw_question(tx, business, step, note)
    lifecycle.close_pull(tx, step, "The bus has given this undo up.")
    delivery.settle(tx, lifecycle.notices_of(step))
    stands = replace(step, stage="landed", note=note, change=undo.change, decision=None)
    lifecycle.write(
        tx,
        replace(stands, details=Details(arrived=undo.commit, pull=undo.pull)),
        "landing.undo-failed",
    )
    if denied:
        return
    old, author = (
        task_queries.require(tx, step.business, step.ref),
        review_of(tx, step).requested_by,
    )
    parts = (
        f"The human wants task {step.ref} undone, and the bus could not do that by itself. "
        f"Take the change of {undo.commit} off {step.branch}, and keep what has landed since.",
        undo.note,
        failure.why,
        failure.details and quoted(failure.details),
    )
    title, description = one_line(f"Undo {old.title}", 250), "\n\n".join(filter(None, parts))
    card = Card(
        "", title, description, old.requirement_ref, author if author in business.roles else None
    )
    intents.store(tx, Actor(business, BUS), step.project, Change(card))
    body = f"Task {step.ref} could not be undone, so that is now a task of its own. {failure.why}"
    body += f"\n{quoted(failure.details)}" if failure.details else ""
    delivery.notify(tx, Actor(business, BUS), HUMAN, "INFO", body, task_ref=step.ref)


def _call_reviewers(
    tx: Ledger, business: Business, step: Step, event: lifecycle.Event, **fields: Any
) -> Step:
    """Takes the step that ends a check. Reviewers who still wait for its evidence get that."""
    reviewers, run = step.details.reviewers, step.details.run
    step = take(tx, business, step, event, reviewers=[], **fields)
    review = review_of(tx, step)
    if reviewers and not review.verdict:
        card = task_queries.require(tx, step.business, step.ref)
        author = Actor(business, review.requested_by, run)
        reviews.ask_reviewers(
            tx, author, reviewers, card, review, replace(step.view, change=step.change)
        )
    return step


def _ask(tx: Ledger, business: Business, step: Step) -> None:
    assert step.change
    title = delivery.cited(task_queries.require(tx, step.business, step.ref).title)
    author = review_of(tx, step).requested_by
    question = f"May task {step.ref} {title}, by {author}, land on {step.branch}?"
    if step.details.undo:
        question = f"May task {step.ref} {title} be undone on {step.branch}?"
    where = []
    if pull := step.pull:
        where = [f"The bus then merges {pull.url} once the forge allows it."]
        step = replace(step, details=replace(step.details, pull=replace(pull, awaits=None)))
    asked = routing.enter(
        tx,
        Actor(business, BUS),
        "landing",
        "gated",
        HUMAN,
        " ".join([question, *_concerns(step), *where]),
        routing.APPROVE_OR_DENY,
        step.change,
        action=actions.LANDING,
        target=_target(step),
        task_ref=step.ref,
        project=step.project,
    )
    take(tx, business, step, "ask", decision=asked.id, tries=0)


def _with_amendment(tx: Ledger, step: Step, change: Changeset) -> Changeset:
    """A verdict says nothing of what the human has added to the requirement since."""
    card = task_queries.require(tx, step.business, step.ref)
    name = queries.amended_since_verdict(tx, step.business, step.ref, card.requirement_ref)
    concerns = [each for each in change.concerns or () if each.kind != "amended"]
    if not name or step.details.undo:
        return change
    amended = Concern("amended", f"The requirement {name} was amended after its review.")
    return replace(change, concerns=[*concerns, amended])


def _has_approval(tx: Ledger, step: Step) -> bool:
    """One that was spent on it holds while the change raises nothing that its giver did not see."""
    if not step.decision or not set(_concerns(step)) <= set(step.details.accepted):
        return False
    return decision_queries.get(tx, step.decision).state != "withdrawn"


def _grant_for(tx: Ledger, business: Business, step: Step) -> str | None:
    assert step.change
    kinds = {concern.kind for concern in step.change.concerns or ()}
    if step.change.policy and not step.details.undo:  # Before format 9, a change had no concerns.
        kinds.add("guarded")
    return standing.covering(tx, Actor(business, BUS), actions.LANDING, _target(step), kinds)


def _spend(tx: Ledger, business: Business, step: Step, approval: str) -> dict[str, Any]:
    """Returns what the next step is to keep of it."""
    allowed = Allowed(actions.LANDING, _target(step), "gated", approval)
    authority.use(tx, Actor(business, BUS), allowed, "gate")
    return {"decision": approval, "accepted": _concerns(step)}


def goes_on(tx: Ledger, business: Business, step: Step) -> bool:
    """Calls it off, if its task has changed while it could not be."""
    if step.details.undo or _is_wanted(tx, step):
        return True
    take(tx, business, step, "return", note=f"{CALLED_OFF}: the task has changed.")
    return False


def _is_wanted(tx: Ledger, step: Step) -> bool:
    queued = queue.entry(tx, step.business, step.ref)
    disputed = conflicts.open_conflict(tx, step.business, step.ref)
    return queued.in_review and len(queued.rounds) == step.round and not disputed


def _branch_passes(tx: Ledger, business: Business, step: Step) -> None:
    if queries.failing_commit(tx, business.id, step.project):
        events.record(tx, Actor(business, BUS), "branch.passed", step.project, branch=step.branch)
        _resume_all(tx, business, step.project, "blocked")
    delivery.settle(tx, f"{_notices(step)}/failing/")
    if step.may_have_arrived:
        for kind in (*_NEEDS_A_PERSON, errors.RemoteUnavailable, errors.GitFailed):
            delivery.settle(tx, f"{_notices(step)}/{kind.__name__}/")


def _resume_all(tx: Ledger, business: Business, project: str | None, *stages: str) -> None:
    for step in lifecycle.unfinished_steps(tx, business.id):
        if step.stage in stages and project in (None, step.project):
            lifecycle.resume(tx, business, step)


def _notices(step: Step) -> str:
    return f"landing/{step.business}/{step.project}"


def _concerns(step: Step) -> list[str]:
    return [concern.text for concern in (step.change.concerns if step.change else None) or ()]


def _target(step: Step) -> str:
    return f"{step.ref} {step.candidate} refs/heads/{step.branch}"
