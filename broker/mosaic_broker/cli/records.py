"""The verbs that read the record: timeline, threads and reports, search, measures and export."""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import click
from msgspec.structs import replace

from mosaic_broker.cli import params
from mosaic_broker.cli.declaring import as_json, connection, tell, verb
from mosaic_broker.host.bus import LocalBus
from mosaic_broker.integrations import otlp
from mosaic_broker.views import blocks, phrases, sentences, timelines
from mosaic_broker.views.tables import print_table
from mosaic_client import rendering
from mosaic_client.blocking import all_messages, pages
from mosaic_client.console import as_line, print_json
from mosaic_schema import limits
from mosaic_schema.finding import Story
from mosaic_schema.inert import inert_json, one_line, short
from mosaic_schema.measures import Measures, Spread
from mosaic_schema.operator import Operator
from mosaic_schema.reports import Filed
from mosaic_schema.timeline import Event, ReadLog

_RECENT = 50
_CHART_DAYS = 14
_BAR_CELLS = 30
#: The shade of each part of a day's bar.
_MARKS = {"Answers": "█", "Instructions": "▒", "Admin": "░"}


@verb("log", "log --kind decision --role coder --since 8h", "log --follow", "log --json")
@click.option("--kind", "kinds", multiple=True, help="A kind or its first part. Repeatable.")
@click.option("--role", help="Done by this role, or mailed to it.")
@click.option("--run", metavar="ID", help="Done by this run.")
@click.option("--subject", metavar="ID", help="About this message, decision, run or task.")
@click.option("--since", type=params.moment, help="Such as 8h, or 2026-12-24T18:00.")
@click.option("--until", type=params.moment)
@click.option("-n", "--last", type=click.IntRange(1, limits.LIST_ITEMS), help="Only the newest.")
@click.option("--all", "everything", is_flag=True, help=f"Not just the newest {_RECENT}.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing. With --json, an event a line.")
@click.option("--raw", is_flag=True, help="Every event, with its kind and fields.")
@params.only_business
def log(kinds: tuple[str, ...], everything: bool, follow: bool, raw: bool, **filters: Any) -> None:
    """Show what happened, in both stores, as one timeline.

    Routine events are folded into the line before them, as (+3). With --kind, none is.
    """
    bus = connection()
    request = ReadLog(kinds=list(kinds), **filters)
    as_document = as_json() and not follow
    if not (request.last or everything or request.since or as_document):
        request.last = _RECENT
    events = _following(bus, request) if follow else bus.events(request)
    if as_document:
        print_json({"events": list(events)})
    elif as_json():
        for event in events:
            print_json(event)
    elif raw:
        for event in events:
            print(sentences.raw_line(event), flush=follow)
    else:
        several = not request.business and len(bus.status().projects) > 1
        lines: Iterable[sentences.Line]
        if follow or kinds:
            shown = (event for event in events if kinds or not sentences.is_routine(event))
            lines = (sentences.Line(event, sentences.sentence(event)) for event in shown)
        elif request.last:  # It counts lines, and a line may stand for many events.
            lines = timelines.latest(bus, request.last, request).lines
        else:
            lines = sentences.folded(events)
        for each in lines:
            business = f"{one_line(each.event.business or '-')}  " if several else ""
            print(f"{phrases.clock(each.event.at)}  {business}{each.text}", flush=follow)


def _following(bus: LocalBus, request: ReadLog) -> Iterator[Event]:
    while True:
        for page in bus.stream(Operator.follow, request):
            yield from page.events
            request = replace(request, after=page.after, after_report=page.after_report, last=None)
            bus.patience = float("inf")  # It has answered once, so wait out any restart.


@verb("thread 3f2a")
@click.argument("id")
def thread(id: str) -> None:
    """Show the whole thread that a message belongs to."""
    messages = all_messages(partial(connection().thread, id))
    tell({"messages": messages}, partial(blocks.mail, messages))


@verb("reports", "reports --json")
@click.option("--after", type=click.IntRange(0), default=0, metavar="SEQUENCE")
def reports(after: int) -> None:
    """Replay the stored reports, in sequence."""
    bus = connection()
    found = pages(
        lambda onward: bus.reports(onward or after),
        lambda page: page.reports[-1].sequence if page.more else None,
    )
    filed = [report for page in found for report in page.reports]
    headings = ("Seq", "Id", "At", "From", "Kind", "Weight", "Subject")
    tell({"reports": filed}, lambda: print_table(headings, map(_report_row, filed)))


def _report_row(filed: Filed) -> tuple[object, ...]:
    message, receipt = filed.event["message"], filed.receipt
    return (
        filed.sequence,
        short(receipt.event_id),
        phrases.clock(receipt.timestamp),
        filed.event.get("authority", {}).get("id"),
        receipt.kind,
        message.get("severity") or message.get("impact"),
        one_line(str(message.get("subject")), 200),
    )


@verb("show 9c41", "show 7")
@click.argument("id")
@params.business
def show(id: str, business: str | None) -> None:
    """Tell the story of anything that has an id or a name.

    That is a message, decision, run, requirement, task or report.
    """
    with blocks.progress("Reading"):
        story = connection().show(id, business=business)
    tell(story, partial(_draw_story, story))


