"""The verb that hands the record to other programs."""

import sys
from collections.abc import Iterable
from typing import Any

import click

from mosaic_broker.busctl import spans
from mosaic_broker.busctl.progress import progress
from mosaic_broker.busctl.verbs.declaring import (
    as_json,
    connection,
    moment,
    only_business_option,
    verb,
)
from mosaic_client.console import as_line, print_json
from mosaic_schema.timeline import ReadLog


@verb(
    "export > record.jsonl",
    "export --format otlp --since 1d > traces.json",
    "export --format otlp-lines",
)
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "otlp", "otlp-lines"]), default="jsonl"
)
@click.option("--since", type=moment, help="Such as 7d, or 2026-12-01.")
@click.option("--until", type=moment)
@only_business_option
def export(form: str, **filters: Any) -> None:
    """Print both stores as JSON Lines, or as OTLP/JSON traces.

    `otlp` is one request, and `otlp-lines` one on each line, each small enough for a collector.
    """
    with progress("Exporting", wanted=not sys.stdout.isatty()) as advance:
        events = connection().events(ReadLog(whole=form == "jsonl", **filters), advance)
        if form == "otlp":
            _print_list("resourceSpans", spans.batches(events))
        elif as_json() and form == "jsonl":
            _print_list("events", events)
        elif form == "otlp-lines":
            for batch in spans.batches(events):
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
