"""What a start or a reload records, warns of, and leaves behind."""

import json
import signal

import pytest

from mosaic_schema import errors
from tests.support.teams import Team, decision_in
from tests.support.world import until


def test_a_gain_in_authority_is_on_the_record_however_it_is_loaded(world):
    for action, load in (
        ("task.create", lambda: world.daemon.send_signal(signal.SIGHUP)),
        ("task.close", world.restart),
    ):
        count = len(world.events("config.loaded"))
        with world.editing("roles/coder.json", reload=False) as role:
            role["authority"]["withinRole"].append(action)
        load()
        change = {"seat": "acme/shop/coder", "gained": [f"{action} within-role"], "lost": []}
        assert world.wait_for("config.loaded", count=count + 1).body["changes"] == [change]
    world.desk.reload()
    bodies = [event.body for event in world.events("config.loaded")]
    assert [body["cause"] for body in bodies] == ["start", "reload", "start", "reload"]
    assert (len({body["digest"] for body in bodies}), bodies[-1]["changes"]) == (3, [])


@pytest.mark.parametrize("removed", ["role", "project", "business"])
def test_what_a_reload_removes_stays_visible_and_can_be_ended(world, coder, removed):
    with pytest.raises(errors.DecisionRequired) as asked:
        coder.act("deploy", "staging")
    with world.editing(reload=False) as business:
        if removed == "role":
            del business["roles"]["coder"]
        elif removed == "project":
            business["projects"]["other"] = business["projects"].pop("shop")
    if removed == "business":
        world.business_file.with_name("other.json").write_text(
            json.dumps(business | {"id": "other"})
        )
        world.business_file.unlink()
    said = world.busctl("reload").stdout
    assert f"The {removed}" in said
    assert all(id[:8] in said for id in (coder.id, asked.value.details["decision"]))

    world.restart()
    assert "no longer configured" in world.busctl("status").stdout
    (decision,) = world.busctl("inbox", "--json").json["decisions"]
    assert world.busctl("open", decision["id"]).returncode == 0
    assert world.busctl("resolve", decision["id"], "approve").returncode == 0
    assert world.busctl("stop", "coder").returncode == 0
    until(lambda: coder.launcher.poll() is not None)
    assert "Warning" not in world.busctl("reload").stdout


@pytest.mark.parametrize("written", ["refs/heads/dev", "staging,dev", "refs/heads/d*,"])
def test_a_protected_branch_means_what_its_writer_meant(world, written):
    world.commit_project()
    world.add_remote()
    coder = Team(world).coder
    push = "git commit -q --allow-empty -m More; git push origin HEAD:refs/heads/dev"
    coder.must(push)
    world.set_variables({"git.protectedBranches": [written]})
    assert world.desk.show(decision_in(coder.sh(push))).decision.action == "git.push.protected"


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"harness": "claude-code"}, "Use claude,"),
        ({"git.protectedBranches": ["origin/dev"]}, "'origin/dev'"),
        ({"git.protectedBranches": ["{dev,qa}"]}, "'{dev,qa}'"),
        ({"sandbox.readOnly": ["/no/such/folder"]}, "/no/such/folder"),
        ({"authority": ["task.close"]}, "'task.close'"),
        ({"suites": ["make\N{NO-BREAK SPACE}test"]}, "no-break space"),
    ],
)
def test_a_setting_that_does_nothing_loads_with_a_warning(world, variables, named):
    assert world.busctl("check", "--json").json["warnings"] == []
    world.set_variables(variables, None if "suites" in variables else "coder")
    for verb in ("check", "reload"):
        (warning,) = world.busctl(verb, "--json").json["warnings"]
        assert "coder" in warning
        assert named in warning


@pytest.mark.parametrize(
    ("url", "named"),
    [
        ("dbus://", "dbus:// cannot work"),
        ("nosuch://s3cret", "no service nosuch"),
        ("tgram://s3cret", "not a whole"),
    ],
)
def test_check_tries_each_notifications_url(stopped, url, named):
    stopped.env["PHONE"] = url
    with stopped.editing() as business:
        business["notifications"] = {"phone": {"env": "PHONE"}}
    checked = stopped.busctl("check")
    assert (checked.returncode, named in checked.stderr) == (1, True), checked.stderr
    assert "s3cret" not in checked.stderr
