import json
import shutil
import sysconfig
from pathlib import Path

import pytest

from mosaic_broker.cli import root
from mosaic_broker.host import handover
from mosaic_client.cli import running
from mosaic_client.cli.verbs import VERBS

SCRIPTS = Path(sysconfig.get_path("scripts"))


def failure(result):
    assert result.json["message"]
    return result.returncode, result.json["error"]


def has(document, fields):
    return document.items() >= fields.items()


def script(folder, text):
    folder.mkdir()
    (folder / "busctl").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "busctl").chmod(0o755)
    return folder


def test_identity_and_mail_have_the_contracts_json(world, coder):
    me = {"business": "acme", "role": "coder", "run": coder.id}
    assert has(coder.mosaic("whoami", "--json").json, me)
    roles = world.execute("mosaic-busctl", "status", "--json").json["roles"]
    held = {role["role"]: role.get("run") for role in roles}
    assert held == {"pm": None, "cto": None, "coder": coder.id, "reviewer": None}

    id = world.busctl("send", "coder", "Go\x9b", "--json").json["id"]
    (message,) = coder.mosaic("inbox", "--json").json["messages"]
    assert has(message, {"id": id, "fromRole": "human", "class": "INFO", "body": "Go\x9b"})
    assert coder.mosaic("ack", id[:8]).returncode == 0
    empty = coder.mosaic("inbox", "--wait", "0.01", "--json")
    assert (empty.returncode, empty.json) == (0, {"messages": []})

    sent = coder.mosaic("send", "human", "-", "--key", "k", "--json", input="Done\n").json
    (message,) = world.busctl("inbox", "--json").json["messages"]
    assert has(message, {"id": sent["id"], "fromRole": "coder", "body": "Done\n"})
    first = world.busctl("log", "--json").json["events"][0]
    assert first.keys() >= {"kind", "at", "actorRole", "actorRun"}


def test_an_action_exits_3_then_0_then_1(world, coder):
    act = "act", "deploy", "--target", "staging", "--json"
    pending = coder.mosaic(*act)
    assert failure(pending) == (3, "DecisionRequired")
    id = pending.json["decision"]
    (decision,) = world.busctl("inbox", "--json").json["decisions"]
    assert has(decision, {"id": id, "class": "gated", "action": "deploy", "target": "staging"})
    assert decision["raisedByRole"] == "coder"
    assert coder.mosaic("resolve", id, "approve").returncode == 1
    assert world.busctl("resolve", id[:8], "approve").returncode == 0
    assert coder.mosaic(*act, "--decision", id).returncode == 0
    assert failure(coder.mosaic(*act, "--decision", id)) == (1, "ApprovalSpent")


def test_a_report_prints_its_receipt_and_bad_input_is_a_named_refusal(world, reviewer):
    finding = {"subject": "Cart", "reportedSeverity": "info", "observation": "Slow", "evidence": []}
    receipt = reviewer.mosaic("report", "audit", input=json.dumps(finding)).json
    (filed,) = world.busctl("reports", "--json").json["reports"]
    assert (filed["sequence"], filed["receipt"]) == (1, receipt)

    forged = json.dumps(finding | {"source": "S5"})
    for text, name in ((forged, "InvalidParameter"), ("{", "MalformedCall")):
        assert failure(reviewer.mosaic("report", "audit", "--json", input=text)) == (1, name)
    assert (
        failure(reviewer.mosaic("send", "pm", "-", "--json", input=b"\xff"))[1] == "MalformedCall"
    )
    assert failure(world.busctl("send", "pm", "\udcff", "--json")) == (1, "MalformedCall")

    outside = world.execute("mosaic", "whoami")
    assert (outside.returncode, outside.stdout) == (1, "")
    assert "NotARun" in outside.stderr


def test_an_absent_daemon_exits_4(stopped):
    assert failure(stopped.busctl("status", "--json")) == (4, "DaemonUnreachable")
    assert failure(stopped.execute("mosaic", "whoami", "--json")) == (4, "DaemonUnreachable")


@pytest.mark.parametrize("run", [running.run, root.run], ids=["mosaic", "busctl"])
@pytest.mark.parametrize("line", ["frobnicate", "send", "send pm Hi --nope", "send a b --class X"])
def test_wrong_usage_exits_2_in_words_or_as_json(run, line, capsys):
    assert run([*line.split(), "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["error"] == "Usage"
    assert run(line.split()) == 2
    out, err = capsys.readouterr()
    assert (out, "Usage" in err) == ("", True)


def test_every_verb_is_listed_and_its_help_has_an_example(capsys):
    assert running.run(["--help"]) == root.run(["--help"]) == 0
    listing = capsys.readouterr().out
    for verb in VERBS:
        with pytest.raises(SystemExit, match="0"):
            running.run([*verb.split(), "--help"])
        assert f"mosaic {verb}" in capsys.readouterr().out.partition("example:")[2]
    for verb in root.VERBS:
        assert root.run([verb, "--help"]) == 0
        assert f"busctl {verb}" in capsys.readouterr().out.partition("Examples:")[2]
    assert [verb for verb in (*VERBS, *root.VERBS) if f"  {verb} " not in listing] == []
    assert handover.SYSTEMD_VERBS.isdisjoint(root.VERBS)


@pytest.fixture
def busctl(stopped):
    """Runs our busctl with a PATH that holds only it and the given folders."""
    ours = stopped.root / "ours"
    ours.mkdir()
    shutil.copy(SCRIPTS / "busctl", ours)

    def run(line, *folders):
        path = ":".join(map(str, (ours, *folders)))
        return stopped.execute(ours / "busctl", *line.split(), env={"PATH": path})

    return run


def test_systemds_command_lines_go_to_the_next_busctl(stopped, busctl):
    other = script(stopped.root / "other", 'echo "$@"; exit 42')
    for line in (
        *sorted(handover.SYSTEMD_VERBS),
        "--user",
        "--system status",
        "status org.example.Shop",
        "--no-pager status org.example.Shop",
        "--json=short call a /b c D",
    ):
        result = busctl(line, other)
        assert (result.returncode, result.stdout) == (42, f"{line}\n")
    for line in ("status --business acme", "send pm list"):
        assert busctl(line, other).returncode == 4
    alone = busctl("list")
    assert (alone.returncode, "not on PATH" in alone.stderr) == (2, True)


def test_a_shim_that_leads_back_to_our_busctl_is_tried_only_once(stopped, busctl):
    again = '[ -n "$SHIMMED" ] && exit 99; export SHIMMED=1'
    shim = script(stopped.root / "shim", f'{again}; exec "{stopped.root}/ours/busctl" "$@"')
    assert busctl("list", shim, script(stopped.root / "other", "exit 42")).returncode == 42
