"""Short wordings of times, roles, tasks and events, and plain tables for a terminal."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime

import click

from mosaic_client.rendering import money, standing_of, tokens
from mosaic_schema.briefs import Listed
from mosaic_schema.decisions import Decision
from mosaic_schema.egress import SUBSCRIPTION, Cap, Spent, Usage
from mosaic_schema.inert import one_line, short
from mosaic_schema.mail import Message
from mosaic_schema.requirements import RequirementChanged
from mosaic_schema.runs import Guards, RoleStatus
from mosaic_schema.tasks import Landing, Task
from mosaic_schema.timeline import Event
from mosaic_schema.wire import BUS, HUMAN

_UNITS = (("d", 86400), ("h", 3600), ("m", 60))

#: For each kind of event, or else each family, the fields of its body that say most.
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

_TONES = {
    "bad": "stalled|blocked|denied|trouble|failed|replaced|did not|could not",
    "urgent": "open|waiting|limited|paused|approval|question|landing|review|request|again"
    "|restarting|yet",
    "": "undone",
    "good": "working|approved|answered|done|landed|merged",
}
_LANDINGS = {
    "queued": "It is in line, to be tested on {branch}.",
    "checking": "The bus is testing it on {branch}.",
    "tested": "It is tested, and waits.",
    "waiting": "It waits for your answer.",
    "blocked": "It cannot land while {branch} fails by itself.",
    "approved": "It is approved, and about to land on {branch}.",
    "pushing": "The bus is pushing it to {branch}.",
    "retrying": "It has not landed yet, and the bus keeps trying.",
    "refused": "The remote has refused it.",
    "proposing": "The bus is opening its pull request.",
    "proposed": "Its pull request is open.",
    "overdue": "Its pull request has waited too long.",
    "landed": "It landed on {branch}{commit}.",
    "undone": "It was undone on {branch}{commit}.",
    "returned": "It did not land.",
}

_REPORT_TITLES = {
    "subject": "About",
    "decision": "What it chose",
    "reason": "Why",
    "consequence": "If that is wrong",
}
_REPORT_ENVELOPE = ("id", "kind", "channel", "source", "destination", "timestamp")

_GAP = "  "


def span(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.0f}{unit}"
    return f"{seconds:.0f}s" if seconds >= 1 or seconds == 0 else f"{seconds * 1000:.0f}ms"


def age(at: str) -> str:
    return span(max(int(time.time() - datetime.fromisoformat(at).timestamp()), 0))


def clock(at: str, form: str = "%m-%d %H:%M:%S") -> str:
    """In the operator's time zone."""
    try:
        return datetime.fromisoformat(at).astimezone().strftime(form)
    except (ValueError, OverflowError):  # An adopted report may have any text here.
        return one_line(at)


def due(task: Task) -> str | None:
    return task.due and clock(task.due, "%Y-%m-%d %H:%M")


def exact(target: str) -> str:
    """Spelled out where the eye would miss something: an invisible character, an outer space."""
    spelled = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in target)
    return one_line(spelled if spelled == spelled.strip() else f'"{spelled}"')


def role_name(business: str, role: str, several: bool) -> str:
    """With its business, where there are `several`."""
    return f"{business}/{role}" if several else role


def mode(role: RoleStatus) -> str | None:
    return role.confinement and role.confinement + (", paused" if role.paused else "")


def network(role: RoleStatus) -> str | None:
    enforced = role.network == "open" or (role.network, role.confinement) == ("none", "confined")
    enforced |= bool(role.guards and role.guards.sealed)
    return role.network and role.network + ("" if enforced else " (not enforced)")


def guards(role: RoleStatus) -> str | None:
    """The limits and filters that are really in force for its run."""
    found = role.guards or Guards()
    words = (
        found.metered and "metered by the route",
        found.seccomp and "seccomp",
        found.memory_megabytes and f"{found.memory_megabytes} MB of memory",
        found.processes and f"{found.processes} processes",
        found.tmp_megabytes and f"{found.tmp_megabytes} MB in /tmp",
    )
    return ", ".join(each for each in words if isinstance(each, str)) or None


def spent(found: Spent) -> str:
    used = f"{tokens(found.tokens)} tokens"
    if found.cost_usd is None:
        return f"{used}, with no price" if found.tokens else used
    if found.unpriced_tokens:
        return (
            f"{used}, for {money(found.cost_usd)} and {tokens(found.unpriced_tokens)} with no price"
        )
    return f"{used}, for {money(found.cost_usd)}"


