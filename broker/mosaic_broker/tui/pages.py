"""Lays one thing out in full at a given width. What an agent said stays behind a gutter."""

import json
from collections.abc import Iterator, Sequence

from rich.cells import chop_cells
from rich.text import Text

from mosaic_broker.tui.rows import ADVISORY, GATED, gated
from mosaic_broker.views import phrases
from mosaic_broker.views.blocks import beside_gutter, console, quotation
from mosaic_client import rendering, times
from mosaic_schema.decisions import Decision
from mosaic_schema.git import Changeset, Diff
from mosaic_schema.inert import GUTTER, inert, one_line, short
from mosaic_schema.mail import Message
from mosaic_schema.runs import RoleStatus
from mosaic_schema.tasks import Task
from mosaic_schema.timeline import Event

Lines = Iterator[Text]

_TERMINAL_LINES = 12
_DIFF_LINES = 3000
_DIFF_COLUMNS = 2000
_KEYS = (
    ("Tab", "Next panel. Shift-Tab goes back."),
    ("↑ ↓ k j", "Move. So do PgUp, PgDn, Home and End."),
    ("Enter", "Open what is selected. Esc closes it."),
    ("1-9", "In an open decision: answer with that option."),
    ("n", "In an open decision: add a note before you answer."),
    ("w", "In an open question: answer in your own words."),
    ("d", "In an open task, push or landing: read the change."),
    ("a  c", "In an open task under review: approve it, or ask for changes."),
    ("r  a", "On mail: reply, or acknowledge."),
    ("A", "Acknowledge all mail that asks nothing of you."),
    ("w  W", "Write to the selected role, or to all."),
    ("l  a", "On a role: launch it, or attach to it. Ctrl-b d comes back."),
    ("p  s", "On a role: pause or resume it, or stop it."),
    ("q", "Quit. The runs go on."),
)


def decision(found: Decision, related: Sequence[Message], width: int) -> Lines:
    if gated(found):
        yield Text("! GATED: only you can allow this.", GATED)
    yield from _facts(
        width,
        From=f"{found.raised_by_role} of {found.business}, {phrases.age(found.at)} ago, "
        f"for {found.route_to}",
        Task=found.task_ref,
        Serves=found.requirement_ref,
        Expires=found.expires_at and times.dated(found.expires_at),
        Action=found.action,
    )
    if found.target is not None:
        yield Text("Target", "dim")
        # Cut by cells, since wrapping at words would drop spaces that an approval binds to.
        for piece in chop_cells(phrases.exact(found.target), beside_gutter(width)):
            yield Text.assemble((GUTTER, "dim"), (piece, "bold"))
    yield Text()
    yield quotation(found.question, width)
    yield Text()
    if found.change:
        yield from _change(found.change, width)
        yield Text()
    yield from _hanging(Text(), Text(rendering.consequence(found), "bold"), width)
    for digit, option in enumerate(found.options, 1):
        label = Text.assemble((f" {digit} ", "bold reverse"), " ")
        words = Text(one_line(option.text), "bold")
        if option.key == found.recommendation:
            words.append(" (recommended)", "green")
        yield from _hanging(label, words, width)
    yield from _mail_under("Related mail", related, width)


def mail(messages: Sequence[Message], width: int) -> Lines:
    for count, message in enumerate(messages):
        if count:
            yield Text()
        stamps = (
            f"{message.from_role} to {message.to_role}",
            message.class_,
            phrases.clock(message.at),
            message.corrects and f"CORRECTS {short(message.corrects)}",
            message.task_ref and f"task {message.task_ref}",
        )
        header = Text(one_line(", ".join(filter(None, stamps))), "bold")
        yield from _hanging(Text(f"{short(message.id)} ", "dim"), header, width)
        yield quotation(message.body, width)


def letter(message: Message, thread: Sequence[Message], width: int) -> Lines:
    yield from mail([message], width)
    rest = [other for other in thread if other.id != message.id]
    yield from _mail_under("The rest of the thread", rest, width)


