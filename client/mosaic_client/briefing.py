"""The brief as lines of text. Its lists are cut evenly until it fits a screen, and say so."""

from collections.abc import Iterator, Sequence

from mosaic_client import times
from mosaic_client.rendering import money, tokens
from mosaic_schema.briefs import Brief, Item, Progress
from mosaic_schema.inert import one_line, short

_SCREEN_LINES = 23
#: However long the night was, each list keeps this many items, and these many requirements show.
_ITEMS, _REQUIREMENTS = 3, 12
_REST = "which `busctl brief --all` shows"


def lines(brief: Brief, width: int) -> list[str]:
    for most in range(_SCREEN_LINES, _ITEMS - 1, -1):
        if len(found := list(_lines(brief, most))) <= _SCREEN_LINES:
            break
    return [one_line(line, width - 1) for line in found]


def all_lines(brief: Brief) -> list[str]:
    return [one_line(line) for line in _lines(brief, None)]


def standing(part: Progress) -> str:
    """How far a requirement is, and what it has cost."""
    facts = [f"{part.done} of {part.tasks} done" if part.tasks else "no task"]
    if not part.requirement:
        facts = []
    elif part.dropped:
        facts = ["dropped"]
    elif part.gist is None:
        facts.append("no text")
    if part.spent.tokens or part.spent.cost_usd:
        facts.append(cost(part.spent.tokens, part.spent.cost_usd, part.spent.unpriced_tokens))
    return ", ".join(facts)


def cost(used: int, dollars: float | None, unpriced: int) -> str:
    if dollars is None:
        return f"{tokens(used)} tokens" + (" with no price" if used else "")
    rest = f", and {tokens(unpriced)} with no price" if unpriced else ""
    return f"{money(dollars)} for {tokens(used - unpriced)} tokens{rest}"


def unpriced(brief: Brief) -> str:
    names = (f"{one_line(name, 60)} ({tokens(count)})" for name, count in brief.unpriced.items())
    return f"No price for: {', '.join(names)}"


def _lists(part: Progress) -> dict[str, Sequence[Item]]:
    """Under the word that starts each of their lines."""
    return {
        "Landed": part.landed,
        "Closed": part.ended,
        "Open": part.waiting,
        "Decided": part.decided,
        "Guessed": part.guessed,
    }


def _lines(brief: Brief, most: int | None) -> Iterator[str]:
    """With about `most` items of each list, or with all."""
    named = (*brief.needs_you, *brief.stuck, *brief.claims)
    several = len({i.business for i in named} | {p.business for p in brief.requirements}) > 1
    tasks = [i for part in brief.requirements for items in _lists(part).values() for i in items]
    projects = len({i.id.rpartition("/")[0] for i in (*named, *tasks) if i.kind == "task"}) > 1

    def listed(
        items: Sequence[Item], label: str, with_business: bool, total: int = 0
    ) -> Iterator[str]:
        shown = items if most is None or len(items) <= most + 1 else items[:most]
        for item in shown:
            business = item.business if with_business else ""
            cells = [label, business, name(item, projects), words(item)]
            yield "  " + " ".join(filter(None, cells))
        if rest := max(total, len(items)) - len(shown):
            yield "  " + f"{label} and {rest:,} more, {_REST}".lstrip()

    yield f"Since {times.dated(brief.since)}"
    for heading, items, total in (
        ("Needs you", brief.needs_you, brief.needs_you_total),
        ("Stuck", brief.stuck, brief.stuck_total),
    ):
        yield f"{heading}: {total:,}" if total else f"{heading}: nothing"
        yield from listed(items, "", several, total)
    yield f"Landed: {brief.landed_total or 'nothing'}"
    yield f"Cost: {cost(brief.tokens, brief.cost_usd, sum(brief.unpriced.values()))}"
    if brief.unpriced:
        yield f"  {unpriced(brief)}"
    parts = brief.requirements if most is None else brief.requirements[:_REQUIREMENTS]
    for part in parts:
        title = (f"{part.business} " if several else "") + (part.requirement or "No requirement")
        yield f"{title}: {standing(part)}".rstrip() + (f'. "{part.gist}"' if part.gist else "")
        for label, found in _lists(part).items():
            yield from listed(found, f"{label:<7}", False)
    if rest := len(brief.requirements) - len(parts):
        yield f"And {rest} more requirements, {_REST}"
    if brief.claims:
        yield f"Agents say, unchecked: {brief.claims_total:,}"
        yield from listed(brief.claims, "", several, brief.claims_total)
    if brief.seen:
        yield "The bus saw: " + ", ".join(f"{name} {n}" for name, n in brief.seen.items())


def words(item: Item) -> str:
    return times.within(item.text) if item.kind in ("role", "notice") else item.text


def name(item: Item, with_project: bool) -> str:
    if item.kind == "task":
        return item.id.partition(":")[2] if with_project else item.id.rpartition("/")[2]
    return "" if item.kind in ("review", "role", "requirement") else short(item.id)
