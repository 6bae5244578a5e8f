"""Log, show, search, measures, export and completion, over one short day's work."""

import base64
import json
import re
import signal
from types import SimpleNamespace

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from mosaic_schema import errors
from mosaic_schema.decisions import Option
from tests.support.screens import Screen
from tests.support.world import World

NASTY = "zebra \x1b[2J\x1b]0;x\x07\x9b[bold]red[/] :smile:"


@pytest.fixture(scope="module")
def day():
    with World(forked=True) as world:
        world.start_daemon()
        pm, coder, reviewer = map(world.launch, ("pm", "coder", "reviewer"))
        mail = world.desk.send("coder", f"Invoices need rounding. {NASTY} " + "long " * 100).id
        coder.inbox()
        coder.send("human", "Understood.", in_reply_to=mail)
        pm.send("reviewer", "Private: invoices.")
        task = pm.create_task(f"Round invoices {NASTY}", "REQ-7", assignee="coder").ref
        coder.move_task(task, "in-progress")
        for candidate, verdict in (("a", "changes"), ("b", "approve")):
            coder.request_review(task, candidate)
            reviewer.give_verdict(task, verdict, candidate, NASTY)
        world.wait_for("task.closed")
        options = [Option("up", NASTY), Option("down", "Down")]
        coder.decide("Which way?", options, "up")
        pm.resolve(coder.ask(NASTY, options, "up", "delivery").id, "down")
        with pytest.raises(errors.DecisionRequired) as pending:
            coder.act("deploy", NASTY)
        decision = world.desk.resolve(pending.value.details["decision"], "approve").id
        coder.act("deploy", NASTY, decision)
        with pytest.raises(errors.DecisionRequired):
            coder.check_tool(command="npm publish")
        report = coder.propose_policy_change(NASTY, "Invoices are slow.", "Ease it.", "info", [])
        coder.exit()
        ids = {"message": mail, "decision": decision, "run": coder.id, "task": task}
        yield SimpleNamespace(world=world, pm=pm, ids=ids | {"report": report.event_id})


def test_show_tells_each_kind_of_story(day):
    stories = {
        kind: day.world.desk.show("1" if kind == "task" else id[:8]) for kind, id in day.ids.items()
    }
    assert {story.kind: story.id for story in stories.values()} == day.ids
    kinds = {kind: [event.kind for event in story.events] for kind, story in stories.items()}
    assert kinds["message"] == [
        *("message.sent", "message.routed", "human.input", "message.delivered", "message.read")
    ]
    assert [message.body for message in stories["message"].mail][1:] == ["Understood."]
    assert kinds["decision"] == [
        *("decision.raised", "action.refused", "decision.resolved"),
        *("human.input", "approval.used", "action.allowed"),
    ]
    assert {"role.claimed", "report.policy-proposal", "session.ended"} < set(kinds["run"])
    assert kinds["task"].count("review.verdict") == 2
    assert stories["report"].report.event["message"]["subject"] == NASTY
    assert day.world.busctl("show", "zzz", "--json").json["error"] == "NotFound"


def test_text_is_inert_in_every_view(day):
    views = [("show", id) for id in day.ids.values()]
    views += [("log", "--all"), ("search", "zebra"), ("reports",), ("tasks",), ("export",)]
    views += [("thread", day.ids["message"]), ("open", day.ids["decision"]), ("inbox", "coder")]
    for view in views:
        shown = day.world.busctl(*view).stdout
        assert "[bold]red[/] :smile:" in shown, view
        assert not re.search("[\x1b\x07\x9b]", shown), view


def test_the_operator_searches_everything_and_an_agent_its_own_mail(day):
    hits = day.world.desk.search("invoice*").hits
    assert {hit.kind for hit in hits} == {"message", "task", "report"}
    assert [hit.at for hit in hits] == sorted((hit.at for hit in hits), reverse=True)
    assert [hit.id for hit in day.world.desk.search('"need rounding"').hits] == [day.ids["message"]]
    assert day.pm.search_mail("understood").hits == []
    assert "| Private: invoices." in day.pm.mosaic("search", "private").stdout
    for syntax in ('"', "NEAR(a b", "text: OR", "*", "'; DROP TABLE x", "\0"):
        assert day.world.desk.search(syntax).hits == []


