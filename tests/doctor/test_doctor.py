"""`busctl doctor`."""

import socket
from pathlib import Path

import pytest

from mosaic_broker.doctor import machine
from mosaic_broker.host import service
from mosaic_broker.host.places import private_folder
from tests.support.packages import need

MOUNTS = """\
/dev/sda1 / ext4 rw 0 0
nas:/home /home nfs4 rw 0 0
/dev/sdb1 /home/you/local\\040disk xfs rw 0 0
you@nas: /mnt/far fuse.sshfs rw 0 0
tmpfs /tmp tmpfs rw 0 0
"""


def at(level, result):
    findings = result.json["findings"]
    assert all(finding["fix"] for finding in findings if finding["level"] != "ok")
    return {f["check"]: f"{f['message']} {f['fix']}" for f in findings if f["level"] == level}


def test_a_sound_installation_passes_and_is_told_who_the_operator_is(world):
    need("bwrap", "bubblewrap")
    result = world.busctl("doctor", "--json")
    assert (result.returncode, at("fail", result)) == (0, {})
    assert at("ok", result).keys() >= {"bubblewrap", "path", "permissions", "daemon"}
    assert "coder (gitea, vikunja)" in at("info", result)["credentials"]
    assert "outside a run counts as the operator" in at("info", result)["operator"]


def test_warnings_do_not_fail(stopped):
    tools = private_folder(stopped.root / "bin")
    (tools / "bwrap").symlink_to(need("bwrap", "bubblewrap"))
    (tools / "busctl").symlink_to(need("true", "coreutils"))
    service.install(service.unit_folder(stopped.places), Path("/opt/old/mosaic-busd"), {})
    busctl = service.installed_script("busctl")
    result = stopped.execute(busctl, "doctor", "--json", env={"PATH": str(tools)})
    assert result.returncode == 0
    assert at("warn", result).keys() >= {"tmux", "path", "daemon", "service"}
    assert f"Put {busctl.parent} first" in at("warn", result)["path"]


def test_each_failure_is_reported_with_its_fix(stopped):
    stopped.business_file.write_text("{")
    private_folder(stopped.places.data / "bus").chmod(0o755)
    busctl = service.installed_script("busctl")
    result = stopped.execute(busctl, "doctor", "--json", env={"PATH": str(stopped.home)})
    failed = at("fail", result)
    assert (result.returncode, result.json["error"]) == (1, "Unhealthy")
    assert failed.keys() == {"bubblewrap", "configuration", "permissions"}
    assert "Install the package bubblewrap" in failed["bubblewrap"]
    assert f"chmod go-rwx {stopped.places.data}/bus" in failed["permissions"]


def test_an_exposed_credential_fails_and_is_not_shown(stopped):
    token = stopped.home / "token"
    token.write_text("tok-3f9a1c")
    token.chmod(0o644)
    with stopped.editing() as business:
        business["roles"]["coder"]["credentials"] = {"gitea": {"file": str(token)}}
    result = stopped.busctl("doctor")
    assert result.returncode == 1
    assert "Fix: Run `chmod 600`" in result.stdout
    assert "tok-3f9a1c" not in result.stdout + result.stderr


def test_a_silent_daemon_does_not_hang_the_doctor(stopped):
    private_folder(stopped.places.operator_socket.parent)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(stopped.places.operator_socket))
        silent.listen()
        [finding] = machine.daemon(stopped.places, seconds=0.1)
    assert finding.level == "fail"


@pytest.mark.parametrize(
    ("root", "level"),
    [
        ("/home/you/data", "fail"),
        ("/home/you/local disk/data", "ok"),
        ("/homestead", "ok"),
        ("/mnt/far", "fail"),
        ("/tmp/data", "warn"),
    ],
)
def test_the_nearest_mount_decides_whether_the_data_is_safe(root, level):
    assert [finding.level for finding in machine.file_system(Path(root), MOUNTS)] == [level]


def test_linger_is_per_user(tmp_path):
    (tmp_path / "jo").touch()
    [jo], [sam] = machine.linger(tmp_path, "jo"), machine.linger(tmp_path, "sam")
    assert (jo.level, sam.level) == ("ok", "warn")
    assert "loginctl enable-linger sam" in sam.fix


def test_a_missing_runtime_variable_is_named(stopped, monkeypatch):
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    [finding] = machine.runtime(stopped.places)
    assert (finding.level, "XDG_RUNTIME_DIR is unset" in finding.message) == ("warn", True)


def test_the_runtime_variable_is_honoured_whatever_the_folders_mode(world):
    world.places.runtime.parent.chmod(0o755)
    assert world.busctl("status", "--json").json["pid"] == world.daemon.pid
    world.places.runtime.parent.chmod(0o777)
    assert "chmod 700" in world.busctl("status").stderr
    world.places.runtime.parent.chmod(0o700)


def test_a_daemon_that_an_upgrade_left_running_is_named(world, monkeypatch):
    monkeypatch.setattr(machine, "__version__", "99.0")
    _, stale = machine.daemon(world.places)
    assert stale.level == "warn"
    assert f"`kill {world.desk.status().pid}`" in stale.fix
