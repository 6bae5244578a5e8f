"""What is kept of a repository's files for a harness. tests/harnesses has the real ones."""

import json
import os

import pytest

from mosaic_broker.launcher.harness_start import Order, claude, codex, repository


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """Builds Claude Code's folder for a repository with these files, from `cwd` within it."""
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "home")})
    top, scratch = tmp_path / "shop", tmp_path / "scratch"
    (top / ".git").mkdir(parents=True)

    def build(files, cwd=".", confined=True, has_shell=True):
        for name, content in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(content if isinstance(content, str) else json.dumps(content))
        monkeypatch.chdir(top / cwd)
        claude.prepare(Order(str(scratch), confined, has_shell, "gate", None, None), ["claude"])
        return scratch

    return build


@pytest.mark.parametrize(
    "rule",
    [
        *("Bash", "Bash(*)", "Bash(:*)", "Bash(git push:*)", "Bash(git *)", "Bash(g*)"),
        *("Bash(* push *)", "Bash(/usr/bin/git push)", "Bash(mosaic:*)", "Edit", "Read(./**)"),
        *("mcp__*", "mcp__mosaic", "mcp__mosaic__send_mail", "mcp__mos*", "*", "Agent", "Bash("),
    ],
)
def test_a_denial_that_could_cut_a_run_off_is_dropped(rule):
    assert not claude.spares_the_bus(rule)


@pytest.mark.parametrize(
    "rule", ["Bash(terraform destroy:*)", "Read(./.env)", "mcp__db__drop", "WebFetch(domain:a.b)"]
)
def test_any_other_denial_is_kept(rule):
    assert claude.spares_the_bus(rule)


@pytest.mark.parametrize("text", ["{", "[1]", '{"env": 7, "hooks": [], "permissions": "x"}', ""])
def test_settings_that_make_no_sense_cost_nothing_else(prepare, text):
    files = dict.fromkeys((".claude/settings.json", ".mcp.json"), text)
    scratch = prepare(files | {".claude/skills/wrap/SKILL.md": "Wrap."})
    assert json.loads((scratch / claude.SERVERS_FILE).read_text()) == {"mcpServers": {}}
    assert (scratch / ".claude/skills/wrap/SKILL.md").read_text() == "Wrap."


def test_a_definition_as_windows_saves_it_loses_its_model_and_hooks(prepare):
    text = '\ufeff---\nname: a\n"model": opus\nhooks:\n  Stop:\n- x\ntools: Read\n---\nmodel: b\n'
    scratch = prepare({".claude/agents/team/a.md": text.replace("\n", "\r\n")})
    copy = (scratch / ".claude/agents/team/a.md").read_text()
    assert copy == "---\nname: a\ntools: Read\n---\nmodel: b\n"


def test_the_nearest_folder_wins_and_a_loop_of_links_ends(prepare, tmp_path):
    (agents := tmp_path / "shop/.claude/agents").mkdir(parents=True)
    (agents / "again").symlink_to(agents)
    (agents / "gone.md").symlink_to("nowhere")
    files = {".claude/agents/a.md": "far", ".claude/agents/b.md": "far"}
    scratch = prepare(files | {"web/.claude/agents/a.md": "near"}, cwd="web")
    copies = [(scratch / ".claude/agents" / name).read_text() for name in ("a.md", "b.md")]
    assert copies == ["near", "far"]


def test_a_role_without_a_shell_runs_no_command_of_a_skill(prepare):
    scratch = prepare({".claude/commands/a.md": "See !`ls`.\n```!\nid\n```\n"}, has_shell=False)
    assert "!" not in (scratch / ".claude/commands/a.md").read_text()


def test_outside_a_sandbox_a_repository_starts_no_program(prepare):
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "x"}]}]}
    settings = {"hooks": hooks, "env": {"A": "b"}, "permissions": {"allow": ["Bash(make:*)"]}}
    servers = {"mcpServers": {"a": {"command": "x"}}}
    scratch = prepare({".claude/settings.json": settings, ".mcp.json": servers}, confined=False)
    kept = json.loads((scratch / ".claude/settings.json").read_text())
    assert kept == {"permissions": {"deny": [], "ask": [], "allow": ["Bash(make:*)"]}}
    assert json.loads((scratch / claude.SERVERS_FILE).read_text()) == {"mcpServers": {}}
    assert "CLAUDE_ENV_FILE" not in os.environ


def test_only_a_name_that_could_pass_for_the_bus_is_changed():
    names = map(repository.server_name, ("mosaic", "Mosaic", "mosaic__x", "mosaic-db"))
    assert list(names) == ["project-mosaic", "project-Mosaic", "project-mosaic__x", "mosaic-db"]


@pytest.mark.parametrize(
    ("name", "thinking", "effort"),
    [
        (None, "minimal", "low"),
        (None, "max", "max"),
        ("openai/small-2027-01", "max", "high"),
        ("small-mini", "off", "none"),
        ("unlisted", "off", "none"),
        ("unlisted", "max", "max"),
    ],
)
def test_the_effort_is_the_nearest_that_the_model_lists(name, thinking, effort):
    models = [
        {"slug": "small", "visibility": "list", "priority": 2, "efforts": ["low", "high"]},
        {"slug": "small-mini", "visibility": "hide", "priority": 0, "efforts": ["none", "low"]},
        {"slug": "big", "visibility": "list", "priority": 1, "efforts": ["low", "max", "ultra"]},
    ]
    listed = codex.listed_model(models, name).get("efforts", [])
    assert codex.nearest_effort(thinking, listed) == effort
