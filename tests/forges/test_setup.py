"""What `setup` and `doctor` make of a forge."""

import json

import pytest

pytestmark = pytest.mark.gitea
on_github = pytest.mark.parametrize("forge", ["github"], indirect=True)


def set_up(world, *flags, **options):
    """With the daemon running, so that none is left behind."""
    done = world.busctl(
        "setup", "--suite", "true", "--harness", "claude", *flags, "--json", **options
    )
    report = json.loads(done.stdout[done.stdout.index("{") :])
    return report["facts"].get("Forge"), said(report)


def said(report):
    found = (each for each in report["findings"] if each["check"] == "forge")
    return "\n".join(f"{each['level']}: {each['message']} {each['fix']}" for each in found)


def doctor(world):
    return said(json.loads(world.busctl("doctor", "--json").stdout))


def token_file(world, token):
    (file := world.home / "forge.token").write_text(f"{token}\n")
    file.chmod(0o600)
    return file


@pytest.mark.parametrize(("allowed", "method"), [("squash", "squash"), ("merge", "merge")])
def test_it_finds_the_forge_reads_the_rules_and_chooses_a_method(forge, world, allowed, method):
    forge.protect(["ci"], approvals=1)
    forge.allow(allowed)
    world.set_variables({"landing.method": "squash" if method == "merge" else "merge"})
    file = token_file(world, forge.tokens["bus"])
    fact, findings = set_up(world, "--yes", "--forge-token-file", file)
    assert forge.kind in fact.lower()
    assert f"in pull requests, merged by {method}. Each needs the check ci, 1 approval" in fact
    assert "warn: main requires an approval" in findings
    assert "fail" not in findings
    written = json.loads(world.business_file.read_text())
    assert written["vars"]["landing.method"] == method
    assert written["credentials"]["git"] == {"file": str(file)}
    assert forge.tokens["bus"] not in world.launch("coder").sh(f"env; cat {file}").stdout


def test_with_no_token_it_says_what_happens_instead(forge, world):
    forge.protect(["ci"])
    fact, findings = set_up(world, "--yes")
    assert "With no token, work is pushed to main" in fact
    assert "main is protected" in fact
    assert findings.startswith("warn:")
    assert "--forge-token-file" in findings


@on_github
@pytest.mark.parametrize("consent", [False, True])
def test_it_takes_ghs_token_only_with_consent(forge, world, consent):
    (folder := world.root / "gh-bin").mkdir()
    script = f'#!/bin/sh\necho "$@" > {folder}/asked\necho {forge.tokens["writer"]}\n'
    (folder / "gh").write_text(script)
    (folder / "gh").chmod(0o755)
    env = {"PATH": f"{folder}:{world.env['PATH']}"}
    flags = ("--key-file", token_file(world, "a-model-key"), "--dollars-per-day", "5")
    set_up(world, "--yes", *flags, env=env)
    assert not (folder / "asked").exists()
    set_up(world, *flags, env=env, input="y\ny\n" if consent else "n\n\n")
    kept = world.places.config / "keys" / "acme.git"
    assert (folder / "asked").exists() == kept.exists() == consent
    if consent:
        assert (folder / "asked").read_text() == f"auth token --hostname {forge.front.address}\n"
        assert (kept.read_text().strip(), kept.stat().st_mode & 0o777) == (
            forge.tokens["writer"],
            0o600,
        )


def test_doctor_names_a_token_that_cannot_do_the_work(forge, world):
    forge.protect(["ci"])
    world.give_credential("git", forge.tokens["stranger"])
    assert "fail: The token's account may not push" in doctor(world)
    world.give_credential("git", "no-such-token")
    assert "fail: The forge at" in doctor(world)
    world.give_credential("git", forge.tokens["coder"])
    assert {"gitea": "`write:issue`", "github": "`workflow`"}[forge.kind] in doctor(world)
    world.set_variables({"landing.via": "push"})
    assert "a push is refused or goes round its checks" in doctor(world)


@on_github
def test_doctor_names_each_rule_that_would_refuse_a_landing(forge, world):
    forge.protect(linear=True, rules=["required_signatures", "merge_queue", "required_deployments"])
    forge.is_fine_grained = True
    world.give_credential("git", forge.tokens["bus"])
    world.set_variables({"landing.method": "merge"})
    found = doctor(world)
    for words in (
        "signed commits",
        "merge queue",
        "required_deployments",
        "no merge commit",
        "runs",
    ):
        assert words in found
    forge.allow("merge")
    assert "fail: The forge allows no way to merge" in doctor(world)


@pytest.mark.parametrize("forge", ["gitea-with-teams"], indirect=True)
def test_doctor_names_what_gitea_keeps_from_the_token(forge, world):
    forge.protect(enable_merge_whitelist=True, merge_whitelist_usernames=["owner"])
    world.give_credential("git", forge.tokens["bus"])
    found = doctor(world)
    assert "may not merge into main" in found
    assert "`read:organization`" in found
