import json
import uuid
from contextlib import closing
from datetime import UTC, datetime

import apsw
import msgspec
import pytest

from mosaic_broker.host.places import reports_file
from mosaic_broker.storage import database
from mosaic_broker.storage.stores import open_stores
from mosaic_schema import __version__, errors
from mosaic_schema.agent import Agent

PROPOSAL = {
    "subject": "Refunds over 50 €",
    "rationale": "Nobody is named to sign them off.",
    "requestedChange": "Let the project manager sign them.",
    "reportedSeverity": "advisory",
    "evidence": [],
}
AUDIT = {
    "subject": "Card numbers in the log",
    "reportedSeverity": "critical",
    "invariant": "PAY-2",
    "observation": "Checkout prints the whole request.",
    "evidence": [{"class": "file", "ref": "checkout.py:40", "observation": "A bare print."}],
    "suggestedAction": "Mask the number.",
}
UNCERTAINTY = {
    "subject": "Rounding of tax",
    "decision": "Round each line.",
    "reason": "The requirement names no rule.",
    "alternatives": [],
    "consequence": "Totals may be a cent out.",
    "impact": "critical",
    "evidence": [{"class": "test", "ref": "test_totals"}],
    "recommendedFollowUp": "research",
}
PROPOSE, FIND, SIGNAL = (
    Agent.propose_policy_change,
    Agent.report_audit_finding,
    Agent.report_uncertainty,
)
FOREIGN_SCHEMA = """
    create table regulatory_events(sequence integer primary key autoincrement,
        event_id text unique not null, timestamp text, kind text, channel text, source text,
        destination text, subject text, event_json text);
    create index by_kind on regulatory_events(kind);
    create trigger regulatory_events_no_update before update on regulatory_events
        begin select raise(abort, 'no'); end;
    create trigger regulatory_events_no_delete before delete on regulatory_events
        begin select raise(abort, 'no'); end;
    pragma user_version = 1;
"""
ROUTING = ("id", "timestamp", "kind", "channel", "source", "destination", "subject")


