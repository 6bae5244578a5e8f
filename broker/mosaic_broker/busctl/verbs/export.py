"""The verb that hands the record to other programs."""

import sys
from typing import Any

import click

from mosaic_broker.busctl import spans
from mosaic_broker.busctl.progress import progress
from mosaic_broker.busctl.verbs.declaring import as_json, connection, only_business_option, verb
from mosaic_broker.busctl.verbs.records import moment
from mosaic_client.console import print_json
from mosaic_schema.timeline import ReadLog


@verb("export > record.jsonl", "export --format otlp --since 1d > traces.json")
@click.option("--format", "form", type=click.Choice(["jsonl", "otlp"]), default="jsonl")
@click.option("--since", type=moment, help="Such as 7d, or 2026-12-01.")
@click.option("--until", type=moment)
@only_business_option
def export(form: str, **filters: Any) -> None:
    """Print both stores as JSON Lines, or as OTLP/JSON traces."""
    with progress("Exporting", wanted=not sys.stdout.isatty()) as advance:
        events = connection().events(ReadLog(whole=form == "jsonl", **filters), advance)
        if form == "otlp":
            print_json(spans.project(events))
        elif as_json():
            print_json({"events": list(events)})
        else:
            for event in events:
                print_json(event)
