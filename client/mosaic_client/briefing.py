"""The brief as lines of text that fit one screen."""

from datetime import datetime

from mosaic_client.rendering import money, tokens
from mosaic_schema.briefs import Brief, Item
from mosaic_schema.inert import one_line, short

#: For the items of all four lists. With the headings and totals, that makes 23 lines at most.
_ROOM = 14


def lines(brief: Brief, width: int) -> list[str]:
    parts = {
        "Needs you": brief.needs_you,
        "Landed": brief.landed,
        "Stuck": brief.stuck,
        "Agents say, unchecked": brief.claims,
    }
    several = len({item.business for items in parts.values() for item in items}) > 1
    sizes = [len(items) for items in parts.values()]
    each = max(n for n in range(1, _ROOM + 1) if sum(min(size, n) for size in sizes) <= _ROOM)
    found = [f"Since {datetime.fromisoformat(brief.since).astimezone():%a %d %b %H:%M}"]
    for heading, items in parts.items():
        if items or items is not brief.claims:
            more = f", of which {len(items) - each} are not shown" if len(items) > each else ""
            found.append(f"{heading}: {len(items) or 'nothing'}{more}")
            found += (f"  {_name(item, several)}{item.text}" for item in items[:each])
    if brief.requirements:
        whole = sum(each.done == each.tasks for each in brief.requirements)
        by_need = sorted(brief.requirements, key=lambda each: each.done == each.tasks)
        tasks = ", ".join(f"{each.requirement} {each.done}/{each.tasks}" for each in by_need)
        found.append(f"Requirements done: {whole} of {len(by_need)}. Their tasks: {tasks}")
    if brief.seen:
        found.append("The bus saw: " + ", ".join(f"{name} {n}" for name, n in brief.seen.items()))
    cost = "" if brief.cost_usd is None else f", {money(brief.cost_usd)} where a price is known"
    found.append(f"Cost: {tokens(brief.tokens)} tokens{cost}")
    return [one_line(line, width - 1) for line in found]


def _name(item: Item, several: bool) -> str:
    business = item.business if several else ""
    names = {"task": item.id.rpartition("/")[2], "review": "", "role": ""}
    return "".join(f"{word} " for word in (business, names.get(item.kind, short(item.id))) if word)
