"""What follows from the state of a labelled issue, and what the issue is to hear."""

import hashlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from mosaic_broker.config.model import Business
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.decisions import routing
from mosaic_broker.forges import text
from mosaic_broker.forges.model import Issue, Labelling
from mosaic_broker.issues import queries
from mosaic_broker.issues.queries import Followed
from mosaic_broker.landing import lifecycle as landing
from mosaic_broker.mail import delivery
from mosaic_broker.requirements import changes as requirements
from mosaic_broker.requirements import queries as requirement_queries
from mosaic_broker.server import events
from mosaic_broker.server.callers import Actor
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.tasks import dropping
from mosaic_schema.decisions import Decision, Option
from mosaic_schema.errors import Refusal
from mosaic_schema.inert import one_line, quoted
from mosaic_schema.requirements import CitingTask, storable
from mosaic_schema.wire import BUS, HUMAN


class Seen(NamedTuple):
    """An open issue with the label."""

    key: str
    issue: Issue
    text: str
    #: The last, if that was by a writer. And whether no stranger has changed the text since.
    labelling: Labelling | None
    is_as_labelled: bool


class News(NamedTuple):
    """What an issue has yet to hear: comments by their keys, and the state to give it."""

    issue: Followed
    comments: dict[str, str]
    state: Literal["open", "closed"] | None
    tasks: list[str]


def see(tx: Ledger, business: Business, project: str, seen: Seen) -> None:
    bus, labelling = Actor(business, BUS), seen.labelling
    before = queries.latest(tx, business.id, seen.key)
    if not (before or labelling) or (before and before.project != project):
        return
    issue = before or Followed(seen.key, project, seen.issue.number, seen.issue.html_url, -1)
    issue = replace(issue, url=seen.issue.html_url)
    if issue.is_gone:
        issue = _come_back(tx, bus, issue)
    is_vouched = bool(labelling and labelling.id != issue.labelling)
    if labelling and is_vouched:
        issue = replace(_without_question(tx, bus, issue), labelling=labelling.id)
    digest, is_dropped = _digest(seen.text), _is_dropped(tx, bus, issue)
    is_new = digest != issue.digest and not _question(tx, issue) and not is_dropped
    if (is_vouched or is_new) and (digest != issue.taken or is_dropped):
        issue = replace(issue, digest=digest)
        try:
            wording = storable(seen.text)
        except Refusal as refusal:
            body = f"The issue {issue.url} has the label, and cannot be taken. {refusal.message}"
            delivery.alert(tx, business, f"issue/{issue.key}/{issue.labelling}", body)
        else:
            if labelling and is_vouched and seen.is_as_labelled:
                issue = _take(tx, bus, issue, wording, labelling.by)
            else:
                issue = _offer(tx, bus, issue, wording)
    queries.store(tx, business.id, issue)


def see_gone(tx: Ledger, business: Business, key: str, how: str) -> None:
    """Its author may have closed it, so whether the work stops is for the human to say."""
    bus, issue = Actor(business, BUS), queries.latest(tx, business.id, key)
    if not issue or issue.is_gone:
        return
    issue = replace(_without_question(tx, bus, issue), is_gone=True)
    if issue.requirement and not _is_dropped(tx, bus, issue):
        tasks = requirement_queries.tasks_of(tx, business.id, issue.requirement)
        if not _is_complete(tx, business.id, issue.requirement, tasks):
            question = f"The issue {issue.url} {how}. Drop the requirement {issue.requirement}?"
            options = "Drop it, and cancel its open tasks", "Let the team go on with it"
            issue = replace(issue, decision=_ask(tx, bus, issue, question, *options))
    queries.store(tx, business.id, issue)


def answered(tx: Ledger, by: Actor, decision: Decision) -> None:
    for issue in queries.followed(tx, decision.business).values():
        if issue.decision != decision.id:
            continue
        if decision.choice == "approve" and issue.offered:
            issue = _take(tx, Actor(by.business, BUS), issue, issue.offered, HUMAN)
        elif decision.choice == "approve" and issue.requirement:
            dropping.drop_as(tx, by, issue.requirement, "Its issue was withdrawn.")
        queries.store(tx, decision.business, replace(issue, decision=None, offered=None))


def news(tx: Ledger, business: str, project: str) -> Iterator[News]:
    issues = [each for each in queries.followed(tx, business).values() if each.project == project]
    citing = requirement_queries.tasks_by_name(tx, business) if issues else {}
    for issue in issues:
        if not issue.requirement:
            continue
        tasks = citing.get(issue.requirement.upper(), [])
        comments = dict(_landings(tx, business, tasks))
        comments = {key: comments[key] for key in comments if key not in issue.told}
        refs = [task.ref for task in tasks]
        state: Literal["open", "closed"] | None = None
        if not _is_complete(tx, business, issue.requirement, tasks):
            state = "open" if issue.closed_with else None
        elif refs != issue.closed_with:
            state = "closed"
        if comments or state:
            yield News(issue, comments, state, refs)


