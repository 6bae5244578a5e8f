"""Vikunja's quirks and failures, and `busctl tracker setup`."""

import itertools
import json
import socket
import threading
from contextlib import aclosing

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from mosaic_broker.config import loading
from mosaic_broker.tasks.cards import Card, Patch
from mosaic_broker.tasks.vikunja import api, prose, session
from mosaic_broker.tasks.vikunja.tracker import VikunjaTracker
from mosaic_schema.errors import NotFound, TrackerRefused, TrackerUnavailable
from tests.support.vikunja import Vikunja
from tests.support.vikunja.project import BOT_SCOPES

USERS = {"pm": "bot-pm", "coder": "bot-coder", "cto": "bot-cto", "human": "owner"}
DRAFT = Card("", "Add a basket", "It holds things.", "REQ-1")


@pytest.fixture
def server():
    with Vikunja() as server:
        yield server


@pytest.fixture
def tokens(server):
    server.add_buckets()
    return {role: server.add_user(USERS[role]) for role in ("pm", "coder", "human")}


class Pauses(list):
    async def __call__(self, seconds):
        self.append(seconds)


@pytest.fixture
def pauses():
    return Pauses()


@pytest.fixture
async def tracker(server, tokens, pauses):
    tracker = VikunjaTracker(server.url, server.project_id, USERS, tokens.get, pause=pauses)
    async with aclosing(tracker):
        yield tracker


@pytest.fixture
async def card(tracker):
    """Task 1."""
    return await tracker.create("pm", DRAFT, "first")


def hang_up_at(verb, number=1):
    seen = itertools.count(1)

    def hook(method, path):
        if method == verb and next(seen) == number:
            raise ConnectionError

    return hook


@given(st.text() | st.text(" \n<>&;[]/mosaicnbp"), st.none() | st.text(min_size=1))
def test_any_text_and_requirement_survive_html(text, requirement):
    written = prose.Prose(text, requirement, "ab12")
    assert prose.from_html(prose.to_html(written)) == written


def test_agent_text_makes_no_markup():
    assert prose.to_html(prose.Prose("<img>  a")).startswith("<p>&lt;img&gt; &nbsp;a</p>")


def test_a_persons_html_reads_as_plain_text():
    markup = (
        "<h1>Plan</h1>\n<p>One<br><b>two</b> &amp; <a href='https://example.invalid'>this</a></p>"
        "<ul><li><p>a</p></li><li data-checked='true'>b</li></ul><script>x()</script>"
        "<pre><code>if x:\n  y</code></pre>"
    )
    text = "Plan\nOne\ntwo & this (https://example.invalid)\n- a\n- [x] b\nif x:\n  y"
    assert prose.from_html(markup) == (text, None, None)


async def test_the_footer_and_a_persons_formatting_survive_each_other(server, tracker, card):
    footer = server.tasks[1]["description"].partition("</p>")[2].replace("code>", "em>")
    server.person_edits(1, description=f"<h2>New</h2>{footer}<p>After</p>")
    assert await tracker.create("pm", DRAFT, "first") == replace(card, description="New\nAfter")
    changed = await tracker.update("pm", card.ref, Patch(requirement_ref="REQ-2"), None)
    assert changed.requirement_ref == "REQ-2"
    assert server.tasks[1]["description"].startswith("<h2>New</h2>")


async def test_a_persons_actions_are_changes(server, tracker, card):
    for action, value, fields in (
        (server.person_moves, "blocked", {"state": "blocked"}),
        (server.person_assigns, "owner", {"assignee": "human"}),
        (server.person_moves, "done", {"state": "done"}),
        (server.person_moves, server.buckets[server.add_bucket("Ice")]["title"], {"state": "todo"}),
    ):
        action(1, value)
        cursor, card = {card.ref: card.updated}, replace(card, **fields)
        assert await tracker.changes_since("pm", cursor) == ([card], [])
    server.person_deletes(1)
    assert await tracker.changes_since("pm", cursor) == ([], [card.ref])


async def test_done_sets_the_flag_in_a_view_without_a_done_bucket(server, tracker, card):
    server.done_bucket = 0
    for state in ("done", "blocked"):
        assert (await tracker.transition("pm", card.ref, state, None)).state == state
        assert server.tasks[1]["done"] == (state == "done")


async def test_a_task_can_be_assigned_to_the_projects_owner(tracker, card):
    assert (await tracker.assign("pm", card.ref, "human", None)).assignee == "human"


async def test_a_task_of_another_project_is_out_of_reach(server, tracker, card):
    server.person_edits(1, project_id=8)
    with pytest.raises(NotFound):
        await tracker.update("pm", card.ref, Patch(title="Mine"), None)
    assert server.tasks[1]["title"] == card.title


