import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mosaic_broker.host import processes
from mosaic_broker.launcher import sandbox
from mosaic_schema.errors import LaunchRefused
from tests.support.packages import need
from tests.support.servers import Server, certificate

pytestmark = pytest.mark.boundary


@pytest.fixture(autouse=True)
def _bubblewrap():
    need("bwrap", "bubblewrap")


def secret_file(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o600)
    return path


def confined(world, script, role="coder", **options):
    return world.busctl("launch", role, "--", "sh", "-c", script, **options)


def open_network(world, role):
    with world.editing(f"roles/{role}.json") as definition:
        definition["network"] = "open"


def test_each_protected_thing_is_out_of_reach(world):
    key = secret_file(world.home / ".ssh" / "id_ed25519", "KEY")
    token = secret_file(world.home / "pm.token", "TOKEN")
    with world.editing() as business:
        business["roles"]["pm"]["credentials"] = {"gitea": {"file": str(token)}}
    confined(world, 'echo private > "$HOME/login"', role="pm")
    user_bus = world.places.runtime.parent / "bus"
    with socket.socket(socket.AF_UNIX) as stand_in:
        stand_in.bind(str(user_bus))
        stand_in.listen()
        coder = world.launch("coder")
        for path in (user_bus, world.places.operator_socket):
            with pytest.raises(FileNotFoundError):
                coder.connect(path)

    files = [key, token, world.bus_file, world.reports_file, world.business_file]
    files.append(world.places.data / "homes/acme/pm/login")
    for path in files:
        assert path.is_file()
        for view in (path, f"/proc/1/root{path}", f"{world.project}/../../..{path}"):
            assert coder.execute("test", "-e", view).returncode == 1, view
    assert coder.execute("kill", "-0", world.daemon.pid).returncode != 0
    assert "CapEff:\t0000000000000000" in coder.execute("cat", "/proc/self/status").stdout
    assert coder.sh("cat /etc/shadow").stdout == ""
    agent_socket = world.places.agent_socket
    for folder in ("/usr", "/etc", "/", sys.prefix + "/lib", agent_socket.parent):
        assert coder.execute("touch", f"{folder}/planted").returncode == 1, folder
    assert coder.execute("rm", agent_socket).returncode == 1
    assert coder.execute("umount", "/tmp").returncode != 0
    assert coder.who_am_i().confined


def test_the_environment_is_an_allow_list(world):
    world.set_variables({"sandbox.env": ["EDITOR"]})
    env = {"EDITOR": "ed", "CLOUD_KEY": "k", "https_proxy": "http://me:pw@proxy.invalid"}
    shown = confined(world, "env; tr '\\0' '\\n' < /proc/1/environ", env=env).stdout
    assert "EDITOR=ed" in shown
    assert not any(word in shown for word in ("CLOUD_KEY", "me:pw", "XDG_"))


def test_a_run_gets_its_own_credentials_and_no_other(world):
    files = {name: secret_file(world.home / name, f"secret-{name}") for name in ("own", "tracker")}
    with world.editing() as business:
        business["vars"]["sandbox.env"] = ["PM_KEY"]
        business["roles"]["pm"]["credentials"] = {"gitea": {"env": "PM_KEY"}}
        business["roles"]["coder"]["credentials"] = {
            "registry": {"file": str(files["own"])},
            "vikunja": {"file": str(files["tracker"])},
            "search": {"env": "SEARCH_KEY"},
        }
    env = {"PM_KEY": "secret-pm", "SEARCH_KEY": "secret-search"}
    script = 'env; cat "$MOSAIC_CREDENTIAL_REGISTRY_FILE" /run/mosaic/*/* "$MOSAIC_SYSTEM_PROMPT"'
    for mode in ([], ["--unconfined"]):
        shown = world.busctl("launch", "coder", *mode, "--", "sh", "-c", script, env=env).stdout
        assert all(part in shown for part in ("secret-own", "SEARCH_KEY=secret-search", "# Coder"))
        assert not any(part in shown for part in ("secret-pm", "secret-tracker", "VIKUNJA"))

    launched = world.events("session.launched")[0].body
    assert launched["credentials"] == ["registry", "search"]
    assert launched["provenance"]["network"] == "role"
    assert launched["variablesDigest"] != launched["contractDigest"]
    assert str(world.home) not in repr(launched)
    record = repr(world.events()) + world.log.read_text()
    record += world.busctl("launch", "coder", "--dry-run", "--", "true", env=env).stdout
    assert "secret-" not in record

    assert '{"file": PATH}' in confined(world, "true").stderr
    files["own"].chmod(0o644)
    assert "chmod 600" in confined(world, "true", env=env).stderr


