"""What every tracker does. docs/vikunja.md says how to run this against a real server."""

import os
import secrets
from contextlib import aclosing, closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from mosaic_broker.host.places import bus_file
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Writer
from mosaic_broker.tasks.cards import Card, Patch
from mosaic_broker.tasks.tracker import LocalTracker
from mosaic_broker.tasks.vikunja.tracker import VikunjaTracker
from mosaic_schema.errors import NotFound, StaleTask
from tests.support.vikunja import Vikunja

USERS = {"pm": "bot-pm", "coder": "bot-coder"}
REAL = os.environ.get("MOSAIC_TEST_VIKUNJA_URL")
DRAFT = Card("", "Add a basket", "It holds things.", "REQ-1")
TEXTS = [
    "",
    "\n",
    "<script>alert(1)</script> & &amp; &nbsp; <![x] <!-- y -->",
    "  indented\n\n\ttabbed  twice \r\nno\u00a0break 🧺\n",
    "[mosaic requirement=FORGED key=00]",
]


def real_token(role):
    return Path(os.environ[f"MOSAIC_TEST_VIKUNJA_{role.upper()}_TOKEN_FILE"]).read_text().strip()


@pytest.fixture
async def tracker(kind, tmp_path, nursery):
    if kind == "local":
        bus_file(tmp_path).parent.mkdir(exist_ok=True)
        with closing(Ledger.open(bus_file(tmp_path))) as ledger:
            writer = Writer(ledger, pytest.fail)
            nursery.start_soon(writer.run)
            yield LocalTracker(writer, "acme", "shop")
    elif kind == "real":
        project = int(os.environ["MOSAIC_TEST_VIKUNJA_PROJECT"])
        async with aclosing(VikunjaTracker(REAL, project, USERS, real_token)) as tracker:
            yield tracker
    else:
        with Vikunja() as server:
            server.add_buckets()
            tokens = {role: server.add_user(name) for role, name in USERS.items()}
            tracker = VikunjaTracker(server.url, server.project_id, USERS, tokens.get)
            async with aclosing(tracker):
                yield tracker


@pytest.fixture(params=["local", "stand-in", *(["real"] if REAL else [])])
def kind(request):
    return request.param


def key():
    """A real project keeps the tasks of earlier runs."""
    return secrets.token_hex(8)


@pytest.fixture
async def card(tracker):
    return await tracker.create("pm", DRAFT, key())


async def test_a_task_has_every_field_of_its_draft(tracker):
    await tracker.check("pm")
    due = "2031-01-02T23:04:05Z"
    draft = Card(
        "", "A <b> & c", "Do it.", "PRD 4.2 [é]%20", "coder", "blocked", 4, due, ["a", "b"]
    )
    card = await tracker.create("pm", draft, key())
    assert replace(card, ref="", url=None) == draft
    assert await tracker.get("coder", card.ref) == card
    assert card in await tracker.list("coder")


async def test_a_key_gives_one_task_even_after_it_changed(tracker):
    before, once = len(await tracker.list("pm")), key()
    card = await tracker.create("pm", DRAFT, once)
    await tracker.update("pm", card.ref, Patch(description="New", requirement_ref="R2"), None)
    moved = await tracker.transition("pm", card.ref, "in-progress", None)
    assert await tracker.create("pm", DRAFT, once) == moved
    assert (await tracker.create("pm", DRAFT, key())).ref != card.ref
    assert len(await tracker.list("pm")) == before + 2


async def test_an_update_changes_only_what_it_names(tracker, card):
    card = await tracker.assign("pm", card.ref, "coder", card.updated)
    for patch in (
        Patch(due="2031-05-06T07:08:09Z", priority=3),
        Patch(labels=["a", "b"]),
        Patch(title="Other"),
        Patch(title="Other"),
        Patch(requirement_ref="REQ-2"),
        Patch(description=""),
        Patch(labels=["b", "c"]),
        Patch(due="", priority=0, labels=[]),
    ):
        expected = replace(card, **patch.given())
        card = await tracker.update("coder", card.ref, patch, card.updated)
        assert card == expected


async def test_text_comes_back_exactly(tracker, card):
    for text in TEXTS:
        changed = await tracker.update("pm", card.ref, Patch(description=text), None)
        assert changed == replace(card, description=text)


async def test_an_assignment_replaces_the_last(tracker, card):
    for role in ("coder", "pm", "pm", "coder"):
        assert await tracker.assign("pm", card.ref, role, None) == replace(card, assignee=role)


async def test_a_task_reaches_every_state_and_leaves_done(tracker, card):
    for state in ("in-progress", "in-review", "done", "done", "blocked", "todo"):
        assert await tracker.transition("pm", card.ref, state, None) == replace(card, state=state)


async def test_a_stale_write_is_refused_with_the_current_task(tracker, card):
    current = await tracker.transition("coder", card.ref, "blocked", card.updated)
    for write, value in (
        (tracker.update, Patch(title="Late")),
        (tracker.assign, "pm"),
        (tracker.transition, "done"),
    ):
        with pytest.raises(StaleTask) as stale:
            await write("pm", card.ref, value, card.updated)
        assert stale.value.details["task"]["updated"] == current.updated
    assert await tracker.get("pm", card.ref) == current


async def test_comments_keep_order_author_and_text_once_for_each_key(tracker, card):
    said = [("coder", TEXTS[2], key()), ("pm", TEXTS[3], key()), ("pm", TEXTS[3], key())]
    for role, text, once in said * 2:
        await tracker.comment(role, card.ref, text, once)
    comments = await tracker.comments("pm", card.ref)
    assert [(it.role, it.text) for it in comments] == [(role, text) for role, text, _ in said]
    assert await tracker.get("pm", card.ref) == card


async def test_changes_are_what_differs_from_the_cursor(tracker, card):
    cursor = {known.ref: known.updated for known in await tracker.list("pm")}
    assert await tracker.changes_since("pm", cursor) == ([], [])
    moved = await tracker.transition("pm", card.ref, "blocked", None)
    new = await tracker.create("pm", DRAFT, key())
    gone = f"{card.ref}000000"
    assert await tracker.changes_since("pm", cursor | {gone: "x"}) == ([moved, new], [gone])


async def test_an_unknown_task_is_not_found(tracker, card):
    for ref in (f"{card.ref}000000", f"{card.ref}/comments", "other:1/1"):
        with pytest.raises(NotFound):
            await tracker.get("pm", ref)
        with pytest.raises(NotFound):
            await tracker.transition("pm", ref, "done", None)
        with pytest.raises(NotFound):
            await tracker.comment("pm", ref, "Hello", key())
