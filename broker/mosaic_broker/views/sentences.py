"""The timeline for people: each event as a sentence, with the routine ones folded away.

A new kind of event needs a pattern in `_SENTENCES`, or a place in `_ROUTINE`. Without either, it
is shown with its kind and its fields.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from mosaic_broker.views import phrases
from mosaic_client import rendering
from mosaic_schema.inert import one_line, short
from mosaic_schema.timeline import Event
from mosaic_schema.wire import BUS, HUMAN

#: Each says nothing, or nothing that the event beside it does not.
_ROUTINE = {
    "message.routed", "message.delivered", "message.read", "role.claimed", "role.released",
    "human.input", "decision.seen", "approval.used", "files.reserved", "files.released",
    "turn.began", "turn.finished", "turn.ended", "turn.retried", "wake.sent", "model.used",
    "session.conversation", "restart.requested", "restart.cancelled", "git.tidied",
    "landing.queued", "landing.tested", "landing.asked", "landing.approved", "landing.pushing",
    "landing.proposing", "pull.found", "pull.updated",
}  # fmt: skip
#: A name in braces is a field of the body, or one that `_words` adds. A part in brackets is left
#: out if its field is empty. `!q` puts a field in quotation marks, and `!h` shortens a hash.
_SENTENCES = {
    "message.sent": "{who} wrote to {toRole}: {excerpt!q}",
    "message.failed": "A {transport} for {toRole} failed: {detail}",
    "decision.raised": "{who} asked {routeTo}: {matter}",
    "decision.resolved": "{who} answered[ {choice}][ to {matter}][: {note!q}]",
    "decision.withdrawn": "{who} withdrew decision {id}[: {note!q}]",
    "decision.expired": "Decision {id} expired unanswered",
    "standing.granted": "You let {role} do {action} on {target}, {uses} times",
    "standing.withdrawn": "You withdrew the standing approval of {action} for {role}",
    "action.allowed": "{who} went ahead: {matter}",
    "action.refused": "{who} {was} refused ({refusal})[: {matter}][, in {method}]",
    "session.launched": "{who} started, as {harness}, {confinement}",
    "session.ended": "The run of {role} ended: {reason}[, with status {exitCode}]",
    "session.paused": "{who} paused {role}",
    "session.resumed": "{who} resumed {role}",
    "role.revoked": "{who} took the role {role} from its run[: {reason!q}]",
    "launch.failed": "{role} could not be started: {excerpt}",
    "restart.ordered": "The bus is restarting {role}",
    "stall.reminded": "The bus sent a reminder: {excerpt}",
    "stall.restarted": "The bus stopped a stalled run: {excerpt}",
    "stall.escalated": "The bus asked you about a stall: {excerpt}",
    "stall.reported": "The bus told you of a stall: {excerpt}",
    "loop.seen": "{role} made the same call {times} times",
    "turn.failed": "A turn of {role} failed ({kind}): {detail!q}",
    "wake.held": "{who} {was} woken too often, so its mail waits",
    "requirement.added": "You added the requirement {subject}: {excerpt!q}",
    "requirement.amended": "You amended the requirement {subject}: {excerpt!q}",
    "requirement.dropped": "You dropped the requirement {subject}[: {reason!q}]",
    "task.created": "{who} created task {task} {title!q}[, for {requirementRef}]",
    "task.assigned": "{who} gave task {task} to {assignee}",
    "task.updated": "{who} changed task {task}: {fields}",
    "task.commented": "{who} commented on task {task}: {excerpt!q}",
    "task.state": "{who} moved task {task} to {state}",
    "task.closed": "{who} closed task {task}[: {reason}]",
    "task.cancelled": "{who} cancelled task {task}[: {reason!q}]",
    "task.reopened": "{who} reopened task {task}[: {reason!q}]",
    "task.changed.external": "A person changed task {task} in the tracker: {fields}",
    "task.conflict": "The tracker and the bus disagree about task {task}",
    "review.requested": "{who} asked for review {round} of task {task}[, on {branch}]",
    "review.verdict": "{who} reviewed task {task}: {verdict}",
    "landing.checking": "The bus is testing task {task} on {branch}",
    "landing.held": "The landing of task {task} waits for a host that its suites need",
    "landing.blocked": "Task {task} cannot land while {branch} fails by itself",
    "landing.retrying": "The landing of task {task} will be tried again[: {excerpt}]",
    "landing.proposed": "Task {task} is at the forge[: {excerpt}][ {pullRequest}]",
    "landing.overdue": "Task {task} is stuck at the forge[: {excerpt}][ {pullRequest}]",
    "pull.remarked": "A person wrote on the pull request of task {task}[: {pullRequest}]",
    "pull.pushed": "A person pushed to the pull request of task {task}[: {pullRequest}]",
    "pull.closed": "The pull request of task {task} was closed unmerged[: {pullRequest}]",
    "issue.taken": "The issue {url} was taken as it stands, on the word of {by}",
    "issue.closed": "The bus closed the issue {url}",
    "landing.rewritten": "A person rewrote {branch}, and task {task} is now in {commit!h}",
    "landing.flaky": "Task {task} passed only on a second try[: {excerpt}]",
    "landing.undone": "Task {task} was undone on {branch}[, in {commit!h}]",
    "landing.undo-failed": "Task {task} could not be undone",
    "branch.failed": "{branch} fails by itself, at {commit!h}",
    "branch.moved": "{branch} has moved on from the commit that failed",
    "branch.passed": "{branch} passes again",
    "landing.refused": "The remote refused to take task {task} on {branch}",
    "landing.landed": "Task {task} landed[ on {branch}][, as {commit!h}]",
    "landing.returned": "Task {task} went back to its author[: {excerpt}]",
    "git.pushed": "{who} pushed {pushed}[, at {new!h}]",
    "git.refused": "The remote refused a push of {role} to {pushed}: {reason}",
    "files.blocked": "{who} {was} kept out of {glob!q}, which {holder} has reserved",
    "host.refused": "The proxy kept {role} from {subject}",
    "host.approved": "{who} let {role} reach {subject}",
    "host.withdrawn": "{who} took {subject} from {role}",
    "cap.reached": "{who} reached a cap of {limit} {unit}",
    "cap.raised": "{who} allowed {more} more {unit} today",
    "passkey.invited": "You made a link to enrol a passkey",
    "passkey.enrolled": "You enrolled the passkey {name!q}",
    "passkey.removed": "You removed the passkey {id}",
    "passkey.reset": "Every passkey was reset",
    "signature.required": "Approving {subject} now needs a passkey",
    "signature.relaxed": "Approving {subject} no longer needs a passkey",
    "config.loaded": "The configuration was read, at a {cause}",
    "effect.abandoned": "The bus gave up {matter}",
    "report": "{who} filed a report ({kind})[, {severity}][, {impact} impact]: {excerpt!q}",
}
#: For each kind of event, or else each family, the fields that its raw line shows.
_SUMMARIES = {
    "message.sent": ("toRole", "class", "excerpt"),
    "message": ("toRole", "transport", "address", "detail"),
    "decision.raised": ("routeTo", "action", "target", "excerpt"),
    "decision": ("choice", "action", "target", "note"),
    "session.launched": ("harness", "confinement", "model"),
    "session.conversation": ("id", "resumed", "task"),
    "turn.began": ("task", "requirement"),
    "turn.ended": ("number", "inputTokens", "cachedTokens", "outputTokens", "costUsd"),
    "turn.failed": ("kind", "attempt", "retryAt", "detail"),
    "config.loaded": ("cause", "changes", "leftBehind"),
    "landing": ("branch", "commit", "excerpt"),
    "git": ("ref", "new", "reason"),
    "role": ("role", "reason"),
    "human": ("kind", "verb"),
    "action.refused": ("error", "method", "action", "target", "layer", "count"),
    "report": ("source", "severity", "impact", "excerpt"),
}

_PART = re.compile(r"\[([^]]*)]|([^[]+)")
_FIELD = re.compile(r"\{(\w+)(?:!(\w))?}")
_FORMS: dict[str | None, Callable[[str], str]] = {None: str, "h": short, "q": '"{}"'.format}


@dataclass
class Line:
    event: Event
    sentence: str
    times: int = 1
    #: The routine events that followed it.
    folded: int = 0

    @property
    def text(self) -> str:
        notes = []
        if self.times > 1:
            notes.append(f"{self.times} times")
        if self.folded:
            notes.append(f"+{self.folded}")
        return f"{self.sentence}  ({', '.join(notes)})" if notes else self.sentence


def folded(events: Iterable[Event]) -> Iterator[Line]:
    """`events` are oldest first."""
    line = None
    for event in events:
        if is_routine(event):
            if line:
                line.folded += 1
        elif line and (line.sentence, line.event.business) == (sentence(event), event.business):
            line.times += 1
        else:
            if line:
                yield line
            line = Line(event, sentence(event))
    if line:
        yield line


def is_routine(event: Event) -> bool:
    body = event.body
    if event.kind == "message.sent":  # Unless it is a notice of the change that comes with it.
        return bool(body.get("decision") or body.get("taskRef")) and not body.get("inReplyTo")
    repeats = {
        "action.allowed": body.get("class") == "within-role" or event.actor_role == BUS,
        "action.refused": body.get("error") == "DecisionRequired",
        # The human's own grant or order, which is on the record as a question and its answer.
        "decision.raised": event.actor_role == HUMAN,
        "decision.resolved": body.get("kind") == "standing",
        "task.state": body.get("state") in ("done", "cancelled", "in-review"),
    }
    return event.kind in _ROUTINE or repeats.get(event.kind, False)


def sentence(event: Event) -> str:
    words = _words(event)
    pattern = _SENTENCES.get("report" if event.store == "reports" else event.kind)
    if event.kind == "standing.granted" and event.body.get("role") == BUS:
        pattern = "You granted {uses} landings"
    if not pattern:
        return one_line(f"{words['who']}: {event.kind} {_summary(event)}")
    parts = (
        _FIELD.sub(lambda field: _FORMS[field[2]](words.get(field[1], "?")), optional or fixed)
        for optional, fixed in _PART.findall(pattern)
        if fixed or all(words.get(name) for name, _ in _FIELD.findall(optional))
    )
    return one_line("".join(parts))


def _words(event: Event) -> dict[str, str]:
    body = event.body
    subject = event.subject or ""
    actor = event.actor_role or "A caller"
    words = {
        "role": actor,
        "unit": "tokens",  # Of a cap, in the events of earlier versions.
        "subject": subject,
        "id": short(subject),
        "kind": event.kind.partition(".")[2],
        "who": {HUMAN: "You", BUS: "The bus"}.get(actor, actor),
        "was": "were" if actor == HUMAN else "was",
        "task": subject.rpartition("/")[2],
    }
    for name, value in body.items():
        text = phrases.flat(value)
        is_you = name in ("toRole", "routeTo") and text == HUMAN
        words[name] = "you" if is_you else " ".join(text.split())
    words["refusal"] = phrases.spaced(words.get("error", "no cause")).lower()
    if chosen := words.get("choiceText"):
        words["choice"] = f'"{chosen}"'
    words["pushed"] = words.get("ref", "").removeprefix("refs/heads/")
    if body.get("action"):
        # The only action that the bus takes in its own name is a landing.
        kind = body.get("kind", "landing" if actor == BUS else None)
        words["matter"] = rendering.action(words["action"], words.get("target", ""), kind)
    elif event.kind.startswith("decision."):
        excerpt = words.get("excerpt")
        words["matter"] = f"decision {short(subject)}" if excerpt is None else f'"{excerpt}"'
    return words


def raw_line(event: Event) -> str:
    """Its kind and its fields, in columns."""
    actor = one_line(event.actor_role or "-")
    subject = event.subject or "-"
    if len(subject) == 36:  # A UUID.
        subject = short(subject)
    return (
        f"{phrases.clock(event.at)}  {one_line(event.kind):<18} {actor:<9} "
        f"{one_line(subject):<8}  {_summary(event)}"
    )


def _summary(event: Event) -> str:
    family = event.kind.partition(".")[0]
    fields = _SUMMARIES.get(event.kind) or _SUMMARIES.get(family) or tuple(event.body)
    if event.body.get("action"):
        fields = tuple(field for field in fields if field != "excerpt")
    shown = {
        field: event.body[field] for field in fields if event.body.get(field) not in (None, [])
    }
    if shown.get("count") == 1:
        del shown["count"]
    return one_line(" ".join(f"{key}={_field_value(value)}" for key, value in shown.items()))


def _field_value(value: object) -> str:
    plain = isinstance(value, str) and value.isprintable() and not set(value) & set(' "=')
    return str(value) if plain else json.dumps(value, ensure_ascii=False)
