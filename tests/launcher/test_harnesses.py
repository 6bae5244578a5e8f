"""Each harness's flags, with stand-ins that run the hooks. tests/harnesses has the real ones."""

import itertools
import json
import shutil
import sys
import tomllib

import pytest

from mosaic_broker.host.places import role_home
from tests.support.hooks import tool_event
from tests.support.packages import need

COMMON = "Skill,Agent,ListMcpResourcesTool,ReadMcpResourceTool"
STAND_IN = f"""#!{sys.executable}
import json, subprocess, sys, tomllib
words = sys.argv[1:]
if "debug" in words:
    sys.exit(1)
if "--settings" in words:
    settings = json.load(open(words[words.index("--settings") + 1]))
else:
    settings = tomllib.loads("\\n".join(b for a, b in zip(words, words[1:]) if a == "-c"))
sys.exit(subprocess.call(settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"], shell=True))
"""


@pytest.fixture
def harness(world):
    """Sets the coder's harness, and gives what a launch would run."""
    need("bwrap", "bubblewrap")
    world.commit_project()
    (folder := world.home / "stand ins").mkdir()
    world.env["PATH"] = f"{folder}:{world.env['PATH']}"
    for name in ("claude", "codex", "pi"):
        (folder / name).write_text(STAND_IN)
        (folder / name).chmod(0o755)

    def choose(name, *flags):
        limits = {"tools": ["read", "bash", "web"]}
        world.set_variables({"harness": name, "model": "m/1", "thinking": "high"} | limits, "coder")
        return world.busctl("launch", "coder", "--dry-run", "--json", *flags).json

    return choose


def after(words, flag):
    return words[words.index(flag) + 1]


def test_claude_gets_everything_by_flag(world, harness):
    plan = harness("claude")
    words, files = plan["command"], plan["files"]
    assert [
        after(words, flag) for flag in ("--model", "--effort", "--tools", "--allowedTools")
    ] == [*("m/1", "high", f"Read,Bash,{COMMON}", f"mcp__mosaic,Read,Bash,{COMMON}")]
    assert after(harness("claude", "--unconfined")["command"], "--allowedTools") == "mcp__mosaic"
    assert all(part in files["prompt.md"] for part in ("# Working on the bus", "# Coder", "m/1"))
    assert json.loads(files["claude-mcp.json"])["mcpServers"]["mosaic"]["alwaysLoad"]
    hooks = json.loads(files["claude-settings.json"])["hooks"]
    assert hooks["PreToolUse"][0]["hooks"][0]["onFailure"] == "block"
    assert [hook.get("asyncRewake") for hook in hooks["Stop"][0]["hooks"]] == [None, True]
    assert world.events("session") == []
    assert not (world.places.data / "workspaces").exists()


def test_codex_gets_valid_toml(harness):
    words = harness("codex")["command"]
    pairs = itertools.pairwise(words)
    settings = tomllib.loads("\n".join(value for flag, value in pairs if flag == "-c"))
    assert settings["developer_instructions"].startswith("# Working on the bus")
    assert "MOSAIC_BUS_SOCKET" in settings["mcp_servers"]["mosaic"]["env"]
    assert (settings["features"]["hooks"], settings["web_search"]) == (True, "disabled")
    assert len(settings["hooks"]) == 7


def test_what_a_person_set_in_a_roles_home_stays(world, harness):
    cwd, home = harness("claude")["cwd"], role_home(world.places.data, "acme", "coder")
    (home / ".codex").mkdir(parents=True)
    own = {"theme": "light", "projects": {cwd: {"hasTrustDialogAccepted": False}}}
    (home / ".claude.json").write_text(json.dumps(own))
    world.busctl("launch", "coder", input=tool_event(cwd, "Bash", command="true"))
    assert json.loads((home / ".claude.json").read_text()) == own | {"hasCompletedOnboarding": True}

    world.env["KEY"] = "dummy"
    with world.editing() as business:
        business["roles"]["coder"]["credentials"] = {"model": {"env": "KEY"}}
    assert 'model_provider="mosaic"' in harness("codex")["command"]
    (home / ".codex/config.toml").write_text('\ufeffmodel_provider = "mine"\r\n')
    assert "Set `model.baseUrl` to that provider's address" in harness("codex")["message"]
    with world.editing() as business:
        del business["roles"]["coder"]["credentials"]
    assert 'model_provider="mosaic"' not in harness("codex")["command"]


def test_a_missing_harness_is_refused_before_the_launch(world, harness):
    for name in ("git", "busctl"):
        (world.home / "stand ins" / name).symlink_to(shutil.which(name, path=world.env["PATH"]))
    (world.home / "stand ins/codex").unlink()
    world.env["PATH"] = str(world.home / "stand ins")
    assert "no program 'codex' on PATH" in harness("codex")["message"]


def test_a_key_for_a_cloud_provider_is_never_sent_to_anthropic(world, harness):
    world.give_credential("model", "dummy", "coder")
    world.set_variables({"sandbox.env": ["CLAUDE_CODE_USE_BEDROCK"]})
    assert "Set `model.baseUrl`" in harness("claude")["message"]


def test_pi_keeps_the_bus_tools_under_the_ceiling(harness):
    words = harness("pi")["command"]
    assert after(words, "--tools").startswith("read,bash,mcp__*,")
    assert (after(words, "--model"), after(words, "--thinking")) == ("m/1", "high")
    assert "Run `busctl t3 setup`" in harness("t3")["message"]


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_configured_hook_gates_inside_the_sandbox(world, harness, name):
    clone = harness(name)["cwd"]
    before = sorted(world.home.rglob("*"))
    statuses = [
        world.busctl("launch", "coder", input=event).returncode
        for event in (
            tool_event(clone, "Bash", command="git push origin HEAD:cart"),
            tool_event(clone, "Bash", command="git push /srv/other.git main"),
            tool_event(clone, "apply_patch", command="*** Update File: README.md\n"),
        )
    ]
    assert statuses == [0, 2, 2 if name == "codex" else 0]  # Only Codex's ceiling needs the hook.
    assert world.events("session.launched")[0].body["harness"] == name
    assert sorted(world.home.rglob("*")) == before