def _draw_story(story: Story) -> None:
    if story.decision:
        print(rendering.decision(story.decision), end="\n\n")
    if story.task:
        print(rendering.task(story.task), end="\n\n")
    if story.requirement:
        print(rendering.requirement(story.requirement), end="\n\n")
    if story.report:
        print(inert_json(json.dumps(story.report.event, indent=2, ensure_ascii=False)))
    if story.run:
        facts = (f"{key}: {one_line(str(value))}" for key, value in story.run.items() if value)
        print("\n".join(facts), end="\n\n")
    blocks.mail(story.mail)
    if story.message and story.message not in story.mail:
        blocks.mail([story.message])
    for event in story.events:
        print(sentences.raw_line(event))


@verb("search rounding", "search '\"tax table\"' invoic*")
@click.argument("words", nargs=-1, required=True)
@click.option("-n", "--limit", type=click.IntRange(1, limits.LIST_ITEMS), help="[default: 20]")
@click.option("--skip", type=click.IntRange(0, 2**62), default=0, help="Leave out the newest hits.")
def search(words: tuple[str, ...], limit: int | None, skip: int) -> None:
    """Search mail, requirements, tasks, decisions and reports."""
    with blocks.progress("Searching"):
        found = connection().search(" ".join(words), limit, skip)
    rows = []
    for hit in found.hits:
        id = hit.id if hit.kind in ("task", "requirement") else short(hit.id)
        rows.append((hit.kind, id, phrases.clock(hit.at), hit.role, " ".join(hit.excerpt.split())))

    def draw() -> None:
        empty = "Nothing more has those words." if skip else "Nothing has those words."
        print_table(("Kind", "Id", "At", "From", "Text"), rows, empty=empty)
        if found.more:
            print(f"There are more. `--skip {skip + len(rows)}` shows the next.")

    tell(found, draw)


@verb("measures", "measures --since 7d --json")
@click.option("--since", type=params.moment, help="Such as 7d, or 2026-12-01.")
@params.only_business
def measures(since: str | None, business: str | None) -> None:
    """Show your input by day, and how quickly things move."""
    with blocks.progress("Counting"):
        found = connection().measure(since, business=business)
    tell(found, partial(_draw_measures, found))


def _draw_measures(found: Measures) -> None:
    recent = sorted(found.by_day.items())[-_CHART_DAYS:]
    days = {day: (each.answer, each.instruction, each.admin) for day, each in recent}
    scale = min(_BAR_CELLS / max(map(sum, days.values()), default=1), 1)
    rows: list[tuple[object, ...]] = []
    for day, counts in days.items():
        parts = zip(_MARKS.values(), counts, strict=True)
        rows.append((day, *counts, "".join(mark * math.ceil(n * scale) for mark, n in parts)))
    total = found.human_input
    rows.append(("All", total.answer, total.instruction, total.admin, ""))
    legend = [f"{mark} {name}" for name, mark in _MARKS.items()]
    print_table(("Day", *legend, ""), rows, "Your input")

    settled = found.decisions
    share = "-" if settled.share_alone is None else f"{settled.share_alone:.0%}"
    facts = {
        "Settled by agents alone": f"{share} ({settled.within_role} within a role, "
        f"{settled.by_arbiter} by an arbiter, {settled.by_human} by you)",
        "Your time to answer": _times(found.human_answer_seconds),
        "An arbiter's": _times(found.arbiter_answer_seconds),
        "Delivery delay": _times(found.delivery_seconds),
        "Refusals": ", ".join(f"{n} by {layer}" for layer, n in found.refusals_by_layer.items()),
        "Review rounds a task": _rounds(found.review_rounds_per_task),
    }
    print("\n" + "\n".join(f"{label:<25}{text}" for label, text in facts.items()))


def _rounds(spread: Spread) -> str:
    if not spread.count:
        return "-"
    return f"median {spread.median:g}, most {spread.max:g}, of {spread.count}"


def _times(spread: Spread) -> str:
    if spread.median is None or spread.p90 is None:
        return "-"
    median, p90 = phrases.span(spread.median), phrases.span(spread.p90)
    return f"median {median}, nine in ten within {p90}, of {spread.count}"


@verb(
    "export > record.jsonl",
    "export --format otlp --since 1d > traces.json",
    "export --format otlp-lines",
)
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "otlp", "otlp-lines"]), default="jsonl"
)
@click.option("--since", type=params.moment, help="Such as 7d, or 2026-12-01.")
@click.option("--until", type=params.moment)
@params.only_business
def export(form: str, **filters: Any) -> None:
    """Print both stores as JSON Lines, or as OTLP/JSON traces.

    `otlp` is one request, and `otlp-lines` one on each line, each small enough for a collector.
    """
    with blocks.progress("Exporting", wanted=not sys.stdout.isatty()) as advance:
        events = connection().events(ReadLog(whole=form == "jsonl", **filters), advance)
        if form == "otlp":
            _print_list("resourceSpans", otlp.batches(events))
        elif as_json() and form == "jsonl":
            _print_list("events", events)
        elif form == "otlp-lines":
            for batch in otlp.batches(events):
                print_json({"resourceSpans": [batch]})
        else:
            for event in events:
                print_json(event)


def _print_list(name: str, items: Iterable[object]) -> None:
    """One document, of which only one item is in memory at a time.

    Nothing is written before the first item, so that an early refusal is the only output.
    """
    opening = f'{{"{name}":['.encode()
    for item in items:
        sys.stdout.buffer.write(opening + as_line(item)[:-1])
        opening = b","
    sys.stdout.buffer.write(opening.removeprefix(b",") + b"]}\n")
