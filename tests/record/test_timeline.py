import os
from datetime import datetime, timedelta, timezone

import pytest

from mosaic_broker.host.bus import LocalBus
from mosaic_broker.record import timeline
from mosaic_broker.server import events
from mosaic_broker.storage.stores import open_stores
from mosaic_schema import errors
from mosaic_schema.operator import Operator
from mosaic_schema.timeline import ReadLog

NOON = datetime.fromisoformat("2030-01-01T12:00:00Z")


def propose(run):
    return run.propose_policy_change("Names", "They clash.", "Prefix them.", "info", [])


def test_every_step_of_a_run_is_an_event_with_its_actor_and_body(world, coder):
    sent = world.desk.send("coder", "Ship it.")
    coder.inbox()
    coder.ack([sent.id])
    coder.act("git.push.working", "cart")
    for target in "AB":
        with pytest.raises(errors.DecisionRequired):
            coder.act("deploy", target)
    first, second = (decision.id for decision in world.desk.open_decisions().decisions)
    world.desk.open(first)
    world.desk.resolve(first, "approve")
    coder.withdraw(second)
    receipt = propose(coder)
    coder.exit()
    heir = world.launch("coder")
    world.desk.revoke("coder", "Stuck.")
    assert world.wait_for("session.ended", subject=heir.id).body["reason"] == "revoked"

    log = world.busctl("log", "--json").json["events"]
    assert [event["at"] for event in log] == sorted(event["at"] for event in log)
    earliest = {event["kind"]: event for event in reversed(log)}
    run, human, bus = ("coder", coder.id), ("human", None), ("bus", None)
    mail = {"class": "INFO", "toRole": "coder"}
    deploy = {"class": "gated", "action": "deploy"}
    for kind, actor, subject, body in (
        ("role.claimed", run, coder.id, {"holderRun": coder.id}),
        ("session.launched", run, coder.id, {"role": "coder", "credentials": []}),
        ("message.sent", human, sent.id, mail),
        ("message.routed", bus, sent.id, mail | {"holderRun": coder.id}),
        ("message.delivered", run, sent.id, mail | {"transport": "socket"}),
        ("message.read", run, sent.id, mail),
        ("action.allowed", run, None, {"action": "git.push.working", "target": "cart"}),
        ("action.refused", run, first, deploy | {"layer": "verb"}),
        ("decision.raised", run, first, deploy | {"routeTo": "human"}),
        ("decision.seen", human, first, deploy),
        ("decision.resolved", human, first, deploy | {"choice": "approve", "via": "cli"}),
        ("decision.withdrawn", run, second, deploy),
        ("report.policy-proposal", run, receipt.event_id, {"source": "S1", "severity": "info"}),
        ("session.ended", run, coder.id, {"exitCode": 0, "reason": "exited"}),
        ("role.released", run, coder.id, {"holderRun": coder.id}),
        ("role.revoked", human, heir.id, {"holderRun": heir.id, "reason": "Stuck."}),
    ):
        event = earliest[kind]
        assert (event["actorRole"], event["actorRun"], event["subject"]) == (*actor, subject), kind
        assert (event["business"], event["body"]) == ("acme", event["body"] | body), kind
    launched = earliest["session.launched"]["body"]
    assert {"harness", "variablesDigest", "provenance", "contractDigest"} <= set(launched)
    assert earliest["decision.resolved"]["body"]["secondsOpen"] >= 0


def test_what_the_human_does_is_input_and_what_they_only_look_at_is_not(world, coder):
    sent = coder.send("human", "May I?")
    with pytest.raises(errors.DecisionRequired) as pending:
        coder.act("deploy", "A")
    id = pending.value.details["decision"]
    for look in ("status --json", "inbox", "log", "reports"):
        assert world.busctl(*look.split()).returncode == 0
    world.desk.open(id)
    with pytest.raises(errors.UnknownName):
        world.desk.send("codr", "Hello")
    assert [event.body["verb"] for event in world.events("human.input")] == ["launch"]

    world.busctl("status")
    for _ in range(2):
        world.desk.send("all", "Freeze.", key="once")
    world.desk.resolve(id, "deny")
    world.desk.ack([sent.id])
    world.desk.reload()
    world.desk.revoke("coder", "Done.")
    inputs = [event.body for event in world.events("human.input")]
    assert [(body["verb"], body["kind"]) for body in inputs] == [
        ("launch", "admin"),
        ("status", "admin"),
        ("send", "instruction"),
        ("resolve", "answer"),
        ("ack", "admin"),
        ("reload", "admin"),
        ("revoke", "admin"),
    ]
    assert (inputs[0]["pid"], inputs[-1]["pid"]) == (coder.launcher.pid, os.getpid())


