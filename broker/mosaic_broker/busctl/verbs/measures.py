"""The verb that shows how much the team needs the human."""

import math
from functools import partial

import click

from mosaic_broker.busctl import phrases, tables
from mosaic_broker.busctl.progress import progress
from mosaic_broker.busctl.verbs.declaring import (
    connection,
    moment,
    only_business_option,
    tell,
    verb,
)
from mosaic_schema.measures import Measures, Spread

_DAYS, _BAR = 14, 30
_MARKS = "█▒░"


@verb("measures", "measures --since 7d --json")
@click.option("--since", type=moment, help="Such as 7d, or 2026-12-01.")
@only_business_option
def measures(since: str | None, business: str | None) -> None:
    """Show your input by day, and how quickly things move."""
    with progress("Counting"):
        found = connection().measure(since, business=business)
    tell(found, partial(_draw, found))


def _draw(found: Measures) -> None:
    days = {
        day: (n.answer, n.instruction, n.admin) for day, n in sorted(found.by_day.items())[-_DAYS:]
    }
    scale = min(_BAR / max(map(sum, days.values()), default=1), 1)
    rows: list[tuple[object, ...]] = [
        (
            day,
            *counts,
            "".join(m * math.ceil(n * scale) for m, n in zip(_MARKS, counts, strict=True)),
        )
        for day, counts in days.items()
    ]
    total = found.human_input
    rows.append(("All", total.answer, total.instruction, total.admin, ""))
    names = ("Answers", "Instructions", "Admin")
    tables.table(("Day", *map("{} {}".format, _MARKS, names), ""), rows, "Your input")

    settled = found.decisions
    share = "-" if settled.share_alone is None else f"{settled.share_alone:.0%}"
    rounds = found.review_rounds_per_task
    facts = {
        "Settled by agents alone": f"{share} ({settled.within_role} within a role, "
        f"{settled.by_arbiter} by an arbiter, {settled.by_human} by you)",
        "Your time to answer": _times(found.human_answer_seconds),
        "An arbiter's": _times(found.arbiter_answer_seconds),
        "Delivery delay": _times(found.delivery_seconds),
        "Refusals": ", ".join(f"{n} by {layer}" for layer, n in found.refusals_by_layer.items()),
        "Review rounds a task": f"median {rounds.median:g}, most {rounds.max:g}, of {rounds.count}"
        if rounds.count
        else "-",
    }
    print("\n" + "\n".join(f"{label:<25}{text}" for label, text in facts.items()))


def _times(spread: Spread) -> str:
    if spread.median is None or spread.p90 is None:
        return "-"
    median, p90 = phrases.span(spread.median), phrases.span(spread.p90)
    return f"median {median}, nine in ten within {p90}, of {spread.count}"