async def test_a_deletion_between_pages_hides_no_live_task(server, tracker):
    server.page_cap = 2
    for number in range(7):
        server.person_creates(f"Task {number}")
    cursor = {card.ref: card.updated for card in await tracker.list("pm")}
    assert len(cursor) == 7

    def delete(method, path):
        if path.endswith("/tasks") and 1 in server.tasks:
            server.person_deletes(1)

    server.after = delete
    assert await tracker.changes_since("pm", cursor) == ([], [])


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("post", range(1, 6))
async def test_a_create_that_is_cut_at_any_post_is_finished_once(server, tracker, when, post):
    draft = replace(DRAFT, labels=["a", "b"], state="blocked", assignee="coder")
    setattr(server, when, hang_up_at("POST", post))
    with pytest.raises(TrackerUnavailable):
        await tracker.create("pm", draft, "key")
    assert replace(await tracker.create("pm", draft, "key"), ref="", url=None) == draft
    assert (len(server.tasks), len(server.labels)) == (1, 2)


async def test_a_comment_whose_reply_is_lost_is_made_once(server, tracker, card):
    server.page_cap = 1
    await tracker.comment("pm", card.ref, "One", "1")
    server.after = hang_up_at("POST")
    with pytest.raises(TrackerUnavailable):
        await tracker.comment("pm", card.ref, "Two", "2")
    await tracker.comment("pm", card.ref, "Two", "2")
    assert [it.text for it in await tracker.comments("pm", card.ref)] == ["One", "Two"]


async def test_a_patch_whose_reply_is_lost_is_repeated(server, tracker, card, pauses):
    server.after = hang_up_at("PATCH")
    assert (await tracker.update("pm", card.ref, Patch(title="New"), None)).title == "New"
    assert len(pauses) == 1


async def test_a_failing_server_gets_a_bounded_back_off(server, tracker, pauses):
    server.before = lambda *_: 503
    with pytest.raises(TrackerUnavailable, match="503"):
        await tracker.list("pm")
    assert pauses == [0.25, 0.5, 1, 2, 4]


async def test_a_rate_limit_is_waited_out_unless_that_takes_too_long(server, tracker, pauses):
    statuses = iter([429, None, 429])
    server.before = lambda method, _: method == "POST" and next(statuses)
    server.limit_resets_in = 9
    await tracker.create("pm", DRAFT, "1")
    server.limit_resets_in = 60
    with pytest.raises(TrackerUnavailable, match="rate"):
        await tracker.create("pm", DRAFT, "2")
    assert pauses == [pytest.approx(8, abs=2)]
    assert len(server.tasks) == 1


async def test_a_refused_connection_is_given_up_quickly(pauses):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        async with aclosing(VikunjaTracker(url, 1, USERS, lambda _: "tk_1", pause=pauses)) as it:
            with pytest.raises(TrackerUnavailable, match="cannot be reached"):
                await it.check("pm")
    assert 0 < sum(pauses) < 2


async def test_a_silent_server_is_given_up_at_the_deadline(mock_clock, server, tracker):
    loop, over = trio.lowlevel.current_trio_token(), threading.Event()

    def stall(*_):
        loop.run_sync_soon(mock_clock.jump, 21)
        over.wait()

    server.before = stall
    try:
        with pytest.raises(TrackerUnavailable, match="within 20 s"):
            await tracker.list("pm")
    finally:
        over.set()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda s: setattr(s, "version", "v2.4.1"), "v2.4.1, which is too old.*2.5.0"),
        (lambda s: setattr(s, "version", "v0.24.6"), "too old"),
        (lambda s: s.buckets.pop(s.bucket_of("blocked")), "Blocked.*busctl tracker setup"),
        (lambda s: s.shares.pop("bot-pm"), "not shared.* pm"),
        (lambda s: s.shares.update({"bot-pm": 0}), "not shared for writing"),
        (lambda s: s.shares.pop("bot-coder"), "not shared with bot-coder"),
        (lambda s: setattr(s, "project_id", 8), "tracker.projectId"),
        (lambda s: setattr(s, "before", lambda *_: 302), "redirects"),
    ],
)
async def test_a_server_that_is_not_ready_is_explained(server, tracker, spoil, words):
    spoil(server)
    with pytest.raises(TrackerRefused, match=words):
        await tracker.create("pm", replace(DRAFT, assignee="coder"), "key")
    assert not server.tasks