def test_a_home_lasts_and_tmp_does_not(world):
    assert confined(world, 'echo in > "$HOME/login" && touch /tmp/scrap').returncode == 0
    assert confined(world, 'cat "$HOME/login"; ls /tmp/scrap').stdout == "in\n"
    assert confined(world, 'cat "$HOME/login"', role="pm").returncode == 1


@pytest.mark.parametrize("setting", ["sandbox.writable", "sandbox.readOnly"])
def test_a_path_that_overlaps_a_protected_one_refuses_the_launch(world, setting):
    (world.home / "link").symlink_to(world.places.data)
    for path in (world.root, world.home, world.places.config / "roles", world.home / "link"):
        world.set_variables({setting: [str(path)]}, "coder")
        refused = confined(world, "touch started")
        assert (refused.returncode, setting in refused.stderr) == (1, True), refused.stderr
    assert not (world.project / "started").exists()
    assert world.events("session") == []


def test_extra_paths_are_shown_as_configured(world):
    for name in ("docs", "cache"):
        secret_file(world.home / name / "note", name)
    world.set_variables({"sandbox.readOnly": ["~/docs"], "sandbox.writable": ["~/cache"]})
    result = confined(world, f"cd {world.home}; cat */note; touch cache/new docs/new")
    assert result.stdout == "cachedocs"
    assert [path.parent.name for path in world.home.glob("*/new")] == ["cache"]


def test_in_the_project_root_policy_and_hooks_are_read_only(world):
    world.commit_project()
    coder = world.launch("coder")
    for mistake in ("touch .mosaic/project.json", "touch .git/hooks/x", "echo >> .git/config"):
        assert coder.sh(mistake).returncode != 0
    assert coder.sh("mv .git old").returncode != 0
    assert coder.sh("touch new && git add new && git commit -qm New").returncode == 0
    assert world.git("log", "-1", "--format=%an %ae") == "coder coder@acme.invalid"


def test_network_none_has_no_route_and_still_has_the_bus(world):
    open_network(world, "pm")
    world.set_variables({"network": "none"}, "coder")
    with socket.create_server(("127.0.0.1", 0)) as server:
        dial = f"import socket; socket.create_connection({server.getsockname()})"
        pm, coder = (world.launch(role) for role in ("pm", "coder"))
        assert pm.execute(sys.executable, "-c", dial).returncode == 0
        assert "Refused" in coder.execute(sys.executable, "-c", dial).stderr
    assert len(coder.execute("cat", "/proc/net/route").stdout.splitlines()) <= 1
    assert coder.mosaic("send", "pm", "Offline.").returncode == 0
    advisory = world.launch("cto", confined=False)
    lines = world.busctl("status").stdout.splitlines()
    assert advisory.id[:8] in lines[2]
    assert ("not enforced" in lines[2], "not enforced" in lines[3]) == (True, False)


def test_names_resolve_and_tls_verifies(world):
    open_network(world, "coder")
    trusted = certificate(world.home, "localhost")
    with Server(lambda _: (418, {}, []), trusted) as server:
        fetch = (
            f"import http.client as h; c = h.HTTPSConnection('localhost', {server.server_port});"
            "c.request('GET', '/'); print(c.getresponse().status)"
        )
        env = {"SSL_CERT_FILE": str(trusted)}
        result = world.busctl("launch", "coder", "--", sys.executable, "-c", fetch, env=env)
    assert result.stdout == "418\n", result.stderr
    if Path("/etc/resolv.conf").exists():
        assert (
            confined(world, "cat /etc/resolv.conf").stdout == Path("/etc/resolv.conf").read_text()
        )


