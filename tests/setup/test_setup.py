"""`busctl setup`, the verbs that add to a team, and the schemas."""

import json
import os
import shutil
import signal
import sys
from contextlib import suppress

import click
import jsonschema
import pytest

from mosaic_broker.config import credentials
from mosaic_broker.host.processes import await_exit
from mosaic_broker.setup import drafting
from mosaic_schema.errors import Refusal
from mosaic_schema.runs import Reference
from tests.support.packages import need
from tests.support.world import until


@pytest.fixture
def fresh(stopped):
    """A project with no configuration, on a machine whose only harness and npm are stand-ins."""
    shutil.rmtree(stopped.places.config)
    (stopped.project / "Makefile").write_text("test :\n\ttrue\n")
    stopped.commit_project()
    stopped.git("branch", "-m", "trunk")
    stopped.add_remote()
    stopped.git("switch", "-c", "mine")
    (tools := stopped.root / "bin").mkdir()
    for name in ("git", "sh", "bwrap", "tmux", "make", "true"):
        (tools / name).symlink_to(need(name))
    for name, script in (("codex", "exit 1"), ("npm", "echo http://me:hunter2@localhost:4873/")):
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    stopped.env["PATH"] = f"{os.path.dirname(sys.executable)}:{tools}"
    stopped.env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": "http://127.0.0.1:3141/simple"}
    yield stopped
    with suppress(Refusal):
        os.kill(pid := stopped.desk.status().pid, signal.SIGTERM)
        await_exit(pid)


def variables(world, role="coder"):
    shown = world.busctl("config", role, "--json").json["variables"]
    return {key: found["value"] for key, found in shown.items()}


def test_one_command_finds_what_it_can_and_starts_the_bus(fresh):
    done = fresh.busctl("setup", "--yes")
    assert done.returncode == 0, done.stdout + done.stderr
    found = variables(fresh)
    assert (found["harness"], found["landing.branch"], found["suites"]) == (
        "codex",
        "trunk",
        ["make test"],
    )
    assert found["network.allow"] == ["127.0.0.1:3141", "127.0.0.1:4873"]
    for words in ("busctl login", "git.push.working", "passed on trunk", "without a key"):
        assert words in done.stdout
    assert (
        "task.reassign" in fresh.desk.plan("pm").prompt.partition("Yours to do")[2].split("\n")[0]
    )
    assert "git.push.working" in variables(fresh, "cto")["authority"]
    assert "@@" not in fresh.busctl("setup", "--yes").stderr


def test_it_asks_only_for_the_key_and_the_cap_and_keeps_the_key_out_of_sight(fresh):
    done = fresh.busctl("setup", input=" sk-typed-in \r\n$7.50\n")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stderr.count("?") + done.stderr.count("(Enter") == 2
    assert variables(fresh)["limits.dollarsPerDay"] == 7.5
    holders = [
        f
        for f in fresh.root.rglob("*")
        if f.is_file() and not f.is_symlink() and b"sk-typed-in" in f.read_bytes()
    ]
    assert [(f.read_text(), f.stat().st_mode & 0o777) for f in holders] == [
        ("sk-typed-in\n", 0o600)
    ]
    assert "sk-typed-in" not in done.stdout
    assert "Nothing failed." in done.stdout


@pytest.mark.parametrize("amount", ["nan", "inf", "-1", "ten", "1e7"])
def test_an_amount_that_is_no_cap_is_refused(amount):
    with pytest.raises(click.BadParameter, match="number of dollars"):
        drafting.dollars(amount)


def test_for_a_business_that_exists_it_shows_the_change_and_asks(fresh):
    fresh.busctl("init", "--business", "acme")
    fresh.set_variables({"suites": ["true"], "limits.dollarsPerDay": 5})
    findings = {f["check"]: f for f in fresh.busctl("doctor", "--json").json["findings"]}
    assert [findings[check]["level"] for check in ("harness", "notifications")] == ["warn"] * 2
    before = fresh.business_file.read_bytes()
    declined = fresh.busctl("setup", input="\nn\n")
    assert '+    "harness": "codex"' in declined.stderr
    assert (declined.returncode, fresh.business_file.read_bytes()) == (1, before)
    assert fresh.busctl("setup", input="\ny\n").returncode == 0
    found = variables(fresh)
    assert (found["suites"], found["limits.dollarsPerDay"]) == (["true"], 5)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "Give --yes"),
        (("--yes", "--allow", "https://x"), "cannot be used"),
        (("--yes", "--key-file", "absent"), "cannot be found"),
        (("--yes", "--project", "/usr/share"), "git init"),
    ],
)
def test_a_setup_that_is_refused_leaves_no_business(fresh, flags, words):
    assert words in fresh.busctl("setup", *flags).stderr
    assert not list(fresh.places.config.glob("businesses/*"))


