"""`busctl check`, `config` and `resolve-role`, and the page that describes the files."""

import json
import re
from pathlib import Path

from mosaic_broker.config import loading

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"
SECRET = "tok-3f9a1c"


def bind(world, role, **references):
    with world.editing() as business:
        business["roles"][role]["credentials"] = references


def token(folder, mode=0o600):
    path = folder / "forge.token"
    path.write_text(SECRET)
    path.chmod(mode)
    return {"file": str(path)}


def test_check_names_the_file_the_field_and_the_fix(stopped):
    stopped.set_variables({"modle": "large"}, "coder")
    result = stopped.busctl("check")
    assert result.returncode == 1
    assert f"{stopped.business_file}: `roles.coder.vars.modle`" in result.stderr
    assert "use one of model" in result.stderr


def test_check_lists_every_bad_credential(stopped):
    bind(stopped, "coder", gitea=token(stopped.home, 0o644))
    bind(stopped, "pm", gitea=token(stopped.project))
    with stopped.editing() as business:
        business["notifications"] = {"phone": {"file": str(stopped.home / "absent")}}
    result = stopped.busctl("check", "--json")
    assert (result.returncode, result.json["error"]) == (1, "InvalidConfiguration")
    absent, inside, exposed = result.json["message"].split("\n")
    assert re.search("acme.json: `notifications.phone`.*cannot be found", absent)
    assert re.search("`roles.pm.credentials.gitea`.*Move it", inside)
    assert re.search("`roles.coder.credentials.gitea`.*chmod 600", exposed)
    assert SECRET not in result.stdout


def test_a_variable_that_this_shell_lacks_is_only_a_warning(stopped):
    bind(stopped, "coder", gitea={"env": "HERE"}, vikunja={"env": "ELSEWHERE"})
    result = stopped.busctl("check", "--json", env={"HERE": SECRET})
    assert result.returncode == 0
    [warning] = result.json["warnings"]
    assert "$ELSEWHERE" in warning


def test_config_shows_each_layer_and_no_way_to_a_secret(stopped):
    stopped.set_variables({"model": "small", "thinking": "low"})
    stopped.set_variables({"model": "large"}, "coder")
    (stopped.project / ".mosaic").mkdir()
    project = {"projectVersion": 1, "vars": {"network": "none"}}
    (stopped.project / ".mosaic" / "project.json").write_text(json.dumps(project))
    bind(stopped, "coder", gitea=token(stopped.home), vikunja={"env": "TRACKER"})
    shown = stopped.busctl("config", "coder", "--json", env={"TRACKER": SECRET})
    layers = {key: found["layer"] for key, found in shown.json["variables"].items()}
    expected = {"workspace": "default", "environment": "system", "tools": "role"}
    expected |= {"thinking": "business", "network": "project", "model": "agent"}
    assert layers.items() >= expected.items()
    drawn = stopped.busctl("config", "coder", env={"TRACKER": SECRET}).stdout
    for row in ('model +agent +"large"', "gitea +file +daemon", "vikunja +env +daemon"):
        assert re.search(row, drawn)
    assert not re.search(f"{SECRET}|forge.token|TRACKER", drawn + shown.stdout)


def test_an_instance_resolves_to_its_narrowed_limits(stopped):
    stopped.set_variables({"tools": ["read", "ls", "web"], "network": "none"}, "coder")
    assert stopped.busctl("resolve-role", "coder").stdout.splitlines() == [
        "MOSAIC_ROLE_TOOLS=read,ls",
        "MOSAIC_ROLE_NETWORK=none",
        f"MOSAIC_ROLE_CONTRACT={stopped.places.config}/roles/coder.md",
    ]


def test_a_version_one_definition_has_no_contract(stopped):
    role = {"roleVersion": 1, "name": "scout", "tools": ["read"], "network": "open"}
    (stopped.places.config / "roles" / "scout.json").write_text(json.dumps(role))
    lines = stopped.busctl("resolve-role", "scout").stdout
    assert lines == "MOSAIC_ROLE_TOOLS=read\nMOSAIC_ROLE_NETWORK=open\n"
    assert "reviewer, scout" in stopped.busctl("resolve-role", "scuot").stderr


def test_a_shell_reads_the_lines_of_a_file_in_an_awkward_folder(stopped):
    folder = stopped.places.config.rename(stopped.root / "Jo's $HOME; files")
    script = 'eval "$(busctl resolve-role "$1")" && printf %s "$MOSAIC_ROLE_CONTRACT"'
    result = stopped.execute("sh", "-c", script, "sh", folder / "roles" / "pm.json")
    assert result.stdout == str(folder / "roles" / "pm.md")


def test_a_policy_file_is_not_a_role(stopped):
    (stopped.places.config / "roles" / "conductor-policy.json").write_text('{"policyVersion": 1}')
    result = stopped.busctl("resolve-role", "conductor-policy")
    assert (result.returncode, result.stdout) == (1, "")
    assert "a policy file" in result.stderr


def test_the_examples_on_the_page_load(stopped):
    text = PAGE.read_text().replace("~/src/shop", str(stopped.project))
    text = text.replace("~/mosaic-data", str(stopped.places.data))
    (stopped.project / ".mosaic").mkdir()
    config = stopped.places.config
    files = [config / "config.json", config / "roles" / "coder.json", stopped.business_file]
    files.append(stopped.project / ".mosaic" / "project.json")
    for path, example in zip(files, re.findall(r"```json\n(.*?)```", text, re.S), strict=True):
        path.write_text(example)
    seat = loading.load(stopped.places).business("acme").project("shop").seat("coder")
    assert seat.variables["git.protectedBranches"] == ["main", "master", "release/*"]
