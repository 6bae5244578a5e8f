"""What follows from each thing that happens to a landing's pull request, and who hears of it.

These are rules for `transitions.report`, like the others. What a person has written on the forge
is passed on in quotes, under their name there.
"""

from typing import Any, NamedTuple

from msgspec.structs import replace

from mosaic_broker.config.model import Business
from mosaic_broker.config.variables import seconds
from mosaic_broker.forges.model import Remark
from mosaic_broker.git.pushes import PULL_BRANCHES
from mosaic_broker.landing import lifecycle, transitions
from mosaic_broker.landing.lifecycle import LANDING, Awaited, Failure, Pull, Step, take
from mosaic_broker.mail import delivery
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch, new_id
from mosaic_broker.tasks import queries as task_queries
from mosaic_broker.tasks import reviews
from mosaic_client import rendering
from mosaic_schema.git import Changeset
from mosaic_schema.inert import one_line, quoted, short
from mosaic_schema.wire import BUS, HUMAN

#: Checks may take this many times `supervision.stallAfter`.
_FOR_CHECKS = 4
_REMARK_BYTES, _REMARKS_BYTES = 8000, 60_000


class Wait(NamedTuple):
    awaited: Awaited
    #: They complete "It waits for".
    words: str


def begin(tx: Ledger, business: Business, step: Step, change: Changeset, tip: str | None) -> None:
    """Stores the branch and the commit before the push, so that a crash cannot orphan them."""
    if transitions.goes_on(tx, business, step):
        name = f"{PULL_BRANCHES}{step.ref.rpartition('/')[2]}-{short(new_id())}"
        pull = step.pull or Pull(name, step.round, is_open=True)
        pull = replace(pull, head=pull.head if tip == pull.theirs else tip, pushing=change.commit)
        take(tx, business, step, "propose", change=change, committed=True, pull=pull)


def opened(tx: Ledger, business: Business, step: Step, number: int, url: str) -> None:
    """Its head is now the tested commit."""
    assert step.change
    pull = _pull_of(
        step, number=number, url=url, head=step.change.commit, pushing=None, theirs=None
    )
    pull = replace(pull, pushed_at=tx.now)
    if pull.round != step.round:
        pull = replace(pull, round=step.round, awaits=None)
    details = replace(step.details, pull=pull, tries=0)
    transitions.decide(tx, business, replace(step, details=details), step.change)


def found(tx: Ledger, business: Business, step: Step, number: int, url: str) -> None:
    """It was opened, and the answer never came."""
    lifecycle.amend(tx, step, "pull.found", _pull_of(step, number=number, url=url))


def waits(tx: Ledger, business: Business, step: Step, wait: Wait) -> None:
    pull, notices = _pull_of(step), f"{lifecycle.notices_of(step)}waits/"
    if pull.awaits != wait.awaited or not pull.since:
        pull = replace(pull, awaits=wait.awaited, since=tx.now)
        delivery.settle(tx, notices)
    limit = seconds(business.project(step.project).settings.stall_after)
    if wait.awaited == "checks":
        limit *= _FOR_CHECKS
    is_late = tx.time >= epoch(pull.since or tx.now) + limit
    event: lifecycle.Event = "outstay" if is_late else "wait"
    note = f"Its pull request waits for {wait.words}"
    if (LANDING.after(step.stage, event), note, pull) != (step.stage, step.note, step.pull):
        take(tx, business, step, event, note=note, pull=pull, tries=0)
    if is_late or wait.awaited == "person":
        body = f"The pull request of task {step.ref} waits for {wait.words}\n{pull.url}"
        delivery.alert(tx, business, f"{notices}{pull.since}", body, task_ref=step.ref)


def remarked(tx: Ledger, business: Business, step: Step, remarks: list[Remark]) -> None:
    """These are new, and by people who may write to the repository."""
    pull = _pull_of(step)
    pull = replace(pull, heard=[*pull.heard, *(each.id for each in remarks)])
    step = lifecycle.amend(tx, step, "pull.remarked", pull)
    verdicts = {each.author: each.verdict for each in remarks if each.verdict}
    objectors = [delivery.cited(name) for name in verdicts if verdicts[name] == "changes"]
    if objectors:
        why = f"On its pull request, {' and '.join(objectors)} asked for changes: {pull.url}"
        _return(tx, business, step, Failure(why, _in_words(remarks)))
        return
    if any(each.text.strip() for each in remarks):
        body = (
            f"There are new comments on the pull request of task {step.ref}, by people who may "
            f"write to the repository: {pull.url}\n{quoted(_in_words(remarks))}\n"
            "If they call for a change, make it, push, and request a new review. Else do nothing."
        )
        is_news = all(each.verdict == "approve" for each in remarks)
        _tell_author(tx, business, step, body, news=is_news)
    if step.stage == "refused":
        lifecycle.resume(tx, business, step)


