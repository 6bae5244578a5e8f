"""What has to hold after any night. Git and the model's own tally are the witnesses."""

from collections import Counter

from tests.faults.night.evening import TOKENS


def unexplained(world):
    """The open tasks that wait on no decision, or on more than one."""
    tasks = {task.ref: task for task in world.desk.list_tasks().tasks}
    asked = world.desk.open_decisions().decisions

    def waits_on(task):
        if task.waiting_for:
            return waits_on(tasks[task.waiting_for[0]])
        if task.landing and task.landing.state not in ("returned", "tested"):
            return [each for each in asked if each.id == task.landing.decision]
        mover = "reviewer" if task.state == "in-review" else task.assignee
        return [each for each in asked if (each.action, each.raised_by_role) == ("spend", mover)]

    return [task for task in tasks.values() if task.state != "done" and len(waits_on(task)) != 1]


def check(night):
    world = night.world

    def git(*words):
        return world.git("-C", night.remote, *words)

    tasks = world.desk.list_tasks().tasks
    done = {task.title: task for task in tasks if task.state == "done"}
    assert sorted(task.title for task in tasks) == sorted(night.plan)
    assert {name for name in git("ls-tree", "--name-only", "main").split() if "REQ" in name} == set(
        done
    )

    reviewed = {task.rounds[-1].candidate for task in done.values()}
    tested = {task.landing.commit for task in done.values()}
    line = git("rev-list", "--first-parent", f"{night.start}..main").split()
    assert sorted(line) == sorted(tested)
    assert git("rev-list", f"{night.start}..main").split() == line
    for task in done.values():
        assert (
            git("show", "--format=%(trailers:key=Task,valueonly)", "-s", task.landing.commit)
            == task.ref
        )
    assert {(t.rounds[-1].verdict, t.rounds[-1].reviewer) for t in done.values()} <= {
        ("approve", "reviewer")
    }
    for commit in line:
        flaws = ("grep", "-e", "broken", "-e", "ugly", "-e", "unreviewed", commit, "--", "REQ-*")
        assert world.execute("git", "-C", night.remote, *flaws).returncode == 1

    approved = [
        event.body["target"].split()[1]
        for event in world.events("action.allowed")
        if event.subject == night.standing
    ]
    assert reviewed <= set(approved)
    assert len(approved) <= night.uses

    _check_caps(night)
    assert world.busctl("verify").returncode == 0
    assert "Traceback" not in world.log.read_text()
    return len(done)


def _check_caps(night):
    """An agent asks one thing at a time. So a run's end cuts one request, and one passes a cap."""
    uses = night.world.sql("SELECT role, day, run, source = 'cut' FROM usage")
    assert not night.served - Counter(role for role, *_ in uses)
    assert set(Counter(run for *_, run, cut in uses if cut).values()) <= {1}
    for requests in Counter((role, day) for role, day, _, cut in uses if not cut).values():
        assert (requests - 1) * TOKENS <= night.cap