def test_a_flood_of_like_refusals_becomes_one_event_with_a_count(world, coder):
    for _ in range(30):
        with pytest.raises(errors.UnknownName):
            coder.send("codr", "Private words")
    world.stop_daemon()
    bodies = world.sql("SELECT body ->> 'count', body FROM events WHERE kind = 'action.refused'")
    assert sum(count for count, _ in bodies) == 30
    assert len(bodies) <= 4  # The flood may straddle two windows.
    assert "Private" not in str(bodies)


def test_follow_gives_the_past_and_then_each_event_of_either_store_once(world, coder):
    for body in ("1", "2"):
        coder.send("pm", body)
    with LocalBus(world.places) as desk:
        pages = desk.stream(Operator.follow, ReadLog(kinds=["message.sent", "report"], last=1))
        assert [event.body["excerpt"] for event in next(pages).events] == ["2"]
        receipt = propose(coder)
        page = next(pages)
        assert [event.subject for event in page.events] == [receipt.event_id]
        sent = coder.send("pm", "3")
        assert [event.subject for event in next(pages).events] == [sent.id]

        pages.close()
        resumed = ReadLog(page.after, page.after_report, kinds=["message.sent", "report"])
        assert [e.subject for e in next(desk.stream(Operator.follow, resumed)).events] == [sent.id]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Reads a log of 4,500 events, four a second from noon. Every third is a report."""
    root = tmp_path_factory.mktemp("data")
    with open_stores(root, root) as stores:
        ledger, reports = stores.ledger, stores.reports
        with ledger.db, reports.db:
            for n in range(4500):
                ledger.clock = lambda n=n: NOON.timestamp() + n / 4
                ledger.begin_turn()
                business, role = ("acme", "coder") if n % 2 else ("other", "pm")
                id, run = f"{n:04}", f"{role}-run"
                if n % 3:
                    kind = "action.allowed" if n % 3 == 1 else "action.refused"
                    to = {"toRole": "cto"} if n == 7 else {}
                    events.write(ledger, kind, business, role, run, id, to)
                    continue
                message = dict.fromkeys(
                    ("kind", "channel", "source", "destination", "subject"), "x"
                )
                reports.append(
                    {
                        "message": message | {"id": id, "timestamp": ledger.now},
                        "authority": {"id": f"{business}/{role}"},
                        "provenance": {"sessionId": run},
                    }
                )
        yield lambda **request: timeline.read(ledger, reports, ReadLog(**request))


def numbers(page):
    return [int(event.subject) for event in page.events]


@pytest.mark.parametrize(("filters", "step"), [({}, 1), ({"business": "other"}, 2)])
def test_pages_cover_both_stores_in_time_order_without_gap_or_repeat(read, filters, step):
    pages = [read(**filters)]
    while pages[-1].more:
        pages.append(read(after=pages[-1].after, after_report=pages[-1].after_report, **filters))
    assert [n for page in pages for n in numbers(page)] == list(range(0, 4500, step))
    assert {len(page.events) for page in pages[:-1]} == {1000}
    assert read(after=pages[-1].after, after_report=pages[-1].after_report).events == []


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"last": 4}, [4496, 4497, 4498, 4499]),
        ({"last": 2, "kinds": ["report"]}, [4494, 4497]),
        ({"last": 3, "kinds": ["action"]}, [4496, 4498, 4499]),
        ({"last": 3, "kinds": ["action.allowed", "report.x"]}, [4495, 4497, 4498]),
        ({"kinds": ["act"]}, []),
        ({"last": 3, "role": "pm"}, [4494, 4496, 4498]),
        ({"role": "cto"}, [7]),
        ({"last": 2, "run": "cod"}, [4497, 4499]),
        ({"last": 99, "subject": "001"}, list(range(10, 20))),
        ({"since": "2030-01-01T12:00:00.500Z", "until": "2030-01-01T12:00:01.000Z"}, [2, 3]),
    ],
)
def test_filters_apply_to_both_stores(read, filters, expected):
    assert numbers(read(**filters)) == expected


def test_a_time_filter_means_the_moment_however_it_is_written(read):
    later = (NOON + timedelta(seconds=2)).astimezone(timezone(timedelta(hours=2)))
    for since in ("2030-01-01T12:00:01Z", "2030-01-01 12:00:01"):
        assert numbers(read(since=since, until=later.isoformat())) == [4, 5, 6, 7]
    with pytest.raises(errors.InvalidParameter, match="such as"):
        read(since="yesterday")