def updated(tx: Ledger, business: Business, step: Step, tip: str) -> None:
    """A person has merged the base into it, or rebased it. The bus does the same, and tests it."""
    lifecycle.amend(tx, step, "pull.updated", _pull_of(step, head=tip))


def pushed_to(
    tx: Ledger, business: Business, step: Step, tip: str, authors: list[str], *, is_in: bool
) -> None:
    """A person's commits are neither overwritten nor merged unreviewed. `is_in` says that the
    candidate has them already."""
    pull = _pull_of(step)
    pull = replace(pull, theirs=tip, authors=list(dict.fromkeys(pull.authors + authors)))
    step = lifecycle.amend(tx, step, "pull.pushed", pull)
    if not is_in:
        _return(tx, business, step, Failure(lacks_theirs(pull)))


def lacks_theirs(pull: Pull) -> str:
    return (
        f"A person has pushed {short(pull.theirs or '')} to its pull request, and the candidate "
        f"lacks that. Keep their work: `git fetch && git merge origin/{pull.branch}`."
    )


def closed(tx: Ledger, business: Business, step: Step, remarks: list[Remark]) -> None:
    """It is a denial, so no standing approval covers the task's next landing."""
    why = f"A person has closed its pull request without merging it: {_pull_of(step).url}"
    step = lifecycle.close_pull(tx, step, None)
    step = replace(step, details=replace(step.details, denied=True))
    lifecycle.write(tx, step, "pull.closed")
    _return(tx, business, step, Failure(why, _in_words(remarks)), denied=True)


def given_up(tx: Ledger, business: Business, step: Step) -> None:
    """Closes that of a task which has ended without landing."""
    card = task_queries.latest(tx, step.business, step.ref)
    if not card or card.state == "done":
        words = "Its task has ended, and this is not to be merged."
        lifecycle.write(tx, lifecycle.close_pull(tx, step, words), "pull.closed")


def merged(
    tx: Ledger, business: Business, step: Step, commit: str, how: str, *, as_tested: bool
) -> None:
    """It closes the task, also if that has gone back to its author or has a later candidate."""
    pull, by_the_bus = _pull_of(step), step.may_have_arrived
    if pull.round != step.round:
        how += f" The later candidate {short(step.candidate)} has not landed."
        if not step.is_over:
            take(tx, business, step, "return", note="An earlier candidate was merged.")
        reviews.withdraw_requests(tx, business.id, step.ref)
        step = lifecycle.last_of_round(tx, step, pull.round)
    if not as_tested:
        how += " That is not the tree that the bus tested."
    details = replace(step.details, pull=pull, differs=not as_tested)
    transitions.arrived(tx, business, replace(step, details=details), step.branch, commit, how)
    if by_the_bus and not as_tested:
        body = (
            f"{step.branch} moved just as the forge merged task {step.ref}, so {short(commit)} has "
            "not been tested. `busctl rehearse` tests it. To rule this out, have the forge require "
            "that a pull request is up to date."
        )
        delivery.notify(tx, Actor(business, BUS), HUMAN, "BLOCKED", body)


def _return(
    tx: Ledger, business: Business, step: Step, failure: Failure, *, denied: bool = False
) -> None:
    if not step.is_over:
        transitions.send_back(tx, business, step, failure, denied=denied)
    else:
        _tell_author(tx, business, step, f"About task {step.ref}: {failure.quoted}")


def _tell_author(
    tx: Ledger, business: Business, step: Step, body: str, *, news: bool = False
) -> None:
    card = task_queries.latest(tx, step.business, step.ref)
    author = card.assignee if card and not step.details.undo else None
    to = author if author and author in business.roles else HUMAN
    delivery.notify(tx, Actor(business, BUS), to, "INFO", body, task_ref=step.ref, news=news)


def _in_words(remarks: list[Remark]) -> str:
    rest = "the pull request has the rest"
    said = (
        f"{one_line(each.author)} wrote:\n{quoted(rendering.cut(each.text, _REMARK_BYTES, rest))}"
        for each in remarks
        if each.text.strip()
    )
    return rendering.cut("\n".join(said), _REMARKS_BYTES, rest)


def _pull_of(step: Step, **fields: Any) -> Pull:
    assert step.pull
    return replace(step.pull, **fields)