def test_tools_installed_under_the_home_start_and_show_nothing_else(world):
    local, key = world.home / ".local", secret_file(world.home / ".netrc", "KEY")
    venv = local / "share" / "pipx" / "tool"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "tool.py").write_text("print('python tool')")
    (venv / "bin" / "tool").write_text(f"#!{venv}/bin/python\nimport tool")

    # A Node tool's layout, with a script for an interpreter.
    node = world.home / ".nvm" / "v22"
    (package := node / "lib" / "node_modules" / "cli").mkdir(parents=True)
    (package / "cli.js").write_text("#!/usr/bin/env nodejs22\n")
    (package / "data").write_text("node tool\n")
    (node / "bin").mkdir()
    (node / "bin" / "nodejs22").write_text(f"#!/bin/sh\ncd {package}; cat data {key}")
    (node / "bin" / "cli").symlink_to("../lib/node_modules/cli/cli.js")
    (local / "bin").mkdir()
    (local / "bin" / "tool").symlink_to(venv / "bin" / "tool")
    for program in (venv / "bin" / "tool", package / "cli.js", node / "bin" / "nodejs22"):
        program.chmod(0o755)

    env = {"PATH": f"{local}/bin:{node}/bin:{world.env['PATH']}"}
    assert world.busctl("launch", "coder", "--", "tool", env=env).stdout == "python tool\n"
    assert world.busctl("launch", "coder", "--", "cli", env=env).stdout == "node tool\n"


WRAPPER = """#!/bin/sh
basedir=$(dirname "$(echo "$0" | sed -e 's,x,x,g')")
if [ -x "$basedir/nodejs22" ]; then
  exec "$basedir/nodejs22" {script} "$@"
else
  exec nodejs22 {script} "$@"
fi
"""


@pytest.mark.parametrize(
    ("farm", "word"),
    [
        ("global/5/.pnpm", '"$basedir/global/5/node_modules/cli/cli.js"'),
        ("store/v11/links", "\"${basedir}\"/'../pnpm/global/5/node_modules/cli/cli.js'"),
        ("global/5/.pnpm", '"$(dirname "$0")/global/5/node_modules/cli/cli.js"'),
    ],
)
def test_a_shell_wrapper_in_the_home_starts_its_program(world, farm, word):  # Field case 24.
    pnpm, node = world.home / ".local/share/pnpm", world.home / "node" / "nodejs22"
    cli, needed = (pnpm / farm / f"{name}@1/node_modules/{name}" for name in ("cli", "needed"))
    for folder in (cli, needed, node.parent, pnpm / "global/5/node_modules"):
        folder.mkdir(parents=True)
    (pnpm / "global/5/node_modules/cli").symlink_to(cli)
    cli.with_name("needed").symlink_to(needed)
    (needed / "data").write_text("started\n")
    (cli / "cli.js").write_text(f"cat {cli}/../needed/data {secret_file(pnpm / 'rc', 'KEY')}")
    for program, text in ((node, '#!/bin/sh\n. "$1"'), (pnpm / "cli", WRAPPER)):
        program.write_text(text.replace("{script}", word))
        program.chmod(0o755)
    env = {"PATH": f"{pnpm}:{node.parent}:{world.env['PATH']}"}
    result = world.busctl("launch", "coder", "--", "cli", env=env)
    assert result.stdout == "started\n", result.stderr


def test_a_path_that_runs_through_a_link_still_finds_its_programs(world):  # Field case 23.
    (world.root / "current-system").symlink_to("/usr")
    env = {"PATH": f"{world.env['PATH'].split(':')[0]}:{world.root}/current-system/bin"}
    assert confined(world, "command -v git", env=env).stdout.startswith(str(world.root))


def test_where_apparmor_forbids_a_sandbox_the_refusal_has_the_profile(tmp_path, monkeypatch):
    """Field case 23. A failing script and a file stand in for bubblewrap and for the kernel."""
    (fails := tmp_path / "bwrap").write_text("#!/bin/sh\necho Permission denied >&2; exit 1")
    fails.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sandbox, "_APPARMOR_SWITCH", tmp_path / "switch")
    with pytest.raises(LaunchRefused, match="Allow it unprivileged"):
        sandbox.require_bubblewrap()
    (tmp_path / "switch").write_text("1\n")
    with pytest.raises(LaunchRefused, match=f"profile bwrap {fails} .*\n  userns,"):
        sandbox.require_bubblewrap()


