"""The verbs that find things."""

import json
from functools import partial

import click

from mosaic_broker.busctl import blocks, phrases, tables
from mosaic_broker.busctl.progress import progress
from mosaic_broker.busctl.verbs.declaring import business_option, connection, tell, verb
from mosaic_broker.busctl.verbs.records import line
from mosaic_client import rendering
from mosaic_schema import limits
from mosaic_schema.finding import Story
from mosaic_schema.inert import inert_json, one_line, short


@verb("show 9c41", "show 7")
@click.argument("id")
@business_option
def show(id: str, business: str | None) -> None:
    """Tell the story of a message, decision, run, task or report."""
    with progress("Reading"):
        story = connection().show(id, business=business)
    tell(story, partial(_draw, story))


def _draw(story: Story) -> None:
    if story.decision:
        print(rendering.decision(story.decision), end="\n\n")
    if story.task:
        print(rendering.task(story.task), end="\n\n")
    if story.report:
        print(inert_json(json.dumps(story.report.event, indent=2, ensure_ascii=False)))
    if story.run:
        facts = (f"{key}: {one_line(str(value))}" for key, value in story.run.items() if value)
        print("\n".join(facts), end="\n\n")
    shown = story.mail if story.message in (None, *story.mail) else [*story.mail, story.message]
    blocks.mail([message for message in shown if message])
    for event in story.events:
        print(line(event))


@verb("search rounding", "search '\"tax table\"' invoic*")
@click.argument("words", nargs=-1, required=True)
@click.option("-n", "--limit", type=click.IntRange(1, limits.LIST_ITEMS), help="[default: 20]")
def search(words: tuple[str, ...], limit: int | None) -> None:
    """Search mail, decisions, tasks and reports, newest first."""
    with progress("Searching"):
        found = connection().search(" ".join(words), limit)
    rows = [
        (
            hit.kind,
            hit.id if hit.kind == "task" else short(hit.id),
            phrases.clock(hit.at),
            hit.role,
            hit.excerpt,
        )
        for hit in found.hits
    ]
    headings = ("Kind", "Id", "At", "From", "Text")
    tell(found, partial(tables.table, headings, rows) if rows else "Nothing has those words.")
