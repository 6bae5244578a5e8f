"""What one run's costliest legal calls do to another's send, and to the operator's `status`."""

import json
import statistics
import time

from mosaic_schema.agent import Agent
from tests.bench.figures import Figure
from tests.bench.team import Driver
from tests.support.world import World

PROBES, CONNECTIONS = 1200, 4  # The probes outlast the longest delay that a run is given.
LONG = "a word " * 36_000
OPTIONS = [{"key": f"k{n}", "text": "x" * 1000} for n in range(9)]
EVIDENCE = [{"class": "file", "ref": "x" * 200}] * 1000


def prepare(world):
    """Fills the store with what the calls work on. Returns, for each method, its calls."""
    pm, cto = world.launch("pm"), world.launch("cto")
    ids = [cto.send("pm", f"a{n} " * 70).id for n in range(1000)]
    for _ in range(4):
        cto.send("pm", LONG, in_reply_to=ids[0])
    for n in range(200):
        pm.create_task(f"Task {n}", "REQ-1", "a word " * 500, "pm")
    for _ in range(20):
        pm.comment_on_task("1", LONG)
    pm.move_task("1", "in-progress")
    asked = [pm.ask(LONG if n < 5 else "?", OPTIONS, "k0").id for n in range(400)]
    pm.exit()
    for batch in range(4):
        cto.reserve([f"*{'a' * 280}{batch}-{n}" for n in range(50)])
    report = {"subject": LONG, "reportedSeverity": "info", "evidence": EVIDENCE}
    guess = {"decision": LONG, "reason": "r", "consequence": "c", "impact": "low"}
    return {
        "WhoAmI": [{}],
        "Claim": [{}],
        "Send": [{"to": "sink", "body": LONG}, {"to": "all", "body": "x" * 10_000}],
        "Inbox": [{}],
        "Thread": [{"id": ids[0]}],
        "SearchMail": [
            {"words": " ".join(f"a{'1' * (n % 3)}{n // 3}*" for n in range(32))},
            {"words": "a*", "limit": 1000},
        ],
        "Holdings": [{}],
        "Nudge": [{"moment": "session-start"}],
        "Ack": [{"ids": ids}],
        "Act": [{"action": "deploy", "target": f"t{n}", "reason": LONG} for n in range(9)],
        "Ask": [{"question": LONG, "options": OPTIONS, "recommendation": "k0"}],
        "Decide": [{"question": LONG, "options": OPTIONS, "choice": "k0", "note": LONG}],
        "Outcome": [{"id": asked[0]}],
        "OpenDecisions": [{}, {"after": world.desk.show(asked[5]).decision.seq}],
        "Resolve": [{"id": asked[0], "choice": "k0", "note": LONG}],
        "Withdraw": [{"id": id, "note": LONG} for id in asked[:20]],
        "CreateTask": [
            {"title": "T", "requirementRef": "R", "description": LONG, "assignee": "sink"}
        ],
        "ListTasks": [{}],
        "GetTask": [{"ref": "1"}],
        "UpdateTask": [{"ref": "2", "description": LONG + end} for end in "ab"],
        "MoveTask": [{"ref": "3", "state": s, "reason": LONG} for s in ("in-progress", "blocked")],
        "CommentOnTask": [{"ref": "1", "text": LONG}],
        "RequestReview": [{"ref": "1", "candidate": "c", "note": LONG}],
        "GiveVerdict": [{"ref": "1", "verdict": "approve", "candidate": "c", "note": LONG}],
        "Reserve": [{"globs": [f"{'a' * 290}{n}" for n in range(49)] + [f"*{'a' * 280}x"]}],
        "ListReservations": [{}],
        "Unreserve": [{"globs": ["a" * 300] * 1000}],
        "CheckTool": [
            {"command": "git status; echo $((1 + 2)) | cat\n" * 6000},
            {"paths": [f"src/{'a' * 200}/{n}.py" for n in range(1000)]},
        ],
        "ConnectGit": [{"service": "upload-pack"}],
        "ReadLargeFile": [{"oid": "0" * 64, "size": 1}],
        "Signal": [{"state": "working", "note": "x" * 1000}],
        "FailTurn": [{"at": n, "detail": "x" * 1000} for n in range(2)],
        "ProposePolicyChange": [report | {"rationale": LONG, "requestedChange": LONG}],
        "ReportAuditFinding": [report | {"observation": LONG}],
        "ReportUncertainty": [
            {"subject": LONG, "alternatives": ["x" * 200] * 1000, "evidence": EVIDENCE} | guess
        ],
        "Release": [{"reason": "x" * 1000}],
    }


def probe(world, sender):
    """How long each send and each status took."""
    sender.order("paced", "sink", PROBES)
    statuses = []
    for _ in range(PROBES):
        time.sleep(0.004)
        start = time.monotonic()
        world.desk.status()
        statuses.append(time.monotonic() - start)
    return [taken for _, taken in sender.answer()], statuses


def p99(times):
    return statistics.quantiles(times, n=100)[-1]


def measure():
    with World() as world:
        _configure(world)
        world.start_daemon()
        calls = prepare(world)
        assert calls.keys() == {method.name for method in Agent.methods()}
        pm, sender = Driver(world, "pm"), Driver(world, "coder")
        idle, loaded, holds = [], {}, {}
        for number, (method, each) in enumerate(calls.items()):
            (file := world.project / "calls.json").write_text(
                json.dumps([[method, c] for c in each])
            )
            if number % 4 == 0:
                idle.append(probe(world, sender))
            _limit(world, 0)  # Unpaced, so that the calls surely meet a probe.
            pm.order("hammer", str(file), 1, 0.3)
            holds[method] = max(taken for _, taken in sender.order("paced", "sink", 60).answer())
            pm.answer()
            _limit(world, 200)
            pm.order("hammer", str(file), CONNECTIONS, PROBES * 0.004)
            loaded[method] = probe(world, sender)
            _limit(world, 0)
            pm.answer()
    for side, name in enumerate(("Send", "Status")):
        baseline = p99([taken for times in idle for taken in times[side]])
        ratios = {method: p99(times[side]) / baseline for method, times in loaded.items()}
        pooled = p99([taken for times in loaded.values() for taken in times[side]]) / baseline
        worst = max(ratios, key=ratios.get)
        detail = f"{worst}; over all methods {pooled:.2f} x; idle {baseline * 1e3:.2f} ms"
        yield Figure(f"{name} p99 beside the worst method", ratios[worst], "x idle", detail, 3)
    slowest = sorted(holds, key=holds.get, reverse=True)
    detail = ", ".join(f"{method} {holds[method] * 1e3:.0f}" for method in slowest[:6])
    yield Figure("Longest send beside an unpaced call", holds[slowest[0]] * 1e3, "ms", detail)


def _configure(world):
    with world.editing("roles/pm.json") as role:
        role["authority"]["withinRole"] += ["task.update.assigned", "review.request"]
    with world.editing() as business:
        business["vars"] |= {"limits.writesPerSecond": 0, "limits.megabytesPerHour": 0}
        grants = {"reportIndependentAudit": True, "reportOperationalSignal": True}
        business["roles"]["pm"]["reporting"] |= grants
        business["roles"] |= {
            role: {"definition": "coder"} for role in ("sink", *map("w{}".format, range(195)))
        }


def _limit(world, writes):
    world.set_variables({"limits.writesPerSecond": writes}, "pm")