def cost(found: Spent) -> str:
    """For a column beside the tokens."""
    if found.cost_usd is None:
        return "no price"
    rest = f" + {tokens(found.unpriced_tokens)} with no price" if found.unpriced_tokens else ""
    return f"{money(found.cost_usd)}{rest}"


def unpriced(found: Usage) -> str | None:
    if not found.unpriced:
        return None
    parts = [f"{one_line(name)} ({tokens(count)})" for name, count in found.unpriced.items()]
    words = f"No price, so only the caps on tokens hold: {', '.join(parts)}."
    if found.unpriced.keys() - {SUBSCRIPTION}:
        words += " `model.prices` gives a model one."
    return words


def dearest_first(parts: dict[str, Spent]) -> list[tuple[str, Spent]]:
    return sorted(parts.items(), key=lambda part: (-(part[1].cost_usd or 0), -part[1].tokens))


def of_cap(cap: Cap, amount: float) -> str:
    return str(money(amount)) if cap.unit == "dollars" else f"{amount:,} tokens"


def requirement_changed(found: RequirementChanged) -> str:
    told = f" Told: {', '.join(found.told)}." if found.told else ""
    lines = [f"Requirement {found.ref} is {found.change}.{told}"]
    lines += (f"Task {ref} is cancelled." for ref in found.cancelled)
    lines += (f"Task {ref} stays open. {why}" for ref, why in found.left.items())
    if found.change == "dropped" and len(lines) == 1:
        lines.append("It had no open task.")
    return "\n".join(lines)


def in_board_order(tasks: list[Task]) -> list[Task]:
    """What needs attention comes first, and the most urgent first within that."""
    states = ("blocked", "in-review", "in-progress", "todo", "done", "cancelled")
    return sorted(tasks, key=lambda task: (states.index(task.state), -task.priority))


def task_names(tasks: Sequence[Task]) -> dict[tuple[str, str], str]:
    """By business and reference, each task's number, with as much more as tells it apart."""
    businesses = len({task.business for task in tasks}) > 1
    projects = len({task.ref.rpartition("/")[0] for task in tasks}) > 1
    names = {}
    for task in tasks:
        name = task.ref.partition(":")[2] if projects else task.ref.rpartition("/")[2]
        names[task.business, task.ref] = f"{task.business} {name}" if businesses else name
    return names


def task_cells(task: Task) -> tuple[str, str | None, str | None]:
    """Its state, assignee, and its landing or else its latest review."""
    last = task.rounds[-1] if task.rounds else None
    review = f"{last.round}: {last.verdict or 'asked'}" if last else None
    return task.state, task.assignee, standing_of(task) or review


def task_state(state: str) -> str:
    return "to do" if state == "todo" else state.replace("-", " ")


def tone(state: str) -> str:
    """Whether a state is good, bad or wants attention."""
    return next((name for name, words in _TONES.items() if re.search(words, state)), "")


def landing(found: Landing) -> str:
    """Where it stands, as a sentence."""
    commit = f", as {short(found.commit)}" if found.commit else ""
    if found.state == "landed" and not found.branch:
        return "It is done, with nothing to merge."
    words = _LANDINGS.get(found.state, f"It is {found.state}.")
    return words.format(branch=found.branch or "the branch", commit=commit)


def says_no_more(found: Landing) -> bool:
    """Whether its note only repeats where it has landed."""
    return found.note == f"It has landed on {found.branch}, in {short(found.commit or '')}."


def level_of_landing(found: Landing) -> str:
    if found.state in ("blocked", "refused", "returned"):
        return "fail"
    if found.state in ("waiting", "retrying", "overdue"):
        return "warn"
    return "ok" if found.state == "landed" else "info"


def suites(result: str) -> tuple[str, str]:
    """How they went, and apart from that the commands, if it names them."""
    passed = re.fullmatch(r"(passed in \d+ s): (.*)", result, re.DOTALL)
    return (passed[1], passed[2]) if passed else (result, "")


def level_of_suites(result: str) -> str:
    if result.startswith("fail"):
        return "fail"
    return "ok" if result.startswith("pass") and "second try" not in result else "warn"


def can_retry(task: Task) -> bool:
    """A landing that was called off is not the bus's to try again."""
    if not (found := task.landing):
        return False
    if found.state == "returned":
        return task.state == "in-progress" and not (found.note or "").startswith("It was called")
    is_held = found.state == "waiting" and not found.decision
    return is_held or found.state in ("blocked", "retrying", "refused", "proposed", "overdue")


def can_start(role: RoleStatus) -> bool:
    return not role.run and role.state not in ("starting", "restarting")


