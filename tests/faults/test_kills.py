"""The daemon is killed again and again under mixed load, and keeps every promise that it made."""

import os
import signal
from collections import Counter

from tests.faults import trials
from tests.faults.load import Load

pytestmark = trials.MARKS

KILLS = int(os.environ.get("KILLS") or (10_000 if trials.SOAK else 20))
LONGEST_LIFE = 150  # In calls.


def test_kills_under_load_lose_nothing_and_double_nothing(stopped):
    world, dice = stopped, trials.dice()
    world.set_variables({"limits.writesPerSecond": 0})
    world.start_daemon()
    struck = 0
    with Load(world) as load:
        for _ in range(KILLS):
            before = len(load.cut_off)
            load.await_calls(dice.randint(1, LONGEST_LIFE))
            load.serving.clear()
            assert world.stop_daemon(signal.SIGKILL) == -signal.SIGKILL
            world.start_daemon()
            struck += len(load.cut_off) > before
        # A launch takes longer than many of those lives, so one life waits for it.
        while not any(load.launched.iterdir()):
            load.await_calls(LONGEST_LIFE)
    assert world.holder("cto") is None
    for run in (load.coder, load.pm, *load.rivals):
        run.exit()
    world.stop_daemon(signal.SIGKILL)

    check_mail(world, load)
    check_reports(world, load)
    check_tasks(world, load)
    check_approvals(world, load)
    check_roles(world, load)
    verified = world.busctl("verify", "--json")
    assert verified.returncode == 0, verified

    done = {
        "sends": len(load.sent),
        "acks": len(load.acked),
        "reports": len(load.reports),
        "tasks": len(load.tasks),
        "spends": len(load.allowed),
        "claims": load.claims.total(),
        "launches": len(list(load.launched.iterdir())),
    }
    cut_off = Counter(load.cut_off)
    print(f"{KILLS} kills, {struck} with calls in flight. Receipts: {done}. Cut off: {cut_off}")
    assert all(done.values())
    assert struck >= KILLS * 0.75
    assert cut_off.keys() >= {"send", "ack", "report", "task", "spend", "claim"}


def check_mail(world, load):
    stored = world.sql("SELECT body, id FROM messages WHERE from_role = 'coder' AND to_role = 'pm'")
    assert sorted(stored) == sorted(load.sent.items())
    read = world.sql(
        "SELECT m.id FROM deliveries d JOIN messages m ON m.seq = d.message "
        "WHERE op = 'read' AND to_role = 'pm'"
    )
    assert sorted(id for (id,) in read) == sorted(load.acked)


def check_reports(world, load):
    stored = world.sql("SELECT subject, event_id FROM regulatory_events", file=world.reports_file)
    assert len(dict(stored)) == len(stored)
    assert not load.reports.items() - set(stored)


def check_tasks(world, load):
    stored = world.sql("SELECT DISTINCT card ->> 'title', ref FROM task_cards")
    assert sorted(stored) == sorted(load.tasks.items())
    created = world.sql("SELECT count(*) FROM events WHERE kind = 'task.created'")
    assert created == [(len(load.tasks),)]


def check_approvals(world, load):
    assert len(set(load.allowed)) == len(load.allowed)
    for table, column in (("approval_uses", "decision"), ("decisions", "id")):
        stored = [id for (id,) in world.sql(f"SELECT {column} FROM {table}")]
        assert sorted(stored) == sorted(load.approved)


def check_roles(world, load):
    holders, claims = {}, Counter()
    for role, op, run in world.sql("SELECT role, op, holder_run FROM role_claims ORDER BY seq"):
        assert holders.pop(role, None) == (None if op == "claim" else run)
        if op == "claim":
            holders[role] = run
            claims[run] += 1
    assert not holders
    for rival in load.rivals:
        assert claims[rival.id] == load.claims[rival.id] + 1  # Its launch made one too.
    units = [unit for (unit,) in world.sql("SELECT unit FROM runs WHERE role = 'cto'")]
    assert len(set(units)) == len(units)
    assert {path.name for path in load.launched.iterdir()} <= set(units)
