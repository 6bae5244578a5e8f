"""The verbs that read the record."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import click
from msgspec.structs import replace

from mosaic_broker.busctl import blocks, phrases, sentences, tables
from mosaic_broker.busctl.verbs.declaring import (
    as_json,
    connection,
    moment,
    only_business_option,
    tell,
    verb,
)
from mosaic_broker.host.bus import LocalBus
from mosaic_client.console import print_json
from mosaic_client.paging import all_messages
from mosaic_schema import limits
from mosaic_schema.inert import one_line, short
from mosaic_schema.operator import Operator
from mosaic_schema.reports import Filed
from mosaic_schema.timeline import Event, ReadLog

_RECENT = 50


@verb("log", "log --kind decision --role coder --since 8h", "log --follow", "log --json")
@click.option("--kind", "kinds", multiple=True, help="A kind or its first part. Repeatable.")
@click.option("--role", help="Done by this role, or mailed to it.")
@click.option("--run", metavar="ID", help="Done by this run.")
@click.option("--subject", metavar="ID", help="About this message, decision, run or task.")
@click.option("--since", type=moment, help="Such as 8h, or 2026-12-24T18:00.")
@click.option("--until", type=moment)
@click.option("-n", "--last", type=click.IntRange(1, limits.LIST_ITEMS), help="Only the newest.")
@click.option("--all", "everything", is_flag=True, help=f"Not just the newest {_RECENT}.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing. With --json, an event a line.")
@click.option("--raw", is_flag=True, help="Every event, with its kind and fields.")
@only_business_option
def log(kinds: tuple[str, ...], everything: bool, follow: bool, raw: bool, **filters: Any) -> None:
    """Show what happened, in both stores, as one timeline.

    Routine events are folded into the line before them, as (+3). With --kind, none is.
    """
    request, bus = ReadLog(kinds=list(kinds), **filters), connection()
    whole = everything or request.since or (as_json() and not follow)
    last = request.last = request.last or (None if whole else _RECENT)
    if as_json() and not follow:
        return print_json({"events": list(bus.events(request))})
    if as_json() or raw:
        for event in _following(bus, request) if follow else bus.events(request):
            print_json(event) if as_json() else print(line(event), flush=follow)
        return None
    several = not request.business and len(bus.status().projects) > 1
    lines: Iterable[sentences.Line]
    if follow or kinds:
        events = _following(bus, request) if follow else bus.events(request)
        lines = (
            sentences.Line(e, sentences.sentence(e))
            for e in events
            if kinds or not sentences.is_routine(e)
        )
    else:
        lines = sentences.folded(bus.events(replace(request, last=last and limits.LIST_ITEMS)))
        lines = deque(lines, last) if last else lines
    for each in lines:
        business = f"{one_line(each.event.business or '-')}  " * several
        print(f"{phrases.clock(each.event.at)}  {business}{each.text}", flush=follow)
    return None


def line(event: Event) -> str:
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
    tell({"reports": filed}, lambda: tables.table(headings, map(_report_row, filed)))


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
