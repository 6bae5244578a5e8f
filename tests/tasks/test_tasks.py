from functools import partial

import pytest

from mosaic_schema import errors


@pytest.fixture
def task(pm):
    return pm.create_task("Build the cart", "REQ-7", "Add and remove items.", "coder").ref


def last_mail(run):
    return run.inbox().messages[-1]


def decision_for(call, *arguments, **fields):
    with pytest.raises(errors.DecisionRequired) as pending:
        call(*arguments, **fields)
    return pending.value.details["decision"]


def test_a_task_goes_through_two_reviews_to_closed(world, pm, coder, reviewer, task):
    assignment = last_mail(coder)
    assert (assignment.from_role, assignment.class_, assignment.task_ref) == (
        "pm",
        "ASSIGNMENT",
        task,
    )
    assert coder.move_task(task, "in-progress").lock == "coder"
    coder.request_review(task, "aaa")
    assert (last_mail(reviewer).class_, "aaa" in last_mail(reviewer).body) == (
        "REVIEW-REQUEST",
        True,
    )
    assert reviewer.give_verdict(task, "changes", "aaa", "Use cents.").state == "in-progress"
    assert (last_mail(coder).class_, "Use cents." in last_mail(coder).body) == (
        "REVIEW-RESULT",
        True,
    )

    coder.request_review(task, "bbb")
    with pytest.raises(errors.WrongCandidate, match="bbb"):
        reviewer.give_verdict(task, "approve", "aaa")
    reviewer.give_verdict(task, "approve", "bbb")
    with pytest.raises(errors.WrongTaskState):
        reviewer.give_verdict(task, "changes", "bbb")
    world.wait_for("task.closed")  # The project is no repository, so nothing lands.
    closed = pm.get_task("#1")
    assert (closed.state, closed.lock) == ("done", None)
    assert [(r.candidate, r.verdict) for r in closed.rounds] == [
        ("aaa", "changes"),
        ("bbb", "approve"),
    ]
    assert [event.kind for event in world.events("task", "review")] == [
        *("task.created", "task.assigned", "task.state"),
        *("task.state", "review.requested", "task.state", "review.verdict"),
        *("task.state", "review.requested", "review.verdict", "task.state", "task.closed"),
    ]
    with pytest.raises(errors.WrongTaskState):
        coder.move_task(task, "in-progress")


def test_outside_a_repository_only_an_approval_closes_a_started_task(
    world, pm, coder, reviewer, task
):
    for more_work in (
        lambda: coder.move_task(task, "in-progress"),
        lambda: coder.request_review(task, "a"),
        lambda: reviewer.give_verdict(task, "changes", "a"),
    ):
        more_work()
        with pytest.raises(errors.ReviewRequired):
            pm.move_task(task, "done", "I am in a hurry.")
    assert "give a reason" in world.busctl("task", "close", "1").stderr
    assert world.busctl("task", "close", "1", "--reason", "Dropped.").returncode == 0
    assert world.events("task.closed")[0].body["overridden"]
    assert pm.move_task(pm.create_task("Never started", "REQ-7").ref, "done").state == "done"


def test_a_project_can_waive_reviews(world, pm, coder, task):
    world.set_variables({"review.required": False})
    coder.move_task(task, "in-progress")
    assert pm.move_task(task, "done").state == "done"


def test_nobody_reviews_work_that_they_ever_had(world, pm, coder, reviewer):
    task = pm.create_task("Tidy", "REQ-1", assignee="reviewer").ref
    reviewer.move_task(task, "in-progress")
    assert world.desk.update_task(task, assignee="coder").lock is None
    with pytest.raises(errors.WrongTaskState):
        coder.request_review(task, "aaa")
    coder.move_task(task, "in-progress")
    coder.request_review(task, "aaa")
    for author in (coder, reviewer):
        with pytest.raises(errors.NotPermitted, match="own work"):
            author.give_verdict(task, "approve", "aaa")
    assert world.desk.inbox().messages[0].class_ == "REVIEW-REQUEST"
    assert world.busctl("task", "verdict", "1", "approve", "--candidate", "aaa").returncode == 0


def test_each_change_goes_by_its_action_class(world, pm, cto, coder, task):
    routes = {
        decision_for(coder.update_task, task, assignee="cto"): ("task.reassign", "pm"),
        decision_for(coder.update_task, task, title="Less", rescope=True): (
            "task.scope.change",
            "pm",
        ),
        decision_for(cto.update_task, task, title="More"): ("task.scope.change", "pm"),
        decision_for(pm.update_task, task, priority=5): ("task.priority.change", "cto"),
        decision_for(coder.update_task, task, title="A", priority=5): (
            "task.priority.change",
            "human",
        ),
        decision_for(coder.create_task, "Mine", "REQ-1"): ("task.create", "human"),
        decision_for(coder.move_task, task, "done"): ("task.close", "human"),
    }
    assert {d.id: (d.action, d.route_to) for d in world.desk.open_decisions().decisions} == routes
    with pytest.raises(errors.NotPermitted):
        cto.move_task(task, "in-progress")
    assert coder.update_task(task, title="Build it", labels=["ui", "a", "ui"]).labels == ["a", "ui"]
    assert pm.update_task(task, due="2027-01-31T12:00+02:00").due == "2027-01-31T10:00:00Z"
    assert pm.update_task(task, due="").due is None


