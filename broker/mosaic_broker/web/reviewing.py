"""The pages on which a change is read and signed: a decision's, and a task's.

A person signs what they saw. A decision's change never alters, so its id pins it. A task's page
is pinned to one round by its address, and offers nothing to sign once a later round has begun.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from starlette.responses import Response

from mosaic_broker.views import phrases
from mosaic_broker.web import diffs
from mosaic_broker.web.templating import task_url
from mosaic_broker.web.visits import Visit
from mosaic_client.blocking import all_decisions
from mosaic_schema.decisions import Decision
from mosaic_schema.errors import DaemonUnreachable, NotFound, Refusal
from mosaic_schema.git import Changeset, Diff
from mosaic_schema.tasks import Round, Task

_RELATED = 10


@dataclass
class Part:
    """One page of a change."""

    change: Changeset
    files: list[diffs.File]
    is_first: bool
    #: A later page was asked for, of a commit that the bus has made anew since.
    starts_over: bool
    #: What the next page's address adds to the first one's.
    onward: dict[str, object] | None


def decision(visit: Visit) -> Response:
    story = visit.bus.show(visit.param("id") or "")
    if not (found := story.decision):
        raise NotFound("That is no decision. The page Waiting lists them.")
    task = None
    if found.kind == "landing" and found.task_ref:
        task = visit.bus.show(found.task_ref, business=found.business).task
    return visit.page(
        "decision",
        decision=found,
        task=task,
        review=task and _round_of(task, found),
        successor=_successor(visit, found, task),
        diff=_part(visit, partial(visit.bus.diff, decision=found.id)) if found.change else None,
        related=phrases.without_notice(story.mail, found.id)[-_RELATED:],
    )


def task(visit: Visit) -> Response:
    read = partial(visit.bus.get_task, visit.param("ref") or "", business=visit.param("business"))
    found = read()
    diff = None
    number = visit.number("round") or len(found.rounds)
    if number > len(found.rounds):
        raise NotFound(f"That task has had no round {number}. The page Board leads to it.")
    if number == len(found.rounds) > 0 and not found.rounds[-1].nothing_to_merge:
        diff = _part(visit, partial(visit.bus.diff, found.ref, business=found.business))
        found = read()  # A round that has begun meanwhile may be the diff's.
    if number != len(found.rounds):
        return visit.page("replaced", task=found, number=number)
    return visit.page("task", task=found, diff=diff)


def _round_of(task: Task, landing: Decision) -> Round | None:
    named = (landing.target or "").split()
    return next((each for each in reversed(task.rounds) if each.candidate in named), None)


def _successor(visit: Visit, old: Decision, task: Task | None) -> str | None:
    """The address of what has taken the place of a closed decision."""
    if task and (old.outcome or "").endswith(("called off", "asked again")):
        landing = task.landing
        if landing and landing.state == "waiting" and landing.decision:
            return f"/decisions/{landing.decision}"
        is_latest = task.rounds and _round_of(task, old) is task.rounds[-1]
        return None if is_latest else task_url(task.business, task.ref)
    if task or old.state != "withdrawn":
        return None
    for new in all_decisions(visit.bus.open_decisions):
        if new.supersedes == old.id or (old.change and _push_of(new) == _push_of(old)):
            return f"/decisions/{new.id}"
    return None


def _push_of(found: Decision) -> tuple[object, ...]:
    """What two pushes to the same ref have in common, whatever their commits."""
    ref = (found.target or "").rpartition(" refs/")[2].partition(" ")[0]
    return found.business, found.project, found.raised_by_role, found.action, ref


def _part(visit: Visit, read: Callable[..., Diff]) -> Part | str:
    """The page of the change that the address asks for, or the words that stand in its place."""
    offset = visit.number("offset")
    try:
        diff = read(offset=offset)
        starts_over = bool(offset) and visit.param("commit") != diff.change.commit
        if starts_over:
            offset = 0
            diff = read(offset=0)
    except DaemonUnreachable:
        raise
    except Refusal as refusal:
        return refusal.message
    start = diffs.Place(visit.param("file") or "", visit.number("old"), visit.number("new"))
    files, end = diffs.by_file(diff.text, start if offset else diffs.Place("", 0, 0))
    onward = {"offset": diff.next, "commit": diff.change.commit, **end._asdict()}
    return Part(diff.change, files, not offset, starts_over, onward if diff.next else None)
