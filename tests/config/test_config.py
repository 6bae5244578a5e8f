import json
import signal

import pytest

from mosaic_broker.config import credentials, loading
from mosaic_schema import errors
from mosaic_schema.actions import ACTIONS
from mosaic_schema.runs import Reference

SYSTEM, ROLE, BUSINESS, PROJECT = "config.json", "roles/coder.json", "businesses/acme.json", None
GONE = object()
GATED_ONLY = (
    "credential.mint git.merge.protected git.push.protected deploy spend message.external "
    "policy.change prd.approve role.revoke"
)


def put(world, file, place, value):
    """Sets one field of a file. `place` is the keys that lead to it, with slashes between."""
    path = world.places.config / file if file else world.project / ".mosaic" / "project.json"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        path.write_text('{"projectVersion": 1}')
    with world.editing(path, reload=False) as content:
        *parents, key = place.split("/")
        for parent in parents:
            content = content.setdefault(parent, {})
        content[key] = value
        if value is GONE:
            del content[key]
    return path


def seat(world, role="coder"):
    return loading.load(world.places).business(None).project(None).seat(role)


def refusal(world):
    with pytest.raises(errors.InvalidConfiguration) as refused:
        loading.load(world.places)
    return refused.value


def test_init_needs_no_flags_and_never_overwrites(stopped):
    world, config = stopped, stopped.places.config
    world.business_file.unlink()
    edited = put(world, ROLE, "title", "Mine")
    outcome = world.busctl("init", "--json").json
    assert outcome["written"] == [str(config / "businesses" / "shop.json")]
    assert str(edited) in outcome["kept"]
    assert seat(world).definition.title == "Mine"

    business = loading.load(world.places).business("shop")
    assert business.project("shop").root == world.project
    assert business.arbiters == {"delivery": "pm", "technical": "cto"}
    written = json.loads(business.path.read_text())
    assert written["vars"] == {}
    assert {role: instance["reporting"] for role, instance in written["roles"].items()} == {
        "pm": {"proposePolicyAs": "S3"},
        "cto": {"proposePolicyAs": "S4"},
        "coder": {"proposePolicyAs": "S1", "reportOperationalSignal": True},
        "reviewer": {"reportIndependentAudit": True},
    }
    for flags in (("--business", "../up"), ("--project", world.root / "nowhere")):
        result = world.busctl("init", *flags, "--json")
        assert (result.returncode, flags[0] in result.json["message"]) == (1, True)


def test_the_shipped_roles_have_their_authority_and_all_else_is_gated(stopped):
    assert len(set(ACTIONS)) == 23
    for role, within, cross in (
        ("pm", "task.create task.assign task.schedule task.close", "task.priority.change"),
        (
            "cto",
            "review.request task.update.assigned decision.resolve.technical",
            "task.scope.change",
        ),
        (
            "coder",
            "task.update.assigned git.push.working review.request",
            "task.reassign task.scope.change",
        ),
        ("reviewer", "review.verdict task.update.assigned", ""),
    ):
        found = seat(stopped, role)
        assert {action: found.class_of(action) for action in ACTIONS} == (
            dict.fromkeys(ACTIONS, "gated")
            | dict.fromkeys([*within.split(), "message.send"], "within-role")
            | dict.fromkeys(cross.split(), "cross-role")
        )
        assert found.definition.contract