def canonical(event):
    return json.dumps(event, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def write_foreign_store(path, then="", days=(9, 2)):
    """A store in another implementation's words. Returns its events."""
    events = []
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(apsw.Connection(str(path))) as db:
        db.execute(FOREIGN_SCHEMA)
        for day in days:
            stamp = (str(uuid.uuid4()), f"2020-01-0{day}T00:00:00.000Z", "uncertainty-signal")
            row = (*stamp, "signal", "S1", "S3", UNCERTAINTY["subject"])
            event = {
                "schemaVersion": 1,
                "message": UNCERTAINTY | dict(zip(ROUTING, row, strict=True)),
                "authority": {"id": "night-shift", "capabilities": {}},
                "provenance": {"host": "elsewhere@2", "sessionId": "s-1"},
                "tool": {"name": "vsm_report_uncertainty", "callId": "c-1"},
            }
            insert = f"insert into regulatory_events values (null{', ?' * 8})"
            db.execute(insert, (*row, canonical(event)))
            events.append(event)
        db.execute(then)
    return events


def stored(world):
    return [filed.event for filed in world.desk.reports().reports]


def reopen(world, **options):
    with open_stores(world.places.data, world.places.data, **options) as stores:
        return [filed.event for filed in stores.reports.replay()]


def test_each_report_is_stored_in_the_shared_shape_and_replays_after_a_kill(world, coder, reviewer):
    head = {"sourceRevision": world.commit_project()}
    grants = {
        role: v["reporting"]
        for role, v in json.loads(world.business_file.read_text())["roles"].items()
    }
    expected = []
    for run, verb, tool, payload, route in (
        (
            coder,
            "proposal",
            "vsm_propose_policy_change",
            PROPOSAL,
            "policy-proposal proposal S1 S5",
        ),
        (reviewer, "audit", "vsm_report_audit_finding", AUDIT, "audit-finding audit S3* S3"),
        (
            coder,
            "uncertainty",
            "vsm_report_uncertainty",
            UNCERTAINTY,
            "uncertainty-signal signal S1 S3",
        ),
    ):
        receipt = json.loads(run.mosaic("report", verb, input=json.dumps(payload)).stdout)
        kind, channel, source, destination = route.split()
        id, at, sequence = receipt["eventId"], receipt["timestamp"], len(expected) + 1
        assert receipt == {
            "status": "persisted",
            "eventId": str(uuid.UUID(id, version=4)),
            "sequence": sequence,
            "timestamp": at,
            "kind": kind,
            "channel": channel,
        }
        assert datetime.fromisoformat(at).tzinfo == UTC

        *_, row = world.sql("SELECT * FROM regulatory_events", file=world.reports_file)
        routing = (id, at, kind, channel, source, destination, payload["subject"])
        message = {key.replace("reportedS", "s"): value for key, value in payload.items()}
        message["evidence"] = [item | head for item in payload["evidence"]]
        event = {
            "schemaVersion": 1,
            "message": message | dict(zip(ROUTING, routing, strict=True)),
            "authority": {"id": f"acme/{run.role}", "capabilities": grants[run.role]},
            "provenance": {"host": f"mosaic-bus@{__version__}", "sessionId": run.id} | head,
            "tool": {"name": tool, "callId": json.loads(row[-1])["tool"]["callId"]},
        }
        assert row == (sequence, *routing, canonical(event))
        expected.append({"sequence": sequence, "event": event, "receipt": receipt})

    world.restart()
    assert world.busctl("reports", "--json").json["reports"] == expected
    page = world.desk.reports(after=1, limit=1)
    assert (msgspec.to_builtins(page.reports), page.more) == (expected[1:2], True)
    assert coder.call(PROPOSE, PROPOSAL).sequence == 4


def test_a_report_needs_its_grant_as_it_stands_at_the_call(world, coder):
    with pytest.raises(errors.ReportingDenied, match="reportIndependentAudit"):
        coder.call(FIND, AUDIT)
    for source in ("S3", "S4"):
        with world.editing() as business:
            business["roles"]["coder"]["reporting"] = {"proposePolicyAs": source}
        coder.call(PROPOSE, PROPOSAL)
    with pytest.raises(errors.ReportingDenied):
        coder.call(SIGNAL, UNCERTAINTY)

    with world.editing() as business:
        del business["roles"]["coder"]["reporting"]
    for method, payload in ((PROPOSE, PROPOSAL), (FIND, AUDIT), (SIGNAL, UNCERTAINTY)):
        with pytest.raises(errors.ReportingDenied):
            coder.call(method, payload)
    assert [(e["message"]["source"], e["authority"]["capabilities"]) for e in stored(world)] == [
        ("S3", {"proposePolicyAs": "S3"}),
        ("S4", {"proposePolicyAs": "S4"}),
    ]


def test_payloads_are_closed_at_every_depth_and_grave_findings_need_evidence(world, reviewer):
    with world.editing() as business:
        business["roles"]["reviewer"]["reporting"] |= business["roles"]["coder"]["reporting"]
    item = {"class": "file", "ref": "cart.py"}
    extras = "source destination channel authority capabilities sourceRevision severity id unit"
    for method, payload in ((PROPOSE, PROPOSAL), (FIND, AUDIT), (SIGNAL, UNCERTAINTY)):
        changes = [
            *({name: "S5"} for name in extras.split()),
            *({"evidence": [item | {name: "S5"}]} for name in extras.split()),
            *({name: ""} for name in payload),
            *({"evidence": [item | {name: ""}]} for name in ("class", "ref", "observation")),
            {"subject": {"source": "S5"}},
            {"alternatives": [""]},
        ]
        for change in changes:
            with pytest.raises(errors.InvalidParameter):
                reviewer.call(method, payload | change)
    for severity in ("blocking", "critical"):
        with pytest.raises(errors.InvalidParameter, match="evidence"):
            reviewer.call(FIND, AUDIT | {"reportedSeverity": severity, "evidence": []})
    forged = reviewer.mosaic(
        "report", "audit", "--json", input=json.dumps(AUDIT | {"source": "S5"})
    )
    assert (forged.returncode, forged.json["error"]) == (1, "InvalidParameter")

    bare = {"subject": "Typo", "reportedSeverity": "advisory", "observation": "One", "evidence": []}
    assert reviewer.call(FIND, bare).sequence == 1
    assert set(stored(world)[0]["message"]) == {*ROUTING, "severity", "observation", "evidence"}


def test_like_reports_are_all_kept_each_at_the_revision_of_its_call(world, coder):
    coder.call(SIGNAL, UNCERTAINTY)
    world.git("init", "--initial-branch=main")
    coder.call(SIGNAL, UNCERTAINTY)
    assert "sourceRevision" not in json.dumps(stored(world))

    first = world.commit_project()
    coder.call(SIGNAL, UNCERTAINTY)
    world.git("commit", "--allow-empty", "-m", "Move on")
    coder.call(SIGNAL, UNCERTAINTY)
    coder.call(SIGNAL, UNCERTAINTY)
    second, events = world.git("rev-parse", "HEAD"), stored(world)
    assert [e["provenance"]["sourceRevision"] for e in events[2:]] == [first, second, second]
    assert len({event["message"]["id"] for event in events}) == 5

    coder.release()
    with pytest.raises(errors.NotTheHolder):
        coder.call(SIGNAL, UNCERTAINTY)


def test_a_launchs_own_unit_and_revision_are_stamped_in_place_of_head(world):
    world.commit_project()
    world.launch("coder", "--unit", "cart", "--source-revision", "v7").call(SIGNAL, UNCERTAINTY)
    ((message, provenance),) = [(e["message"], e["provenance"]) for e in stored(world)]
    assert (provenance["unit"], provenance["sourceRevision"]) == ("cart", "v7")
    assert (message["unit"], message["evidence"][0]["sourceRevision"]) == ("cart", "v7")


def test_a_foreign_store_under_the_runtime_root_is_adopted_whole(stopped):
    world, file = stopped, reports_file(stopped.root / "elsewhere")
    events = write_foreign_store(file)
    before = world.sql("SELECT * FROM regulatory_events", file=file)
    world.start_daemon("--runtime-root", "elsewhere")

    assert stored(world) == events
    assert [event.actor_role for event in world.events("report")] == ["night-shift"] * 2
    assert world.launch("coder").call(PROPOSE, PROPOSAL).sequence == 3
    assert world.sql("SELECT * FROM regulatory_events", file=file)[:2] == before
    assert world.sql("SELECT sequence FROM regulatory_chain", file=file) == [(1,), (2,), (3,)]
    assert not world.reports_file.exists()
    with pytest.raises(apsw.ConstraintError, match="append-only"):
        world.sql("REPLACE INTO regulatory_events SELECT * FROM regulatory_events", file=file)


def test_adoption_happens_once_so_a_guard_missing_later_is_refused(stopped):
    events = write_foreign_store(stopped.reports_file)
    assert reopen(stopped) == reopen(stopped) == events

    stopped.sql("DROP TRIGGER regulatory_events_no_replace", file=stopped.reports_file)
    for adopt in (False, True):
        with pytest.raises(errors.StoreRefused, match="regulatory_events_no_replace is missing"):
            reopen(stopped, adopt=adopt)

    stopped.reports_file.unlink()
    replacement = write_foreign_store(stopped.reports_file)
    with pytest.raises(errors.StoreRefused):
        reopen(stopped)
    assert reopen(stopped, adopt=True) == reopen(stopped) == replacement


def last_row(text):
    return f"insert into regulatory_events values (3, 'x', 't', 'k', 'c', 's', 'd', 's', '{text}')"


@pytest.mark.parametrize(
    ("flaw", "said"),
    [
        ("drop trigger regulatory_events_no_delete", "triggers"),
        ("pragma user_version = 2", "format 2"),
        ("alter table regulatory_events add column mood", "has no table"),
        (last_row("{"), "row 3"),
        (last_row('{"message":{"id":"y"}}'), "row 3"),
        (last_row(r'{"message":{"id":"x","subject":"cut \ud83d"}}'), "row 3"),
    ],
)
def test_a_flawed_foreign_store_is_refused_and_left_untouched(stopped, flaw, said):
    write_foreign_store(stopped.reports_file, flaw)
    before = stopped.reports_file.read_bytes()
    with pytest.raises(errors.StoreRefused, match=said):
        reopen(stopped)
    assert stopped.reports_file.read_bytes() == before


def test_a_store_that_went_missing_stops_the_daemon_until_that_is_accepted(stopped):
    reopen(stopped)
    stopped.reports_file.unlink()
    with pytest.raises(errors.DaemonUnreachable, match=r"events\.db is missing.*--adopt-reports"):
        stopped.start_daemon()
    assert not stopped.reports_file.exists()

    stopped.start_daemon("--adopt-reports")
    assert stored(stopped) == []
    stopped.stop_daemon()
    assert reopen(stopped) == []


@pytest.mark.parametrize(
    "change",
    [{"invariant": None}, {"evidence": [{"class": "file", "ref": "a", "observation": None}]}],
)
def test_null_is_not_a_way_to_leave_a_field_out(world, reviewer, change):
    finding = {"subject": "s", "reportedSeverity": "info", "observation": "o", "evidence": []}
    refused = reviewer.mosaic("report", "audit", input=json.dumps(finding | change))
    assert "is null" in refused.stderr
    assert world.desk.reports().reports == []


def test_rows_that_another_program_appends_can_be_adopted_on_the_record(world, reviewer):
    def append_foreign(id):
        event = json.dumps({"message": {"id": id, "subject": "theirs"}})
        columns = (
            "NULL, ?, '2026-01-01T00:00:00Z', 'audit-finding', 'audit', 'S3*', 'S3', 'theirs', ?"
        )
        world.sql(
            f"INSERT INTO regulatory_events VALUES ({columns})", id, event, file=world.reports_file
        )

    append_foreign("before-ours")
    reviewer.report_audit_finding("ours", "info", "o", [])
    append_foreign("at-the-end")
    refused = world.busctl("verify")
    assert (refused.returncode, "adopt-reports" in refused.stdout) == (1, True)
    assert world.busctl("adopt-reports", "--json").json == {"sequences": [1, 3]}
    reviewer.report_audit_finding("ours too", "info", "o", [])
    assert world.busctl("verify").returncode == 0
    assert (len(world.events("reports.adopted")), len(world.events("report"))) == (2, 4)

    world.stop_daemon()
    with closing(apsw.Connection(str(world.reports_file))) as db:
        db.execute("DROP TRIGGER regulatory_events_no_update")
        db.execute("UPDATE regulatory_events SET subject = 'edited' WHERE sequence = 1")
        database.make_append_only(db, "regulatory_events")
    assert world.busctl("verify", "--json").json["reports"]["firstBadRow"]["seq"] == 1