def closing(found: Decision) -> str:
    """Who closed a decision, and how. An option is named by its words, and not by its key."""
    who = {HUMAN: "You", BUS: "The bus"}.get(found.closed_by or BUS, found.closed_by)
    chosen = next((each for each in found.options if each.key == found.choice), None)
    if chosen and found.action:
        return f"{who} {'approved' if chosen.approves else 'denied'} it."
    if chosen:
        return f"{who} chose: {chosen.text}"
    if found.state == "answered":
        return f"{who} answered in your own words."
    return "It expired unanswered." if found.state == "expired" else "It needs no answer now."


def beyond_the_action(found: Decision) -> str:
    """Its question, without an opening that only repeats the action and its target."""
    opening = f"May {found.raised_by_role} do {found.action} on {found.target}?"
    return found.question.removeprefix(opening).strip()


def without_sender(item: Listed) -> str:
    """The words of a listed mail, for a row that names its sender apart."""
    words = item.text.removeprefix(f'{item.who}: "')
    return words.removesuffix('"') if words != item.text else words


def unmarked(excerpt: str) -> str:
    """The start of a Markdown text, with short ids, and no marks that mean nothing on one line."""
    excerpt = re.sub(r"\b([0-9a-f]{8})(?:[0-9a-f]{32}|-[0-9a-f-]{27})\b", r"\1", excerpt)
    return re.sub(r"\*\*(\w[^*]*)\*\*|```\w*|(?<!\S)#{1,6} ", r"\1", excerpt)


def spaced(name: str) -> str:
    """`recommendedFollowUp` as a heading."""
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).capitalize()


def flat(value: object) -> str:
    """A JSON value with no brackets or quotes."""
    if isinstance(value, dict):
        return ", ".join(f"{name}: {flat(each)}" for name, each in value.items())
    return ", ".join(map(flat, value)) if isinstance(value, list) else str(value)


def fields_of(report: object) -> list[tuple[str, str]]:
    """Each field of a report, with a title. One that another program wrote may have any shape."""
    fields = report if isinstance(report, dict) else {"text": report}
    found = []
    for name in dict.fromkeys([*_REPORT_TITLES, *fields]):
        if (value := fields.get(name)) and name not in _REPORT_ENVELOPE:
            lines = (
                [f"- {flat(each)}" for each in value] if isinstance(value, list) else [flat(value)]
            )
            found.append((_REPORT_TITLES.get(name) or spaced(name), "\n".join(lines)))
    return found


def without_notice(related: list[Message], decision: str) -> list[Message]:
    """The daemon's own notice of a decision would only repeat the page that shows it."""
    return [each for each in related if (each.class_, each.decision) != ("DECISION", decision)]


def diff_colour(line: str) -> str | None:
    return {"+": "green", "-": "red", "@": "cyan"}.get(line[:1])


def summary(event: Event) -> str:
    family = event.kind.partition(".")[0]
    fields = _SUMMARIES.get(event.kind) or _SUMMARIES.get(family) or tuple(event.body)
    if event.body.get("action"):
        fields = tuple(field for field in fields if field != "excerpt")
    shown = {
        field: event.body[field] for field in fields if event.body.get(field) not in (None, [])
    }
    if shown.get("count") == 1:
        del shown["count"]
    return one_line(" ".join(f"{key}={_word(value)}" for key, value in shown.items()))


def subject(event: Event) -> str:
    text = event.subject or "-"
    return one_line(short(text) if len(text) == 36 else text)


def _word(value: object) -> str:
    plain = isinstance(value, str) and value.isprintable() and not set(value) & set(' "=')
    return str(value) if plain else json.dumps(value, ensure_ascii=False)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", empty: str = ""
) -> None:
    """A cell is one line of inert text, and wraps in its column. `empty` stands for no rows."""
    grid = [headings, *([one_line("-" if c is None else str(c)) for c in row] for row in rows)]
    if empty and len(grid) == 1:
        print(empty)
        return
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = [_GAP.join(map(str.ljust, row, widths)).rstrip() for row in grid]
    if all(map(str.isascii, lines)) and _fits(max(map(len, lines))):
        lines[0] = click.style(lines[0], bold=True)
    else:
        from mosaic_broker.views import blocks  # Rich takes as long to load as all the rest.

        lines = blocks.folded(grid)
    if title:
        click.secho(title, bold=True)
    click.echo("\n".join(lines))


def _fits(width: int) -> bool:
    return not sys.stdout.isatty() or width <= os.get_terminal_size().columns
