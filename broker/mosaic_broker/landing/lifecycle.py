"""A landing's life: its stages as one table, and the row that each of its steps is.

This is the one module of the folder that `tasks` uses, so that a landing starts, and is called
off, in the same transaction as the change to its task.
"""

from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from mosaic_broker.config.model import Business
from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.decisions import routing
from mosaic_broker.landing import queries
from mosaic_broker.mail import delivery
from mosaic_broker.network import hosts
from mosaic_broker.server import effects, events
from mosaic_broker.server.callers import Actor
from mosaic_broker.server.effects import Effect
from mosaic_broker.server.lifecycles import Lifecycle
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.git import Changeset
from mosaic_schema.inert import quoted
from mosaic_schema.tasks import CALLED_OFF, Landing, LandingState
from mosaic_schema.wire import BUS

#: The topic that each step touches.
LANDINGS = "landings"

Stage = Literal[
    "queued", "checking", "tested", "held", "blocked", "proposing", "asked", "approved", "proposed",
    "overdue", "pushing", "retrying", "refused", "landed", "undone", "returned",
]  # fmt: skip
Event = Literal[
    "check", "pass", "hold", "block", "resume", "propose", "ask", "approve", "wait", "outstay",
    "push", "miss", "fail", "refuse", "arrive", "revert", "return", "undo", "retry", "merge",
    "remove",
]  # fmt: skip
#: What a pull request waits for. `forge` is for all that may pass by itself, or may not.
Awaited = Literal["checks", "person", "forge"]

#: A person may merge the candidate by hand, and its author may withdraw it, at any stage.
_ENDS: dict[Event, Stage] = {"arrive": "landed", "revert": "undone", "return": "returned"}
#: At these stages the driver is at work. A check follows whenever the branch has moved.
_WORKS: dict[Event, Stage] = {"check": "checking", "fail": "retrying", **_ENDS}
_WAITS: dict[Event, Stage] = {"resume": "queued", **_ENDS}
_DECIDES: dict[Event, Stage] = {"propose": "proposing", "ask": "asked", "approve": "approved"}
_AWAITS: dict[Event, Stage] = {"wait": "proposed", "outstay": "overdue", "block": "blocked"}
LANDING = Lifecycle[Stage, Event](
    {
        "queued": {**_DECIDES, "miss": "queued", **_WORKS},
        "checking": {"pass": "tested", "hold": "held", "block": "blocked", **_WORKS},
        "tested": _WAITS,
        "held": _WAITS,
        "blocked": _WAITS,
        "proposing": {**_DECIDES, "refuse": "refused", **_WORKS},
        "asked": {"approve": "approved", **_ENDS},
        "approved": {
            "push": "pushing",
            "propose": "proposing",
            "ask": "asked",
            **_AWAITS,
            **_WORKS,
        },
        "proposed": _AWAITS | _WAITS,
        "overdue": _AWAITS | _WAITS,
        "pushing": {"miss": "queued", "refuse": "refused", "fail": "retrying", **_ENDS},
        "retrying": _WAITS,
        "refused": _WAITS,
        "landed": {"undo": "queued", "remove": "undone"},
        "undone": {},
        "returned": {"retry": "queued", "merge": "landed"},
    }
)
#: Approved, with a pull request that cannot be merged yet.
AT_THE_FORGE: tuple[Stage, ...] = ("proposed", "overdue")


class Failure(Struct, frozen=True):
    why: str
    #: Somebody else's words, such as the names of files or a suite's output.
    details: str = ""

    def __str__(self) -> str:
        return f"{self.why}\n{self.details}".strip()

    @property
    def quoted(self) -> str:
        """For a mail, in which the details must not pass for the bus's own words."""
        return f"{self.why}\n{quoted(self.details)}" if self.details else self.why