MISTAKES = [
    (SYSTEM, "configVersion", 2, "upgrade"),
    (SYSTEM, "configVersion", True, "upgrade"),
    (SYSTEM, "dataRoot", "relative/path", "starts with /"),
    (SYSTEM, "execution/speed", "fast", "Remove it"),
    (SYSTEM, "model", "big", "Move it to the business or project or agent layer"),
    (ROLE, "roleVersion", 3, "Set it"),
    (ROLE, "name", "hacker", "Set it to 'coder'"),
    (ROLE, "holders", 2, "Remove it"),
    (ROLE, "title", GONE, "Add it"),
    (ROLE, "tools", ["read", "read"], "Keep one"),
    (ROLE, "tools", ["teleport"], "one of bash"),
    (ROLE, "network", "wide", "api-only, none, open"),
    (ROLE, "contract", "roles/absent.md", "Write roles/coder.md"),
    (ROLE, "contract", "roles/../contracts/team.md", "Write roles/coder.md"),
    (ROLE, "contract", "roles/pm.json", "Write roles/coder.md"),
    (ROLE, "authority/withinRole", ["task.invent"], "Use one of task.create"),
    (ROLE, "authority/gated", [], "Remove it"),
    (ROLE, "authority", {"withinRole": ["task.close"], "crossRole": ["task.close"]}, "one class"),
    (ROLE, "credentials", [{"service": "gitea", "scopes": [], "file": "/t"}], "Remove it"),
    (BUSINESS, "businessVersion", 2, "one of 1"),
    (BUSINESS, "id", "other", "Set it to 'acme'"),
    (BUSINESS, "human", GONE, "Add it"),
    (BUSINESS, "roles", {}, "Add at least one"),
    (BUSINESS, "roles/human", {"definition": "pm"}, "Choose another"),
    (BUSINESS, "roles/coder/definition", "codr", "use one of coder"),
    (BUSINESS, "arbiters/delivery", "boss", "Use one of pm, cto"),
    (BUSINESS, "projects/shop/root", "/proc/self/nowhere", "correct the path"),
    (BUSINESS, "projects/shop/root", "/" + "a" * 300, "correct the path"),
    (ROLE, "contract", f"roles/{'a' * 300}.md", "Write roles/coder.md"),
    (BUSINESS, "projects/shop/root", "shop", "starts with /"),
    (BUSINESS, "roles/coder/reporting/proposePolicyAs", "S5", "one of S1, S3, S4"),
    (BUSINESS, "roles/coder/reporting/mutatePolicy", True, "Remove it"),
    (BUSINESS, "roles/coder/reporting", {"reportIndependentAudit": False}, "leave it out"),
    (BUSINESS, "vars/modle", "big", "use one of model"),
    (BUSINESS, "vars/model", "two words", "without spaces"),
    (BUSINESS, "vars/dataRoot", "/data", "Move it to the system layer"),
    (BUSINESS, "vars/decisions.approvalTtl", "a day", "such as 90s"),
    (BUSINESS, "vars/tracker.baseUrl", "localhost", "such as https://"),
    (BUSINESS, "vars/sandbox.env", ["A=b"], "variable's name"),
    (BUSINESS, "roles/coder/vars/tracker.kind", "local", "Move it to the business layer"),
    (PROJECT, "projectVersion", GONE, "Add it"),
    (PROJECT, "roles/codr", {"vars": {}}, "Use one of pm, cto"),
    (PROJECT, "roles/coder/reporting", {}, "Remove it"),
    (PROJECT, "vars/authority", ["deploy"], "Remove it"),
    (PROJECT, "vars/sandbox.writable", ["/"], "Move it to the business or agent layer"),
    (PROJECT, "roles/coder/vars/command", ["sh"], "Move it to the business or agent layer"),
]


