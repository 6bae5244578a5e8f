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
from mosaic_broker.views.blocks import progress
from mosaic_client import rendering
from mosaic_client.blocking import all_messages
from mosaic_client.console import as_line, print_json
from mosaic_schema import limits
from mosaic_schema.finding import Story
from mosaic_schema.inert import inert_json, one_line, short
from mosaic_schema.measures import Measures, Spread
from mosaic_schema.operator import Operator
from mosaic_schema.reports import Filed
from mosaic_schema.timeline import Event, ReadLog

_RECENT = 50
_DAYS, _BAR = 14, 30
_MARKS = "█▒░"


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
            print(_raw_line(event), flush=follow)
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


def _raw_line(event: Event) -> str:
    actor = one_line(event.actor_role or "-")
    return (
        f"{phrases.clock(event.at)}  {one_line(event.kind):<18} {actor:<9} "
        f"{phrases.subject(event):<8}  {phrases.summary(event)}"
    )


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
    page = bus.reports(after)
    filed = page.reports
    while page.more:
        page = bus.reports(filed[-1].sequence)
        filed += page.reports
    headings = ("Seq", "Id", "At", "From", "Kind", "Weight", "Subject")
    tell({"reports": filed}, lambda: phrases.table(headings, map(_report_row, filed)))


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
    with progress("Reading"):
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
    shown = story.mail if story.message in (None, *story.mail) else [*story.mail, story.message]
    blocks.mail([message for message in shown if message])
    for event in story.events:
        print(_raw_line(event))


@verb("search rounding", "search '\"tax table\"' invoic*")
@click.argument("words", nargs=-1, required=True)
@click.option("-n", "--limit", type=click.IntRange(1, limits.LIST_ITEMS), help="[default: 20]")
@click.option("--skip", type=click.IntRange(0, 2**62), default=0, help="Leave out the newest hits.")
def search(words: tuple[str, ...], limit: int | None, skip: int) -> None:
    """Search mail, requirements, tasks, decisions and reports."""
    with progress("Searching"):
        found = connection().search(" ".join(words), limit, skip)
    rows = []
    for hit in found.hits:
        id = hit.id if hit.kind in ("task", "requirement") else short(hit.id)
        rows.append((hit.kind, id, phrases.clock(hit.at), hit.role, " ".join(hit.excerpt.split())))

    def draw() -> None:
        empty = "Nothing more has those words." if skip else "Nothing has those words."
        phrases.table(("Kind", "Id", "At", "From", "Text"), rows, empty=empty)
        if found.more:
            print(f"There are more. `--skip {skip + len(rows)}` shows the next.")

    tell(found, draw)


@verb("measures", "measures --since 7d --json")
@click.option("--since", type=params.moment, help="Such as 7d, or 2026-12-01.")
@params.only_business
def measures(since: str | None, business: str | None) -> None:
    """Show your input by day, and how quickly things move."""
    with progress("Counting"):
        found = connection().measure(since, business=business)
    tell(found, partial(_draw_measures, found))


def _draw_measures(found: Measures) -> None:
    days = {
        day: (n.answer, n.instruction, n.admin) for day, n in sorted(found.by_day.items())[-_DAYS:]
    }
    scale = min(_BAR / max(map(sum, days.values()), default=1), 1)
    rows: list[tuple[object, ...]] = []
    for day, counts in days.items():
        bar = (mark * math.ceil(n * scale) for mark, n in zip(_MARKS, counts, strict=True))
        rows.append((day, *counts, "".join(bar)))
    total = found.human_input
    rows.append(("All", total.answer, total.instruction, total.admin, ""))
    names = ("Answers", "Instructions", "Admin")
    phrases.table(("Day", *map("{} {}".format, _MARKS, names), ""), rows, "Your input")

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
    with progress("Exporting", wanted=not sys.stdout.isatty()) as advance:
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
    """One document, of which only one item is in memory at a time."""
    opening = f'{{"{name}":['.encode()
    for item in items:
        sys.stdout.buffer.write(opening + as_line(item)[:-1])
        opening = b","
    sys.stdout.buffer.write(opening.removeprefix(b",") + b"]}\n")