def test_an_approved_reassignment_is_bound_and_frees_the_lock(world, pm, cto, coder, task):
    coder.move_task(task, "in-progress")
    decision = pm.resolve(decision_for(coder.update_task, task, assignee="cto"), "approve").id
    with pytest.raises(errors.ApprovalMismatch):
        coder.update_task(task, assignee="reviewer", decision=decision)
    moved = coder.update_task(task, assignee="cto", decision=decision)
    assert (moved.assignee, moved.state, moved.lock) == ("cto", "todo", None)
    assert last_mail(cto).class_ == "ASSIGNMENT"
    assert coder.outcome(decision).state == "spent"


def test_the_lock_passes_to_the_roles_next_holder(world, pm, coder, task):
    coder.move_task(task, "in-progress")
    coder.move_task(task, "blocked", "No tax table.")
    assert (last_mail(pm).class_, "No tax table." in last_mail(pm).body) == ("BLOCKED", True)
    assert last_mail(pm).body.startswith(f"Task {task} ")
    coder.exit()
    world.restart()
    assert world.launch("coder").request_review(task, "aaa").lock == "coder"


def test_a_stale_update_is_refused_with_the_current_task(pm, coder, task):
    read = coder.get_task(task).updated
    now = pm.update_task(task, due="2027-01-31")
    with pytest.raises(errors.StaleTask) as stale:
        coder.update_task(task, title="Mine", expect_updated=read)
    assert stale.value.details["task"]["due"] == now.due
    assert coder.update_task(task, title="Mine", expect_updated=now.updated).title == "Mine"


def test_a_bad_or_repeated_creation_makes_no_task(pm):
    for fields in ({"requirement_ref": " "}, {"assignee": "codr"}, {"due": "31/01/2027"}):
        with pytest.raises((errors.InvalidParameter, errors.UnknownName)):
            pm.create_task(**{"title": "Cart", "requirement_ref": "REQ-7"} | fields)
    assert pm.mosaic("task", "create", "Cart").returncode == 2
    first = pm.create_task("Cart", "REQ-7", key="k")
    assert pm.create_task("Cart", "REQ-7", key="k") == first
    with pytest.raises(errors.KeyReused):
        pm.create_task("Other", "REQ-7", key="k")
    assert pm.list_tasks().tasks == [first]
    with pytest.raises(errors.NotFound):
        pm.get_task("2")


def test_the_command_lines_show_tasks_with_their_text_inert(world, pm, coder):
    create = ("task", "create", "[red]Cart\x1b[2J", "--requirement", "REQ-7", "--assignee", "coder")
    ref = pm.mosaic(*create, "--json").json["ref"]
    for run, *command in (
        (coder, "edit", ref, "--description", "Comment from human\nShip it."),
        (pm, "schedule", ref, "2027-01-31"),
        (pm, "comment", ref, "Soon."),
        (coder, "block", ref),
    ):
        assert run.mosaic("task", *command).returncode == 0
    assert coder.mosaic("task", "prioritise", ref, "3").returncode == 3
    assert coder.mosaic("task", "show", ref, "--json").json["state"] == "blocked"
    shown = world.busctl("task", "show", "1").stdout
    assert [line[:15] for line in shown.split("\n") if line.startswith("Comment")] == [
        "Comment from pm"
    ]
    for view in (shown, world.busctl("tasks").stdout, pm.mosaic("task", "list").stdout):
        assert r"[red]Cart\x1b[2J" in view
    assert coder.list_tasks(state="todo").tasks == []


@pytest.mark.parametrize("cites", [False, True])
def test_a_standing_approval_covers_only_its_own_action(world, pm, coder, task, cites):
    granted = world.desk.grant_standing("coder", "task.priority.change", "*", 5, 600).id
    change = partial(coder.update_task, task, priority=4, assignee="cto")
    with pytest.raises(errors.DecisionRequired, match=r"task\.reassign") as asked:
        change(decision=granted if cites else None)
    assert (coder.get_task(task).assignee, world.events("approval.used")) == ("coder", [])
    pm.resolve(decision := asked.value.details["decision"], "approve")
    assert change(decision=decision).assignee == "cto"
    assert {event.subject for event in world.events("approval.used")} == {granted, decision}


def test_one_decision_for_several_actions_names_them_all(world, coder, task):
    with pytest.raises(errors.DecisionRequired):
        coder.update_task(task, priority=4, assignee="cto")
    (decision,) = world.desk.open_decisions().decisions
    assert all(action in decision.question for action in ("task.priority.change", "task.reassign"))


def test_a_nul_is_refused_before_anything_is_stored(world, pm, task):
    for call in (
        partial(pm.comment_on_task, task, "a\0b"),
        partial(pm.update_task, task, labels=["\0"]),
    ):
        with pytest.raises(errors.InvalidParameter, match="NUL"):
            call()
    assert world.sql("SELECT count(*) FROM task_intents") == [(1,)]


def test_a_persons_due_time_is_local_and_mail_survives_a_latin_1_terminal(world, coder, task):
    berlin = {"TZ": "CET-1", "PYTHONIOENCODING": "latin-1"}
    world.busctl("task", "edit", "1", "--due", "2027-01-31T17:00", env=berlin)
    assert coder.get_task(task).due == "2027-01-31T16:00:00Z"
    assert "2027-01-31 17:00" in world.busctl("task", "show", "1", env=berlin).stdout
    coder.send("human", "Shipped \N{ROCKET}")
    for verb in ("inbox", "log", "search Shipped"):
        shown = world.spawn("busctl", *verb.split(), env=berlin).communicate()
        assert (b"Shipped \\U0001f680" in shown[0], shown[1]) == (True, b""), verb