def test_measures_count_the_day(day):
    measured = day.world.busctl("measures", "--json").json
    assert measured["humanInput"] == {"answer": 1, "instruction": 1, "admin": 3}
    assert measured["decisions"] == {
        "withinRole": 1,
        "byArbiter": 1,
        "byHuman": 1,
        "shareAlone": 2 / 3,
    }
    assert measured["refusalsByLayer"]["hook"] == 1
    assert measured["reviewRoundsPerTask"] == {"count": 1, "median": 2, "p90": 2, "max": 2}
    assert measured["deliverySeconds"]["count"] == measured["humanAnswerSeconds"]["count"] == 1
    assert all(part in day.world.busctl("measures").stdout for part in ("█▒░░░", "67%"))
    assert day.world.desk.measure("2999-01-01").human_input.admin == 0


def test_json_lines_hold_both_stores_whole(day):
    lines = [json.loads(line) for line in day.world.busctl("export").stdout.splitlines()]
    assert [line["kind"] for line in lines] == [event.kind for event in day.world.events()]
    first = {line["subject"]: line["body"] for line in reversed(lines)}
    assert first[day.ids["message"]]["body"].count("long") == 100
    assert first[day.ids["report"]] == day.world.desk.reports().reports[0].event


def as_request(text):
    def to_base64(match):  # OTLP/JSON writes ids in hex, where protobuf's JSON has base64.
        return f'{match[1]}"{base64.b64encode(bytes.fromhex(match[2])).decode()}"'

    text = re.sub(r'("(?:traceId|spanId|parentSpanId)":)"(\w+)"', to_base64, text)
    return json_format.Parse(text, ExportTraceServiceRequest())


def test_a_long_record_is_exported_in_requests_that_a_collector_takes(world, coder):
    sent = {coder.send("pm", "é" * 200).id for _ in range(1200)}
    lines = world.busctl("export", "--format", "otlp-lines").stdout.splitlines()
    assert len(lines) > 1
    assert max(len(line.encode()) for line in lines) < 4 * 2**20
    batches = [batch for line in lines for batch in as_request(line).resource_spans]
    spans = [span for batch in batches for scope in batch.scope_spans for span in scope.spans]
    ids = {(span.trace_id, span.span_id) for span in spans}
    assert len(ids) == len(spans)
    assert {(s.trace_id, s.parent_span_id) for s in spans if s.parent_span_id} <= ids
    facts = (fact for span in spans if span.name == "message" for fact in span.attributes)
    assert {fact.value.string_value for fact in facts if fact.key == "mosaic.id"} == sent
    whole = as_request(world.busctl("export", "--format", "otlp").stdout)
    assert list(whole.resource_spans) == batches


def test_a_run_is_a_trace_that_opentelemetry_accepts(day):
    text = day.world.busctl("export", "--format", "otlp").stdout
    bus, reports = as_request(text).resource_spans[0].scope_spans
    spans = [*bus.spans, *reports.spans]
    assert {(len(span.trace_id), len(span.span_id)) for span in spans} == {(16, 8)}
    assert len({span.span_id for span in spans}) == len(spans)
    assert all(0 < span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)

    root, *children = (s for s in spans if s.trace_id.hex() == day.ids["run"].replace("-", ""))
    assert root.name == "run coder"
    assert {span.name for span in children} == {
        "message",
        "decision",
        "task",
        "report.policy-proposal",
    }
    assert {span.parent_span_id for span in children} == {root.span_id}
    assert [span.name for span in reports.spans] == ["report.policy-proposal"]
    assert any(link.span_id == root.span_id for span in spans for link in span.links)


def test_bash_completes_verbs_roles_decisions_and_choices(day):
    id = day.world.desk.open_decisions().decisions[0].id[:8]
    script = 'eval "$(busctl completion bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))'
    script += '; _busctl_completion busctl; echo "${COMPREPLY[@]}"'
    for typed, offered in (
        (["meas"], "measures"),
        (["send", "c"], "cto coder"),
        (["resolve", ""], id),
        (["resolve", id, ""], "approve deny"),
    ):
        assert (
            day.world.execute("bash", "-c", script, "-", "busctl", *typed).stdout.strip() == offered
        )


def test_follow_rides_out_a_restart_and_a_long_job_shows_progress(world):
    follower = world.spawn("busctl", "log", "--follow", "--kind", "message.sent", "--json")
    for body in ("Before", "After"):
        world.desk.send("pm", body)
        assert json.loads(follower.stdout.readline())["body"]["excerpt"] == body
        world.restart()
    with Screen(world, "sh", "-c", "read go; busctl export | read line; read stay") as screen:
        world.daemon.send_signal(signal.SIGSTOP)
        screen.press("Enter")
        screen.shows("Exporting")
        world.daemon.send_signal(signal.SIGCONT)
