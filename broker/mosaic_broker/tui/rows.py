"""Words each thing on the bus as one row of a panel. A row is inert text, never markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from rich.cells import cell_len
from rich.text import Text

from mosaic_broker.tui.feed import Snapshot
from mosaic_broker.views import phrases, sentences
from mosaic_client import briefing, rendering, times
from mosaic_schema.briefs import Listed
from mosaic_schema.decisions import Decision
from mosaic_schema.inert import one_line, short
from mosaic_schema.mail import Message
from mosaic_schema.runs import RoleStatus
from mosaic_schema.tasks import Task
from mosaic_schema.timeline import Event
from mosaic_schema.wire import BUS, HUMAN


@dataclass(frozen=True)
class More:
    """Stands for the rest of a list that is cut."""

    count: int
    of: str


Thing = Decision | Message | Listed | More | RoleStatus | Task | Event
#: Its text and its style.
_Cell = tuple[str | None, str]

GATED, ADVISORY = "bold red", "bold reverse yellow"
_LONGEST_CELL = 300
_RUN_STYLES = {
    "working": "green",
    "waiting": "yellow",
    "limited": "bold yellow",
    "stalled": "bold red",
    "paused": "bold magenta",
    "restarting": "yellow",
    "failed": "bold red",
}
_REASON_STYLES = {"mail": "blue", "blocked": "bold red", "trouble": "bold red", "stuck": "red"}
_TASK_STYLES = {
    "blocked": "bold red",
    "in-review": "magenta",
    "in-progress": "cyan",
    "done": "dim",
    "cancelled": "dim",
}
_EVENT_STYLES = {"decision": "yellow", "message": "blue", "task": "cyan", "session": "green"}


@dataclass(frozen=True)
class Row:
    key: str
    thing: Thing | None
    text: Text


def key(thing: Thing) -> str:
    """What stays the same about a thing from one snapshot to the next."""
    match thing:
        case RoleStatus():
            return f"{thing.business}/{thing.role}"
        case Task():
            return f"{thing.business}/{thing.ref}"
        case Event():
            return f"{thing.store}/{thing.seq}"
        case Listed():
            return f"{thing.business}/{thing.id}/{thing.reason}"
        case More():
            return thing.of
    return thing.id


def gated(decision: Decision) -> bool:
    """A free question for the human has that class too, but its answer authorises nothing."""
    return decision.class_ == "gated" and decision.action is not None


def waiting(now: Snapshot) -> list[Row]:
    """What needs the human, what is stuck, other mail, and last what an arbiter will settle."""
    decisions = {each.id: each for each in now.decisions}
    several = _several(now)
    found: dict[str, tuple[Thing, list[_Cell]]] = {}
    for name, listing in (
        ("that need you", now.needs_you),
        ("that are stuck", now.stuck),
        ("to read", now.plain_mail),
    ):
        for item in listing.items:
            thing = decisions.pop(item.id, None) or now.mail.get(item.id) or item
            label = "stuck" if listing is now.stuck else item.reason
            found.setdefault(key(thing), (thing, _waiting(thing, label, several)))
        if listing.more:
            more = More(listing.total - len(listing.items), name)
            words = f"{more.count:,} more {name}. Enter shows them."
            found[key(more)] = more, [("…", "dim"), (None, ""), (None, ""), (words, "dim")]
    for decision in decisions.values():
        if decision.route_to != HUMAN:
            found[decision.id] = decision, _waiting(decision, f"for {decision.route_to}", several)
    return _aligned([thing for thing, _ in found.values()], [row for _, row in found.values()])


def roles(now: Snapshot) -> list[Row]:
    several = _several(now)
    return _aligned(now.roles, [_role(role, several) for role in now.roles])


def board(now: Snapshot) -> list[Row]:
    names = phrases.task_names(now.tasks)
    return _aligned(now.tasks, [_task(task, names[task.business, task.ref]) for task in now.tasks])


def timeline(now: Snapshot) -> list[Row]:
    lines = list(sentences.folded(now.events))[::-1]
    several = _several(now)
    return _aligned([line.event for line in lines], [_event(line, several) for line in lines])


def _waiting(thing: Decision | Message | Listed, label: str, several: bool) -> list[_Cell]:
    is_an_arbiters = label.startswith("for ")
    kind = (label, "dim" if is_an_arbiters else _REASON_STYLES.get(label, "yellow"))
    style = ""
    if isinstance(thing, Message):
        sender = thing.from_role
        words = _run_on(thing.body)
        if sender == BUS:
            words = times.within(words)
    elif isinstance(thing, Listed):
        sender = thing.who or BUS
        words = briefing.words(thing)
    else:
        sender = thing.raised_by_role
        words = rendering.matter(thing) if thing.action else _run_on(thing.question)
        if gated(thing):
            kind = ("! GATED", GATED)
        if is_an_arbiters:
            style = "dim"
        elif not thing.seen:
            style = "bold"
    sender = phrases.role_name(thing.business, sender, several)
    return [kind, (f"{phrases.age(thing.at):>3}", "dim"), (sender, "cyan"), (words, style)]


def _run_on(text: str) -> str:
    """Its start, with a space for each line break."""
    return " ".join(text[:_LONGEST_CELL].split())


def _role(role: RoleStatus, several: bool) -> list[_Cell]:
    return [
        (key(role) if several else role.role, "bold" if role.run else ""),
        (short(role.run), "") if role.run else ("not held", "dim"),
        ("ADVISORY", ADVISORY) if role.confinement == "advisory" else (role.confinement, "green"),
        _state(role.state),
        (f"{role.unread} unread" if role.unread else None, "blue"),
        (role.since and phrases.age(role.since), "dim"),
    ]


def _state(state: str | None) -> _Cell:
    """In capitals where the run does not go on by itself."""
    style = _RUN_STYLES.get(state or "", "dim")
    if state and "bold" in style:
        state = state.upper()
    return state, style


def _task(task: Task, name: str) -> list[_Cell]:
    state, assignee, review = phrases.task_cells(task)
    return [
        (name, "dim"),
        (state, _TASK_STYLES.get(state, "")),
        (assignee or "-", ""),
        (review, "magenta"),
        (task.title, "dim" if state in ("done", "cancelled") else ""),
    ]


def _event(line: sentences.Line, several: bool) -> list[_Cell]:
    kind = line.event.kind
    troubled = kind.endswith(("refused", "failed", "returned")) or kind.startswith("stall.")
    return [
        (_clock(line.event.at), "dim"),
        (line.event.business if several else None, "dim"),
        (line.text, "red" if troubled else _EVENT_STYLES.get(kind.partition(".")[0], "")),
    ]


def _clock(at: str) -> str:
    is_today = phrases.clock(at, "%Y-%m-%d") == str(date.today())
    return phrases.clock(at, "%H:%M:%S" if is_today else "%d %b %H:%M")


def _several(now: Snapshot) -> bool:
    return len({role.business for role in now.roles}) > 1


def _aligned(things: Sequence[Thing], table: list[list[_Cell]]) -> list[Row]:
    """Every cell becomes inert here. A column that is empty throughout takes no room."""
    words = [
        [one_line((text or "")[: _LONGEST_CELL + 1], _LONGEST_CELL) for text, _ in cells]
        for cells in table
    ]
    widths = [max(map(cell_len, column)) for column in zip(*words, strict=True)]
    rows = []
    for thing, cells, texts in zip(things, table, words, strict=True):
        line = Text()
        for (_, style), text, width in zip(cells, texts, widths, strict=True):
            if width:
                line.append(text, style).append(" " * (width - cell_len(text) + 2))
        line.rstrip()
        rows.append(Row(key(thing), thing, line))
    return rows
