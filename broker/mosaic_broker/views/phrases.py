"""Short wordings of times, roles, money and tasks."""

import re
import time
from collections.abc import Sequence
from datetime import datetime, tzinfo

from mosaic_client.rendering import money, standing_of, tokens
from mosaic_schema.egress import SUBSCRIPTION, Cap, Spent, Usage
from mosaic_schema.inert import one_line
from mosaic_schema.mail import Message
from mosaic_schema.requirements import RequirementChanged
from mosaic_schema.runs import Guards, RoleStatus
from mosaic_schema.tasks import Task

_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def span(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{seconds / size:.0f}{unit}"
    return f"{seconds:.0f}s" if seconds >= 1 or seconds == 0 else f"{seconds * 1000:.0f}ms"


def age(at: str) -> str:
    return span(max(int(time.time() - datetime.fromisoformat(at).timestamp()), 0))


def clock(at: str, form: str = "%m-%d %H:%M:%S", zone: tzinfo | None = None) -> str:
    """By default in this machine's time zone."""
    try:
        return datetime.fromisoformat(at).astimezone(zone).strftime(form)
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
    rest = f" and {tokens(found.unpriced_tokens)} with no price" if found.unpriced_tokens else ""
    return f"{used}, for {money(found.cost_usd)}{rest}"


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


def spaced(name: str) -> str:
    """`recommendedFollowUp` as a heading."""
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).capitalize()


def flat(value: object) -> str:
    """A JSON value with no brackets or quotes."""
    if isinstance(value, dict):
        return ", ".join(f"{name}: {flat(each)}" for name, each in value.items())
    return ", ".join(map(flat, value)) if isinstance(value, list) else str(value)


def without_notice(related: list[Message], decision: str) -> list[Message]:
    """The daemon's own notice of a decision would only repeat the page that shows it."""
    return [each for each in related if (each.class_, each.decision) != ("DECISION", decision)]


def diff_colour(line: str) -> str | None:
    return {"+": "green", "-": "red", "@": "cyan"}.get(line[:1])
