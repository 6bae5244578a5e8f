"""The daemon against the Vikunja stand-in: a person's edits, conflicts, slowness and crashes."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mosaic_schema import errors
from tests.support.vikunja import Vikunja, wire_to


@pytest.fixture
def server(world):
    with Vikunja() as vikunja:
        wire_to(world, vikunja)
        yield vikunja
        assert "tk_" not in world.log.read_text() + repr(world.events())


@pytest.fixture
def in_review(server, pm, coder):
    """The number of a task that awaits its verdict."""
    ref = pm.create_task(
        "Cart <b>&amp;", "REQ-7", "One\n\n  two <script>", "coder", labels=["ui"]
    ).ref
    coder.move_task(ref, "in-progress")
    coder.request_review(ref, "aaa")
    return int(ref.rpartition("/")[2])


def external_changes(world, server):
    """What polling has found, once a poll that began after now is over."""
    marker = f"vikunja:{server.project_id}/{server.person_creates('Marker')}"
    world.wait_for("task.changed.external", subject=marker)
    world.desk.get_task(marker)
    found = world.events("task.changed.external")
    return [event.body["fields"] for event in found if event.body["fields"] != ["created"]]


def test_each_role_writes_as_itself_and_our_writes_are_not_external(
    world, server, pm, reviewer, in_review
):
    reviewer.comment_on_task(str(in_review), "<img src=x>")
    reviewer.give_verdict(str(in_review), "approve", "aaa")
    closed = pm.get_task(world.wait_for("task.closed").subject)
    assert (closed.title, closed.description) == ("Cart <b>&amp;", "One\n\n  two <script>")
    assert server.tasks[in_review]["done"]
    assert "<script>" not in server.tasks[in_review]["description"]
    assert [(c.role, c.text) for c in pm.get_task(closed.ref).comments] == [
        ("reviewer", "<img src=x>")
    ]
    writers = {user for user, method, _ in server.requests if method != "GET"}
    assert writers == {"bot-pm", "bot-coder", "bot-reviewer"}
    assert external_changes(world, server) == []
    assert len(world.events("task.changed.external")) == 1


def test_a_persons_edit_move_and_deletion_are_events(world, server, pm):
    number = int(pm.create_task("Cart", "REQ-7").ref.rpartition("/")[2])
    for count, act in enumerate(
        (
            lambda: server.person_edits(number, title="Basket"),
            lambda: server.person_moves(number, "blocked"),
            lambda: server.person_assigns(number, "bot-pm"),
            lambda: server.person_deletes(number),
        )
    ):
        act()
        world.wait_for("task.changed.external", count=count + 1)
    assert external_changes(world, server) == [["title"], ["state"], ["assignee"], ["deleted"]]
    assert [message.class_ for message in pm.inbox().messages] == ["ASSIGNMENT"]
    assert world.events("task.conflict") == []


@pytest.mark.parametrize("choice", ["tracker", "queue"])
def test_a_disagreement_is_one_conflict_and_one_decision(
    world, server, pm, reviewer, in_review, choice
):
    server.person_moves(in_review, "done")
    conflict = world.wait_for("task.conflict").body
    assert (conflict["tracker"]["state"], conflict["queue"]["state"]) == ("done", "in-review")
    server.person_edits(in_review, title="Basket")
    world.restart()
    external_changes(world, server)
    with pytest.raises(errors.WrongTaskState, match="disagree"):
        reviewer.give_verdict(str(in_review), "changes", "aaa")
    assert server.tasks[in_review]["done"]
    (decision,) = pm.open_decisions().decisions

    pm.resolve(decision.id, choice)
    task = pm.get_task(str(in_review))
    assert (task.state, task.lock) == {"tracker": ("done", None), "queue": ("in-review", "coder")}[
        choice
    ]
    assert len(world.events("task.conflict")) == 1


def test_a_slow_tracker_delays_no_mail(world, server, pm, coder):
    stuck, go_on = threading.Event(), threading.Event()
    server.before = lambda method, _: method == "POST" and (stuck.set() or go_on.wait()) and None
    with ThreadPoolExecutor() as pool:
        creating = pool.submit(pm.client().create_task, "Cart", "REQ-7")
        assert stuck.wait(60)
        pm.send("coder", "Meanwhile.")
        assert coder.inbox().messages[0].body == "Meanwhile."
        assert pm.list_tasks().tasks == []
        go_on.set()
        assert creating.result().title == "Cart"


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_crash_around_the_http_call_neither_loses_nor_doubles_a_task(world, server, pm, moment):
    def crash(method, path):
        if method == "POST" and path.endswith("/tasks"):
            setattr(server, moment, None)
            world.stop_daemon(signal.SIGKILL)
            raise ConnectionError

    setattr(server, moment, crash)
    pm.patience = 0
    with pytest.raises(errors.OutcomeUnknown):
        pm.create_task("Cart", "REQ-7", assignee="coder", key="k")
    world.start_daemon()
    created = world.wait_for("task.created")
    assert pm.create_task("Cart", "REQ-7", assignee="coder", key="k").ref == created.subject
    assert len(server.tasks) == len(world.desk.inbox("coder").messages) == 1
    assert world.events("task.changed.external") == []


def test_a_refused_write_spends_no_approval(world, server, pm):
    ref = pm.create_task("Cart", "REQ-7").ref
    with pytest.raises(errors.DecisionRequired) as pending:
        pm.update_task(ref, priority=4)
    decision = world.desk.resolve(pending.value.details["decision"], "approve").id
    server.before = lambda method, _: 403 if method == "PATCH" else None
    with pytest.raises(errors.TrackerRefused):
        pm.update_task(ref, priority=4, decision=decision)
    server.before = None
    assert pm.update_task(ref, priority=4, decision=decision).priority == 4


def test_a_change_that_always_fails_is_abandoned_and_the_rest_go_on(world, server, pm, coder):
    ref = pm.create_task("Cart", "REQ-7").ref
    server.before = lambda method, path: method == "POST" and path.endswith("/comments") and 500
    with pytest.raises(errors.TrackerPending):
        coder.comment_on_task(ref, "Poison.")
    assert pm.update_task(ref, assignee="coder").assignee == "coder"
    assert world.wait_for("effect.abandoned").body["error"] == "TrackerUnavailable"
    assert "given up" in world.desk.waiting_mail()[0].body
    assert "was not made" in coder.inbox().messages[0].body


def test_a_change_outwaits_an_outage_and_keeps_its_approval_to_itself(world, server, pm, coder):
    ref = pm.create_task("Cart", "REQ-7").ref
    world.desk.grant_standing("coder", "task.priority.change", "*", 1, 600)

    def down_from_the_first_write(method, _):
        if method != "GET":
            server.before = lambda *_: 503
            return 503
        return None

    server.before = down_from_the_first_write
    with pytest.raises(errors.TrackerPending):
        coder.update_task(ref, priority=4)
    with pytest.raises(errors.DecisionRequired):
        coder.act("task.priority.change", "another")
    server.before = None
    world.wait_for("approval.used")
    assert (coder.get_task(ref).priority, world.events("effect.abandoned")) == (4, [])


def test_a_server_without_comments_works_for_all_else(world, server, pm):
    server.comments_enabled = False
    ref = pm.create_task("Cart", "REQ-7").ref
    assert pm.get_task(ref).comments == []
    with pytest.raises(errors.TrackerRefused, match="switched off"):
        pm.comment_on_task(ref, "Hello.")