def told(tx: Ledger, business: Business, sent: News) -> None:
    issue = queries.latest(tx, business.id, sent.issue.key) or sent.issue
    issue = replace(issue, told=[*issue.told, *sent.comments])
    if sent.state == "closed":
        issue = _without_question(tx, Actor(business, BUS), issue)
        issue = replace(issue, closed_with=sent.tasks, is_gone=True)
        events.record(tx, Actor(business, BUS), "issue.closed", issue.requirement, url=issue.url)
    elif sent.state == "open":
        issue = replace(issue, closed_with=[])
    queries.store(tx, business.id, issue)


def _landings(tx: Ledger, business: str, tasks: list[CitingTask]) -> Iterator[tuple[str, str]]:
    for task in tasks:
        step = landing.latest_step(tx, business, task.ref)
        if step and step.stage in ("landed", "undone") and step.branch:
            what = "has landed" if step.stage == "landed" else "was undone"
            words = f"A task for this issue {what} on `{step.branch}`, in {step.view.commit}."
            parts = [words, text.as_code(one_line(task.title)), step.view.pull_request]
            yield f"{step.stage} {step.view.commit}", "\n\n".join(filter(None, parts))


def _is_complete(tx: Ledger, business: str, requirement: str, tasks: list[CitingTask]) -> bool:
    """Its tasks have ended since it was last amended, and what they landed still stands."""
    version = requirement_queries.latest(tx, business, requirement)
    if not version or version.dropped or {task.state for task in tasks} - {"cancelled"} != {"done"}:
        return False
    steps = (landing.latest_step(tx, business, task.ref) for task in tasks)
    if any(step and step.stage == "undone" for step in steps):
        return False
    return queries.last_change_of(tx, business, [task.ref for task in tasks]) > version.seq


def _take(tx: Ledger, bus: Actor, issue: Followed, wording: str, vouched_by: str) -> Followed:
    ref = issue.requirement or f"ISSUE-{issue.number}"
    while not issue.requirement and requirement_queries.latest(tx, bus.business.id, ref):
        ref += f"-{issue.project}"
    if requirements.copy(tx, bus, ref, wording, issue.url):
        events.record(tx, bus, "issue.taken", ref, url=issue.url, by=one_line(vouched_by, 80))
    return replace(issue, requirement=ref, taken=_digest(wording))


def _offer(tx: Ledger, bus: Actor, issue: Followed, wording: str) -> Followed:
    if issue.requirement:
        question = f"The issue {issue.url} was edited. Amend {issue.requirement} to its new text?"
    else:
        question = f"The issue {issue.url} may have been edited since it got its label. Take it?"
    question += f" Its author's words are now:\n{quoted(wording)}"
    asked = _ask(tx, bus, issue, question, "Give the team this text", "Leave things as they are")
    return replace(issue, decision=asked, offered=wording)


def _come_back(tx: Ledger, bus: Actor, issue: Followed) -> Followed:
    if issue.closed_with:
        body = (
            f"The issue {issue.url} was reopened, and all its tasks are closed. If something is "
            f"missing, say what: `busctl send {bus.business.lead} '{issue.requirement}: …'`."
        )
        delivery.alert(tx, bus.business, f"issue/{issue.key}/{len(issue.told)}/reopened", body)
    return replace(_without_question(tx, bus, issue), is_gone=False)


def _ask(tx: Ledger, bus: Actor, issue: Followed, question: str, yes: str, no: str) -> str:
    options = [Option("approve", yes), Option("deny", no)]
    return routing.enter(
        tx, bus, "issue", "gated", HUMAN, question, options, project=issue.project
    ).id


def _question(tx: Ledger, issue: Followed) -> Decision | None:
    asked = decision_queries.get(tx, issue.decision) if issue.decision else None
    return asked if asked and asked.state == "open" else None


def _without_question(tx: Ledger, bus: Actor, issue: Followed) -> Followed:
    """A text that was offered and not answered is offered again, if it is still there then."""
    if asked := _question(tx, issue):
        routing.close(tx, bus, asked, "withdrawn", note="The issue has changed since.")
        issue = replace(issue, digest=None if issue.offered else issue.digest)
    return replace(issue, decision=None, offered=None)


def _is_dropped(tx: Ledger, bus: Actor, issue: Followed) -> bool:
    version = requirement_queries.latest(tx, bus.business.id, issue.requirement or "")
    return bool(version and version.dropped)


def _digest(wording: str) -> str:
    return hashlib.sha256(" ".join(wording.split()).encode(errors="replace")).hexdigest()[:32]