async def test_a_full_bucket_and_a_repeating_task_are_explained(server, tracker, card):
    server.buckets[server.bucket_of("blocked")]["limit"] = 1
    server.person_moves(server.person_creates("Other"), "blocked")
    server.person_edits(1, repeat_after=3600)
    for state, words in (("blocked", "is full"), ("done", "repeats")):
        with pytest.raises(TrackerRefused, match=words):
            await tracker.transition("pm", card.ref, state, None)


async def test_each_call_reads_the_token_and_no_refusal_shows_it(server, tokens, tracker, card):
    for token, words in (
        (server.add_user("bot-pm", without=["tasks.update"]), "lacks the scope tasks.update"),
        ("tk_first\nsecond", "not a token"),
    ):
        tokens["pm"] = token
        with pytest.raises(TrackerRefused, match=words) as refused:
            await tracker.update("pm", card.ref, Patch(title="New"), None)
        assert "tk_" not in refused.value.message


async def test_a_huge_reply_is_refused(server, tracker, card, monkeypatch):
    monkeypatch.setattr(session, "MAX_REPLY_BYTES", 5000)
    server.person_edits(1, description="x" * 5000)
    with pytest.raises(TrackerRefused, match="over 5,000 bytes"):
        await tracker.list("pm")


async def test_loopback_goes_through_no_proxy(server, tokens, monkeypatch):
    with Vikunja() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        async with aclosing(VikunjaTracker(server.url, 7, USERS, tokens.get)) as tracker:
            await tracker.check("pm")
        assert not proxy.requests


def configure(world, server, folder, tokens):
    with world.editing() as business:
        business["vars"] |= {
            "tracker.kind": "vikunja",
            "tracker.baseUrl": server.url,
            "tracker.projectId": server.project_id,
        }
        for role, token in tokens.items():
            (folder / role).write_text(token + "\n")
            (folder / role).chmod(0o600)
            holder = business if role == "human" else business["roles"][role]
            holder.setdefault("credentials", {})["vikunja"] = {"file": str(folder / role)}


def test_setup_adds_the_missing_buckets_once_and_lists_the_tokens(stopped, server, tmp_path):
    tokens = {
        "human": server.add_user("owner"),
        "pm": server.add_user("bot-pm"),
        "coder": server.add_user("bot-coder", without=["tasks_labels.delete"]),
        "cto": server.add_user("bot-cto", permission=0),
    }
    configure(stopped, server, tmp_path, tokens)
    first = stopped.busctl("tracker", "setup")
    assert "Created the buckets In Review, Blocked." in first.stdout, first.stderr
    assert "works  bot-pm" in first.stdout
    assert "to do  bot-reviewer  roles.reviewer.credentials.vikunja" in first.stdout
    assert "tk_" not in first.stdout

    [again] = json.loads(stopped.busctl("tracker", "setup", "--json").stdout)["projects"]
    assert (again["createdBuckets"], len(server.buckets)) == ([], 5)
    assert not server.tasks
    problems = {bot["role"]: bot["problem"] for bot in again["bots"]}
    assert "tasks_labels.delete" in problems["coder"]
    assert "read-only" in problems["cto"]
    scopes = {f"{group}.{name}" for group, names in again["scopes"].items() for name in names}
    assert scopes == BOT_SCOPES | {"projects.views_buckets_tasks"}


def test_setup_takes_each_project_also_from_the_folder_of_one(stopped, server, tmp_path):
    configure(stopped, server, tmp_path, {"human": server.add_user("owner")})
    (till := stopped.root / "till").mkdir()
    with stopped.editing() as business:
        business["projects"]["till"] = {"root": str(till)}
    found = json.loads(stopped.busctl("tracker", "setup", "--json").stdout)
    assert [each["project"] for each in found["projects"]] == ["shop", "till"]


def test_setup_says_how_to_give_it_the_operators_token(stopped, server, tmp_path):
    configure(stopped, server, tmp_path, {})
    result = stopped.busctl("tracker", "setup")
    assert result.returncode == 1
    assert "credentials.vikunja" in result.stderr
    assert "views_buckets_post" in result.stderr


def test_the_local_tracker_needs_no_setup(stopped):
    assert "nothing to set up" in stopped.busctl("tracker", "setup").stdout


async def test_a_refused_field_is_named(tracker):
    with pytest.raises(TrackerRefused, match=r"body\.title"):
        await tracker.create("pm", Card("", "x", labels=["y" * 251]), "key")


def test_the_shipped_roles_name_the_scopes_that_the_routes_need(stopped):
    needed = {f"{route.group}.{route.action}" for route in api.FOR_ROLES}
    for seat in loading.load(stopped.places).business(None).seats.values():
        (scopes,) = (need.scopes for need in seat.definition.needs if need.service == "vikunja")
        assert set(scopes) == needed