@pytest.mark.parametrize(("file", "place", "value", "fix"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_a_mistake_is_refused_with_its_file_its_field_and_the_fix(stopped, file, place, value, fix):
    path = put(stopped, file, place, value)
    refused = refusal(stopped)
    assert refused.message.startswith(f"{path}: `{place.replace('/', '.')}")
    assert fix in refused.message
    assert refused.details["file"] == str(path)


def test_no_role_can_list_a_gated_only_action(stopped):
    for class_ in ("withinRole", "crossRole"):
        for action in GATED_ONLY.split():
            put(stopped, ROLE, "authority", {class_: [action]})
            assert f"{action!r} always needs the human" in refusal(stopped).message


def test_a_contract_cannot_be_a_link_out_of_the_roles(stopped):
    contract = stopped.places.config / "roles" / "coder.md"
    contract.symlink_to(contract.rename(stopped.project / "coder.md"))
    assert "`contract`" in refusal(stopped).message


def test_a_loop_of_links_is_refused(stopped):
    loop = stopped.places.config / "roles" / "loop.md"
    loop.symlink_to(loop)
    put(stopped, SYSTEM, "dataRoot", str(loop))
    assert "`dataRoot`" in refusal(stopped).message
    put(stopped, ROLE, "contract", "roles/loop.md")
    assert "`contract`" in refusal(stopped).message


def test_a_version_one_role_is_a_ceiling_with_no_authority(stopped):
    roles = stopped.places.config / "roles"
    scout = {"roleVersion": 1, "name": "scout", "tools": ["read"], "network": "none"}
    (roles / "scout.json").write_text(json.dumps(scout))
    (roles / "merge-policy.json").write_text('{"policyVersion": 1}')
    put(stopped, BUSINESS, "roles/scout", {"definition": "scout"})
    found = seat(stopped, "scout")
    assert (found.variables["tools"], found.variables["network"]) == (["read"], "none")
    assert found.class_of("message.send") == "gated"

    put(stopped, BUSINESS, "roles/scout/definition", "merge-policy")
    assert "`roles.scout.definition`" in refusal(stopped).message
    put(stopped, "roles/scout.json", "authority", {"withinRole": ["message.send"]})
    assert "scout.json: `authority`" in refusal(stopped).message


def test_a_file_from_another_editor_is_read_and_a_broken_one_is_named(stopped):
    file, before = stopped.business_file, loading.load(stopped.places)
    text = file.read_bytes()
    file.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    file.with_name(".#acme.json").write_text("an editor's lock")
    assert loading.load(stopped.places) == before

    for content, said in (
        (text.replace(b'"vars": {}', b'"vars": {}, "vars": {}'), "`vars`: it is set twice"),
        (text.replace(b'"vars": {}', b'"vars": {"model": "a",}'), "line 14"),
        (text.replace(b"operator", b"op\xe9rateur"), "Save it as UTF-8"),
        (text.replace(b"operator", rb"\ud83d"), "Correct it"),
        (b"", "the file is empty"),
        (b"[]", "Give an object"),
    ):
        file.write_bytes(content)
        message = refusal(stopped).message
        assert (message.startswith(str(file)), said in message) == (True, True), message
    for missing in (file, stopped.places.config / SYSTEM):
        missing.unlink()
        assert "busctl init" in refusal(stopped).message


def test_a_project_file_that_cannot_be_read_does_not_lift_its_limits(stopped):
    file = put(stopped, PROJECT, "vars/authority", [])
    file.unlink()
    file.symlink_to("moved.json")
    assert refusal(stopped).details["file"] == str(file)


def test_the_most_specific_layer_sets_a_plain_value_and_is_named(stopped):
    assert seat(stopped).provenance["harness"] == "default"
    for file, place, layer in (
        (BUSINESS, "vars", "business"),
        (PROJECT, "vars", "project"),
        (BUSINESS, "roles/coder/vars", "agent"),
    ):
        put(stopped, file, f"{place}/harness", f"of-{layer}")
        found = seat(stopped)
        assert (found.variables["harness"], found.provenance["harness"]) == (f"of-{layer}", layer)
    assert seat(stopped, "pm").variables["harness"] == "of-project"


def test_limits_only_narrow_and_protected_branches_only_grow(stopped):
    shared = {"network": "open", "limits.writesPerSecond": 500, "git.protectedBranches": ["live"]}
    put(stopped, BUSINESS, "vars", shared)
    put(stopped, PROJECT, "vars", {"tools": ["read", "bash", "web"], "git.protectedBranches": []})
    narrowed = {"network": "none", "authority": ["message.send", "task.reassign", "task.close"]}
    put(stopped, PROJECT, "roles/coder/vars", narrowed)
    widened = {
        "tools": ["read", "write"],
        "network": "open",
        "authority": ["message.send", "task.reassign", "git.push.working"],
        "limits.writesPerSecond": 0,
    }
    put(stopped, BUSINESS, "roles/coder/vars", widened)

    found = seat(stopped)
    assert found.classes == {"message.send": "within-role", "task.reassign": "cross-role"}
    for key, value, layer in (
        ("tools", ["read"], "agent"),
        ("network", "none", "project"),
        ("limits.writesPerSecond", 500, "business"),
        ("git.protectedBranches", ["main", "master", "live"], "default+business"),
    ):
        assert (found.variables[key], found.provenance[key]) == (value, layer)
    assert seat(stopped, "pm").variables["network"] == "api-only"


def test_a_credential_is_a_reference_and_a_pasted_secret_is_not_repeated(stopped):
    place, secret = "roles/coder/credentials/gitea", "s3cr3t-value"
    for wrong in (
        secret,
        {"token": secret},
        {"file": secret},
        {"env": secret},
        {},
        {"file": "/t", "env": "T"},
    ):
        put(stopped, BUSINESS, place, wrong)
        message = refusal(stopped).message
        assert "`roles.coder.credentials.gitea" in message
        assert secret not in message
    for right in ({"file": "/keys/gitea"}, {"env": "GITEA_TOKEN"}):
        put(stopped, BUSINESS, place, right)
        assert seat(stopped).credentials == {"gitea": Reference(**right)}


def test_a_credential_file_is_private_regular_and_out_of_the_agents_reach(stopped):
    outside = loading.load(stopped.places).worked_in()

    def token(path, mode=0o600):
        path.parent.mkdir(exist_ok=True)
        path.write_text("s3cr3t\n")
        path.chmod(mode)
        return path

    home = stopped.home
    assert credentials.read(Reference(str(token(home / "good"))), "gitea", outside) == "s3cr3t"
    (home / "link").symlink_to(home / "good")
    (home / "door").symlink_to(stopped.project)
    for path, said in (
        (home / "absent", "cannot be found"),
        (token(home / "open", 0o640), "chmod 600"),
        (home / "link", "not a regular file"),
        (home, "not a regular file"),
        (token(stopped.project / "token"), "lies inside"),
        (home / "door" / "token", "lies inside"),
        (token(stopped.places.data / "token"), "lies inside"),
    ):
        with pytest.raises(errors.InvalidConfiguration, match=said):
            credentials.check(Reference(str(path)), "gitea", outside)
    with pytest.raises(errors.InvalidConfiguration, match='"file"'):
        credentials.check(Reference(env="MOSAIC_TEST_UNSET"), "gitea", outside)


def test_a_refused_reload_is_recorded_and_the_last_valid_set_stays(world, coder):
    put(world, ROLE, "authority", {})
    put(world, BUSINESS, "vars/modle", "big")
    assert world.desk.status().reload_needed
    result = world.busctl("reload", "--json")
    assert (result.returncode, result.json["error"]) == (1, "InvalidConfiguration")
    (event,) = world.events("config.refused")
    assert event.body == {"file": str(world.business_file), "reason": "unknown-key"}
    assert coder.act("git.push.working", "cart").class_ == "within-role"

    put(world, BUSINESS, "vars", {})
    put(world, SYSTEM, "dataRoot", str(world.root / "moved"))
    world.daemon.send_signal(signal.SIGHUP)
    assert world.wait_for("config.refused", count=2).body["reason"] == "needs-restart"

    put(world, SYSTEM, "dataRoot", GONE)
    assert world.busctl("reload").returncode == 0
    assert coder.who_am_i().within_role == []
    assert not world.desk.status().reload_needed


def test_an_invalid_file_stops_the_start_and_is_recorded_under_the_data_root(stopped):
    put(stopped, SYSTEM, "dataRoot", "~/records")
    put(stopped, ROLE, "network", "wide")
    result = stopped.execute("mosaic-busd")
    assert (result.returncode, "coder.json: `network`" in result.stderr) == (1, True)
    file = stopped.home / "records" / "bus" / "bus.sqlite"
    assert stopped.sql("SELECT kind FROM events", file=file) == [("config.refused",)]