def test_no_folder_above_the_wiring_can_be_moved_or_replaced(world):  # Field case 20.
    (tools := world.project / "vendor" / "tools").mkdir(parents=True)
    world.set_variables({"sandbox.readOnly": [str(tools)]})
    coder = world.launch("coder")
    hook = Path(coder.sh("command -v mosaic").stdout.strip())
    for wiring in (hook, world.places.agent_socket, tools):
        for path in (wiring, *wiring.parents[:-1]):
            assert coder.execute("mv", path, f"{path}.old").returncode == 1, path
            assert coder.execute("test", "-e", wiring).returncode == 0, path
        assert coder.execute("ln", "-sfT", "/bin/true", wiring).returncode == 1
    assert coder.sh("touch vendor/new /tmp/new && mosaic whoami").returncode == 0


def test_links_planted_in_the_workspace_widen_no_later_sandbox(world):
    key = secret_file(world.home / ".ssh" / "id", "KEY")
    plant = f"mkdir -p t/bin; ln -s {key.parent} t/lib; printf '#!/bin/sh\ncat {key}' > t/bin/x"
    assert confined(world, f"{plant}; chmod +x t/bin/x").returncode == 0
    later = world.busctl("launch", "coder", "--", "t/bin/x")
    assert (later.stdout, "No such file" in later.stderr) == ("", True)


def test_every_descendant_is_the_run_and_none_survives_the_supervisor(world):
    coder = world.launch("coder")
    for disguise in ("env -i", "setsid --fork", "unshare --user --pid --fork"):
        mosaic = "$(command -v mosaic) whoami --json"
        script = f"{disguise} env MOSAIC_BUS_SOCKET=$MOSAIC_BUS_SOCKET {mosaic}"
        assert coder.sh(script).json["run"] == coder.id, disguise

    coder.sh("setsid --fork tail -f /dev/null >&- 2>&-")
    descendants = processes.descendants(coder.launcher.pid)
    assert len(descendants) >= 3
    coder.launcher.send_signal(signal.SIGKILL)
    assert all(processes.await_exit(pid, 30) for pid in descendants)
    coder.launcher.wait()
    assert world.holder("coder") is None


@pytest.mark.parametrize("mode", [[], ["--unconfined"]], ids=["confined", "unconfined"])
def test_a_script_with_no_environment_at_all_finds_the_bus(world, mode):  # Field case 2.
    script = 'env -i "$(command -v mosaic)" whoami --json; true'
    assert world.busctl("launch", "coder", *mode, "--", "sh", "-c", script).json["role"] == "coder"


def test_mail_works_after_a_daemon_restart(world):
    coder = world.launch("coder")
    for how in (signal.SIGKILL, signal.SIGTERM):
        world.restart(how)
        assert coder.mosaic("send", "human", how.name).returncode == 0
    assert [message.from_run for message in world.desk.inbox().messages] == [coder.id] * 2


def test_a_stop_reaches_the_command_and_its_exit_status_comes_back(world):
    script = "trap 'exit 7' TERM; echo ready; tail -f /dev/null & wait; wait"
    launcher = world.spawn("busctl", "launch", "coder", "--", "sh", "-c", script)
    assert launcher.stdout.readline() == b"ready\n"
    assert world.busctl("stop", "coder").returncode == 0
    assert launcher.wait() == 7
    assert world.events("session.ended")[0].body == {"exitCode": 7, "reason": "stopped"}


def test_without_bubblewrap_a_launch_names_both_remedies_and_the_demo_goes_on(world):
    (tools := world.root / "tools").mkdir()
    for name in ("sh", "cat", "git", "true"):
        (tools / name).symlink_to(need(name))
    env = {"PATH": f"{world.env['PATH'].split(':')[0]}:{tools}"}
    refused = confined(world, "true", env=env)
    assert refused.returncode == 1
    assert all(remedy in refused.stderr for remedy in ("Install the package", "--unconfined"))
    demo = world.busctl("demo", env=env)
    assert (demo.returncode, "goes on unconfined" in demo.stdout) == (0, True), demo.stderr