class Pull(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The task's pull request. It passes from one round to the next for as long as it is open."""

    branch: str
    #: The round whose work it shows.
    round: int
    is_open: bool = False
    number: int | None = None
    url: str | None = None
    #: Its head as the bus left it, and when. A push of `pushing` may have replaced that since.
    head: str | None = None
    pushed_at: str | None = None
    pushing: str | None = None
    #: A person's head, which the next candidate must contain, and who has written such commits.
    theirs: str | None = None
    authors: list[str] = []
    #: The reviews and comments that have been passed on.
    heard: list[str] = []
    awaits: Awaited | None = None
    since: str | None = None


class Undo(Struct, frozen=True):
    """The landing that is being taken back, as it is to stand again if that fails."""

    change: Changeset
    commit: str
    reopens: bool
    note: str | None
    pull: Pull | None = None


class Details(Struct, frozen=True, rename="camel", omit_defaults=True):
    """What the driver needs to go on from a step."""

    #: The roles that are to review, until they have been asked, and the run that offered it.
    reviewers: list[str] = []
    run: str | None = None
    #: Of the last check: the branch's head, a digest of the settings if it has passed, and the
    #: tasks that are to land first.
    head: str | None = None
    settings: str | None = None
    after: list[str] = []
    #: For each tree that was tested, with that digest, the result in words.
    results: dict[str, str] = {}
    #: Whether the commits may be kept under a merge, and whether the final commit has been made.
    may_merge: bool = False
    committed: bool = False
    #: The concerns that the approval was given for.
    accepted: list[str] = []
    #: The failures that were no fault of the candidate's, and when it is tried again.
    tries: int = 0
    retry_at: str | None = None
    #: A push was begun, and nobody has seen how it ended.
    in_doubt: bool = False
    #: The commit in which the work is on the branch.
    arrived: str | None = None
    #: The forge has made another tree of it than the one that was tested.
    differs: bool = False
    pull: Pull | None = None
    #: A person has denied a landing of the task, or closed its pull request unmerged.
    denied: bool = False
    undo: Undo | None = None


class Step(Struct, frozen=True):
    business: str
    project: str
    ref: str
    round: int
    candidate: str
    stage: Stage = "queued"
    branch: str | None = None
    #: The question to the human. After that, the approval that has been spent on it.
    decision: str | None = None
    note: str | None = None
    #: What the last check has found.
    change: Changeset | None = None
    details: Details = Details()

    @property
    def is_over(self) -> bool:
        return not LANDING.allows(self.stage, "arrive")

    @property
    def is_the_drivers(self) -> bool:
        """At the other stages it waits for a person, a reviewer, the branch or its next try."""
        return LANDING.allows(self.stage, "fail")

    @property
    def pull(self) -> Pull | None:
        """The pull request, while it is open."""
        return self.details.pull if self.details.pull and self.details.pull.is_open else None

    @property
    def may_have_arrived(self) -> bool:
        return self.stage == "pushing" or self.details.in_doubt

    @property
    def has_landed(self) -> bool:
        return self.stage == "landed" or self.details.undo is not None

    @property
    def view(self) -> Landing:
        state: LandingState
        match self.stage:
            case "held" | "asked":
                state = "waiting"
            case stage:
                state = stage
        details = self.details
        return Landing(
            state,
            self.candidate,
            self.branch,
            commit=details.arrived or (self.change.commit if self.change else None),
            decision=self.decision,
            note=self.note,
            undoes=details.undo.commit if details.undo else None,
            pull_request=details.pull.url if details.pull else None,
        )


class Land(Effect, frozen=True):
    """Takes the task's landing as far as it can go without anybody else."""

    business: str
    project: str
    ref: str

    @property
    def lane(self) -> str:
        return f"landings {self.business}/{self.project}"

    @property
    def matter(self) -> str:
        return f"the landing of task {self.ref}"


class ClearUp(Effect, frozen=True):
    """Follows a landing, in the same lane."""

    business: str
    project: str

    @property
    def lane(self) -> str:
        return f"landings {self.business}/{self.project}"

    @property
    def matter(self) -> str:
        return f"clearing up after a landing in {self.project}"


class ClosePull(Effect, frozen=True):
    """Deletes its branch. With `words`, it is closed first if it is still open, and told why."""

    business: str
    project: str
    pull: Pull
    words: str | None

    @property
    def lane(self) -> str:
        return f"pull requests {self.business}/{self.project}"

    @property
    def matter(self) -> str:
        return f"closing the pull request {self.pull.url or self.pull.branch}"


def latest_step(tx: Ledger, business: str, ref: str) -> Step | None:
    row = queries.latest(tx, business, ref)
    return _step(row) if row else None


def unfinished_steps(tx: Ledger, business: str | None = None) -> list[Step]:
    return [_step(row) for row in queries.unfinished(tx) if business in (None, row[0])]


def returned_with_pulls(tx: Ledger, business: str, project: str) -> list[Step]:
    """Those that have left a pull request open."""
    return [_step(row) for row in queries.returned_with_pulls(tx, business, project)]


def landed_since(tx: Ledger, business: str, project: str, since: str) -> list[Step]:
    """The latest of those that have landed a commit, and still stand."""
    steps = map(_step, queries.landed_since(tx, business, since))
    return [step for step in steps if step.project == project and step.branch]


def last_of_round(tx: Ledger, step: Step, number: int) -> Step:
    return _step(queries.last_of_round(tx, step.business, step.ref, number))


def arrival_of(tx: Ledger, business: str, ref: str, candidate: str) -> Step | None:
    row = queries.arrival(tx, business, ref, candidate)
    return _step(row) if row else None


def pushers_of(tx: Ledger, business: str, ref: str, candidate: str) -> set[str]:
    """The roles that have pushed any of the candidate's own commits."""
    return queries.pushers(tx, business, ref, candidate)


def offer(tx: Ledger, step: Step, commits: dict[str, str | None]) -> None:
    """Starts a landing. `commits` are the candidate's own, each with its fingerprint."""
    where = {"business": step.business, "ref": step.ref, "candidate": step.candidate}
    for commit, fingerprint in commits.items():
        tx.append("commits", op="offered", commit_id=commit, fingerprint=fingerprint, **where)
    if before := latest_step(tx, step.business, step.ref):
        details = replace(step.details, results=before.details.results, pull=before.pull)
        denied = before.details.denied and not before.has_landed
        step = replace(step, details=replace(details, denied=denied))
    write(tx, step)
    schedule(tx, step)


def approved_in_review(tx: Ledger, business: Business, step: Step) -> None:
    """A task that has nothing to merge has no landing until now."""
    begun = latest_step(tx, step.business, step.ref)
    if not begun or begun.round != step.round:
        offer(tx, step, {})
    elif begun.stage == "tested":
        resume(tx, business, begun)


def schedule(tx: Ledger, step: Step) -> None:
    effects.add(tx, step.business, Land(step.business, step.project, step.ref))


def resume(tx: Ledger, business: Business, step: Step, **fields: Any) -> None:
    schedule(tx, take(tx, business, step, "resume", **fields))


def take(tx: Ledger, business: Business, step: Step, event: Event, **fields: Any) -> Step:
    """Records the next step. The `fields` are those of a step, or of its details."""
    bus = Actor(business, BUS)
    if step.stage == "asked" and step.decision:
        withdraw_question(tx, business, step, fields.get("note"))
        fields.setdefault("decision", None)
    details = {name: fields.pop(name) for name in Details.__struct_fields__ if name in fields}
    details.setdefault("retry_at", None)
    fields.setdefault("note", None)
    fields.setdefault("details", replace(step.details, **details))
    step = replace(step, stage=LANDING.after(step.stage, event), **fields)
    if step.stage in ("landed", "undone"):
        step = close_pull(tx, step, step.note)
    write(tx, step)
    if step.is_over:
        delivery.settle(tx, notices_of(step))
        _wake_followers(tx, business, step.ref)
        for asked in decision_queries.about_landings_of(tx, business.id, step.ref):
            routing.update_posts(tx, asked)  # To say how it has ended.
    if step.stage not in ("queued", "checking", "held"):
        _withdraw_hosts(tx, bus)
    return step


def withdraw_question(tx: Ledger, business: Business, step: Step, note: str | None) -> None:
    asked = decision_queries.get(tx, step.decision) if step.decision else None
    if asked and asked.state == "open" and step.stage == "asked":
        routing.close(tx, Actor(business, BUS), asked, "withdrawn", note=note)


def amend(tx: Ledger, step: Step, kind: str, pull: Pull) -> Step:
    """Records news of the pull request that leaves the stage as it is. `kind` names its event."""
    step = replace(step, details=replace(step.details, pull=pull))
    write(tx, step, kind)
    return step


def close_pull(tx: Ledger, step: Step, words: str | None) -> Step:
    """Returns the step that the caller is to write."""
    if not (pull := step.pull):
        return step
    effects.add(tx, step.business, ClosePull(step.business, step.project, pull, words))
    closed = Pull(pull.branch, pull.round, number=pull.number, url=pull.url)
    return replace(step, details=replace(step.details, pull=closed))


def notices_of(step: Step) -> str:
    """How the key starts of each notice that holds only while this landing is under way."""
    return f"landing/{step.business}/{step.project}/{step.ref}/"


def call_off(tx: Ledger, business: Business, ref: str, why: str) -> None:
    """A push that is under way cannot be called back, and an undo does not depend on its task."""
    step = latest_step(tx, business.id, ref)
    if not step or step.is_over:
        _wake_followers(tx, business, ref)
    elif not (step.may_have_arrived or step.details.undo):
        take(tx, business, step, "return", note=f"{CALLED_OFF}: {why}.")


def write(tx: Ledger, step: Step, kind: str | None = None) -> None:
    """`kind` names its event, where the stage does not."""
    change = msgspec.json.encode(step.change).decode() if step.change else None
    details = msgspec.json.encode(step.details).decode()
    tx.append("landings", **asdict(step) | {"change": change, "details": details})
    tx.topics.add(LANDINGS)
    view = step.view
    body = {"candidate": step.candidate, "branch": step.branch, "commit": view.commit}
    body |= {"decision": step.decision, "excerpt": step.note and step.note[:200]}
    body |= {"undoes": view.undoes}
    if view.pull_request:
        body["pullRequest"] = view.pull_request
    events.write(tx, kind or f"landing.{step.stage}", step.business, BUS, None, step.ref, body)


def _wake_followers(tx: Ledger, business: Business, ref: str) -> None:
    """Work that builds on this task's may now land, or has to return with it."""
    for step in unfinished_steps(tx, business.id):
        if ref in step.details.after and LANDING.allows(step.stage, "resume"):
            resume(tx, business, step)


def _withdraw_hosts(tx: Ledger, bus: Actor) -> None:
    """The questions about hosts, once no landing waits for one."""
    asked = hosts.open_questions(tx, bus)
    if asked and all(step.stage != "held" for step in unfinished_steps(tx, bus.business.id)):
        for decision in asked:
            routing.close(tx, bus, decision, "withdrawn", note="No landing needs it any more.")


def _step(row: tuple[Any, ...]) -> Step:
    *facts, change, details = row
    return replace(
        Step(*facts),
        change=change and msgspec.json.decode(change, type=Changeset),
        details=msgspec.json.decode(details or "{}", type=Details),
    )
