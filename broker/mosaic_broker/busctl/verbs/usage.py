"""The verb that shows what the team's models have used."""

import math
from functools import partial

import click

from mosaic_broker.busctl import phrases, tables
from mosaic_broker.busctl.verbs.declaring import (
    connection,
    moment,
    only_business_option,
    tell,
    verb,
)
from mosaic_client import rendering
from mosaic_schema.egress import Spent, Usage

_ROWS, _BAR = 10, 20


@verb("usage", "usage --since 30d --json")
@click.option("--since", type=moment, default="7d", show_default=True, help="Or as 2026-12-01.")
@only_business_option
def usage(since: str, business: str | None) -> None:
    """Show tokens and money by role, task and day."""
    found = connection().usage(since, business=business)
    tell(found, partial(_draw, found))


def _draw(found: Usage) -> None:
    total = found.total
    print(f"In all: {phrases.spent(total)}.")
    if total.estimated_tokens:
        print(f"{total.estimated_tokens:,} are estimated, for replies that were cut or unreadable.")
    if total.reported_tokens:
        print(f"{total.reported_tokens:,} are as a harness reported them, not as the bus saw them.")
    for heading, parts in (("Role", found.by_role), ("Task", found.by_task)):
        _table(heading, sorted(parts.items(), key=lambda part: -part[1].tokens))
    _table("Day", sorted(found.by_day.items(), reverse=True))
    if found.caps:
        print()
        rows = (
            (
                f"{cap.business}/{cap.role}" + (f" in {cap.project}" if cap.project else ""),
                f"{cap.used:,}",
                f"{cap.limit:,}",
                f"{cap.used / cap.limit:.0%}",
            )
            for cap in found.caps
        )
        tables.table(("Cap", "Used today", "Of", ""), rows)
        if any(cap.project for cap in found.caps):
            print("What a role has used in any project counts against its cap in each.")


def _table(heading: str, parts: list[tuple[str, Spent]]) -> None:
    if not parts:
        return
    most = max(spent.tokens for _, spent in parts) or 1
    rows = [
        (
            name,
            *map(rendering.tokens, (s.tokens, s.input_tokens, s.cached_tokens, s.output_tokens)),
            rendering.money(s.cost_usd),
            "█" * math.ceil(_BAR * s.tokens / most),
        )
        for name, s in parts[:_ROWS]
    ]
    print()
    tables.table((heading, "Tokens", "In", "Cached", "Out", "Money", ""), rows)
    if parts[_ROWS:]:
        print(f"And {len(parts) - _ROWS} more, which --json lists.")