def test_a_role_and_a_project_are_added_and_each_file_fits_its_schema(fresh):
    fresh.busctl("setup", input="sk-typed-in\n\n").check_returncode()
    assert fresh.busctl("role", "add", "coder2").returncode == 0
    assert list(fresh.desk.plan("coder2").routed) == ["model"]
    assert "there is no roles/chef.json" in fresh.busctl("role", "add", "chef").stderr
    assert fresh.busctl("check").returncode == 0
    fresh.git("clone", "-q", "--bare", ".", remote := fresh.root / "till.git")
    fresh.git("clone", "-q", remote, till := fresh.root / "till")
    assert fresh.busctl("project", "add", till, "--suite", "true").returncode == 0
    settings = fresh.desk.plan("coder", "till").variables
    assert (settings["suites"], settings["landing.branch"]) == (["true"], "mine")

    config = fresh.places.config
    files = {"system": config / "config.json", "role": config / "roles/pm.json"}
    files |= {"business": config / "businesses/shop.json", "project": till / "project.json"}
    files["project"].write_text('{"projectVersion": 1, "vars": {"suites": ["true"]}}')
    for kind, file in files.items():
        schema = fresh.busctl("schema", kind).json
        assert schema == json.loads((config / "schemas" / f"{kind}.json").read_text())
        jsonschema.validate(content := json.loads(file.read_text()), schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(content | {"vars": {"git.acess": "broker"}}, schema)


def test_under_systemd_an_invalid_file_is_waited_out(stopped):
    valid = stopped.business_file.read_text()
    stopped.business_file.write_text("{")
    paths = (stopped.places.agent_socket, stopped.places.operator_socket)
    daemon = stopped.spawn(
        need("systemd-socket-activate", "systemd"),
        *(f"--listen={path}" for path in paths),
        *(f"--setenv={name}={value}" for name, value in stopped.env.items()),
        *(sys.executable, "-m", "mosaic_broker.daemon.entry"),
    )
    until(paths[1].exists)
    for _ in range(6):
        assert "acme.json" in stopped.busctl("status").stderr
    stopped.business_file.write_text(valid)
    assert stopped.desk.status().pid == daemon.pid


def test_it_offers_to_remove_the_retired_variables(fresh):
    fresh.busctl("init", "--business", "acme")
    business = json.loads(fresh.business_file.read_text())
    business["vars"] |= {"git.access": "broker", "landing.enabled": True}
    business["roles"]["coder"]["vars"]["network.enforce"] = True
    fresh.business_file.write_text(json.dumps(business))
    assert fresh.busctl("check").stdout.count("is retired") == 3
    assert '-    "git.access": "broker"' in fresh.busctl("setup", "--yes").stderr
    assert "is retired" not in fresh.busctl("check").stdout


@pytest.mark.parametrize("flag", ["--key-file", "--forge-token-file"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("\n", "is empty"),
        ("# Mine\ntok-3f9a\n", "more than"),
        ("THE_TOKEN=tok-3f9a\n", "more than"),
        ('"tok-3f9a"\n', "more than"),
        ("tok-3f9a\u200b\n", "more than"),
    ],
)
def test_a_file_that_is_not_one_secret_is_refused(fresh, flag, content, words):
    (file := fresh.root / "secret").touch(0o600)
    file.write_text(content)
    said = fresh.busctl("setup", "--yes", flag, file).stderr
    assert words in said
    assert "3f9a" not in said
    assert not list(fresh.places.config.glob("businesses/*"))


@pytest.mark.parametrize("content", ["\ufeffghp_3f9a\r\n", " sk-3f.9a \n\n", "QU_JD3F9A=="])
def test_a_secret_may_be_saved_by_any_editor(tmp_path, content):
    (file := tmp_path / "secret").touch(0o600)
    file.write_text(content)
    credentials.check_token(Reference(str(file)), "that you named", [])