def role(found: RoleStatus, unread: Sequence[Message], shown: str | None, width: int) -> Lines:
    if found.confinement == "advisory":
        yield Text.assemble(("ADVISORY", ADVISORY), " This run has no sandbox.")
    yield from _facts(
        width,
        Run=found.run or "none holds this role",
        State=", ".join(filter(None, [found.state, times.within(found.state_note or "")])),
        Since=found.since and phrases.clock(found.since),
        Project=found.project,
        Harness=found.harness,
        Mode=phrases.mode(found),
        Network=phrases.network(found),
        Guards=phrases.guards(found),
    )
    if shown and shown.strip():
        yield Text("\nThe end of its latest terminal", "bold underline")
        yield quotation("\n".join(shown.splitlines()[-_TERMINAL_LINES:]), width)
    yield from _mail_under("Its unread mail", unread, width)


def task(found: Task, width: int) -> Lines:
    yield quotation(found.title, width)
    yield from _facts(
        width,
        State=", ".join(filter(None, [found.state, rendering.standing_of(found)])),
        Assignee=found.assignee,
        Serves=rendering.requirement_name(found),
        After=", ".join(found.after or ()),
        Lock=found.lock,
        Priority=found.priority,
        Due=phrases.due(found),
        Labels=", ".join(found.labels),
        Page=found.url,
    )
    if found.description:
        yield Text()
        yield quotation(found.description, width)
    for each in found.rounds:
        outcome = f"{each.round}: {rendering.verdict(each)}"
        yield Text()
        yield from _facts(width, Round=outcome, Of=rendering.candidate(each))
        if each.note:
            yield quotation(each.note, width)
    if found.landing:
        yield Text()
        yield from _facts(width, Landing=rendering.landing(found.landing))
        if found.landing.note:
            yield quotation(found.landing.note, width)
    for remark in found.comments or ():
        yield Text()
        yield from _facts(width, Comment=f"{remark.role}, {phrases.clock(remark.at)}")
        yield quotation(remark.text, width)
    if found.requirement and found.requirement.text:
        whose = f"from {source}" if (source := found.requirement.source) else "in your own words"
        yield Text("\n" + one_line(f"{found.requirement.ref}, {whose}"), "bold underline")
        yield quotation(found.requirement.text, width)


def diff(found: Diff, width: int) -> Lines:
    yield from _change(found.change, width)
    yield Text()
    lines = inert(found.text).expandtabs(4).splitlines()
    for line in lines[:_DIFF_LINES]:
        for piece in chop_cells(line[:_DIFF_COLUMNS], beside_gutter(width)) or [""]:
            yield Text.assemble((GUTTER, "dim"), (piece, phrases.diff_colour(line) or ""))
    if len(lines) > _DIFF_LINES or any(len(line) > _DIFF_COLUMNS for line in lines):
        words = "Cut short. `busctl task diff` or `busctl open --diff` has more."
        yield from sentence(words, width)


def event(found: Event, width: int) -> Lines:
    yield from _facts(
        width,
        Kind=found.kind,
        At=phrases.clock(found.at),
        Role=found.actor_role,
        Run=found.actor_run,
        Subject=found.subject,
    )
    yield quotation(json.dumps(found.body, indent=2, ensure_ascii=False), width)


def keys(width: int) -> Lines:
    for key, meaning in _KEYS:
        yield from _hanging(Text(f"{key:<9}", "bold"), Text(meaning), width)


def sentence(words: str, width: int) -> Lines:
    yield from _hanging(Text(), Text(one_line(words)), width)


def _mail_under(heading: str, messages: Sequence[Message], width: int) -> Lines:
    if messages:
        yield Text(f"\n{heading}", "bold underline")
        yield from mail(messages, width)


def _change(found: Changeset, width: int) -> Lines:
    for line in rendering.change(found):
        words = Text(line.lstrip(), GATED if line.startswith("Warning") else "")
        yield from _hanging(Text("  " if line.startswith(" ") else ""), words, width)


def _facts(width: int, **facts: object) -> Lines:
    for label, value in facts.items():
        if value:
            yield from _hanging(Text(f"{label:<9}", "dim"), Text(one_line(str(value))), width)


def _hanging(label: Text, words: Text, width: int) -> Lines:
    """Indented where it wraps, so that no part of `words` starts where a label would."""
    for count, line in enumerate(words.wrap(console(), max(width - label.cell_len, 10))):
        yield Text.assemble(" " * label.cell_len if count else label, line)
