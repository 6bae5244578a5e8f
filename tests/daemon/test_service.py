"""The systemd units, and the daemon's side of activation and notification."""

import re
import signal
import socket
import stat
from pathlib import Path

import pytest

from mosaic_broker.host import service
from mosaic_broker.host.places import private_folder
from mosaic_schema.errors import InvalidConfiguration
from tests.support.packages import need


@pytest.fixture
def folder(stopped):
    return service.unit_folder(stopped.places)


def settings(unit, name):
    return re.findall(rf"(?m)^{name}=(.*)", unit.read_text())


def verify(world, folder, **env):
    units = (folder / name for name in service.UNITS)
    return world.execute(need("systemd-analyze", "systemd"), "--user", "verify", *units, env=env)


def test_install_writes_units_that_systemd_accepts(stopped, folder):
    result = stopped.busctl("service", "install", "--json")
    assert result.json["written"] == [str(folder / name) for name in service.UNITS]
    assert "enable --now" in result.json["commands"][-1]
    [daemon] = settings(folder / service.SERVICE, "ExecStart")
    assert Path(daemon.strip('"')).is_absolute()
    given = settings(folder / service.SERVICE, "Environment")
    assert f'"XDG_DATA_HOME={stopped.env["XDG_DATA_HOME"]}"' in given
    verified = verify(stopped, folder)
    assert verified.returncode == 0, verified.stderr
    assert "mosaic-bus" not in verified.stderr


def test_systemd_reads_awkward_paths_as_they_were_meant(stopped, folder):
    daemon = private_folder(stopped.root / "100%h $HOME é") / "mosaic-busd"
    daemon.symlink_to(service.installed_script("mosaic-busd"))
    path = '/opt/a b:/opt/"c"\\n:/opt/%t$X'
    service.install(folder, daemon, {"PATH": path})
    verified = verify(stopped, folder, SYSTEMD_LOG_LEVEL="debug")
    assert verified.returncode == 0, verified.stderr
    assert f"Environment: PATH={path}\n" in verified.stdout
    assert "SocketMode: 0600" in verified.stdout
    assert "DirectoryMode: 0700" in verified.stdout


@pytest.mark.parametrize("name", ["it's", "two\nlines"])
def test_a_path_that_systemd_cannot_start_is_refused(folder, name):
    with pytest.raises(InvalidConfiguration, match="folder"):
        service.install(folder, Path("/opt", name, "mosaic-busd"), {})
    assert not folder.exists()


def test_the_units_leave_callers_visible_and_folders_in_place(stopped, folder):
    units = service.install(folder, Path("/opt/mosaic-busd"), {})
    traps = r"(?:Protect|Private|Restrict|SystemCall|RuntimeDirectory|MemoryDeny|NoNewPriv)\w*"
    assert [found for unit in units for found in settings(unit, traps)] == []


@pytest.mark.parametrize("verb", ["install", "uninstall"])
def test_a_unit_that_is_not_ours_is_left_alone(stopped, folder, verb):
    theirs = private_folder(folder) / service.SERVICE
    theirs.write_text("[Service]\n")
    result = stopped.busctl("service", verb)
    assert result.returncode == 1
    assert str(theirs) in result.stderr
    assert (list(folder.iterdir()), theirs.read_text()) == ([theirs], "[Service]\n")


def test_install_replaces_its_own_and_uninstall_leaves_the_rest(stopped, folder):
    service.install(folder, Path("/opt/old/mosaic-busd"), {})
    assert "restart" in stopped.busctl("service", "install").stdout
    assert "/opt/old" not in (folder / service.SERVICE).read_text()
    wants = private_folder(folder / "default.target.wants")
    for name in (service.SERVICE, "other.service"):
        (wants / name).symlink_to(folder / name)
    assert stopped.busctl("service", "uninstall").returncode == 0
    assert sorted(folder.rglob("*")) == [wants, wants / "other.service"]
    assert service.uninstall(folder) == []


def test_a_call_activates_the_daemon_which_reports_each_state(stopped, folder):
    service.install(folder, service.installed_script("mosaic-busd"), {})
    paths = [
        Path(path.replace("%t", stopped.env["XDG_RUNTIME_DIR"]))
        for path in settings(folder / service.SOCKET, "ListenStream")
    ]
    assert paths == [stopped.places.agent_socket, stopped.places.operator_socket]
    address = stopped.root / "notify.sock"
    env = stopped.env | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": 200_000}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(address))
        manager.settimeout(60)

        def hear(state):
            while state not in (said := manager.recv(4096).decode()):
                pass
            return said

        daemon = stopped.spawn(
            need("systemd-socket-activate", "systemd"),
            *(f"--listen={path}" for path in paths),
            *(f"--setenv={name}={value}" for name, value in env.items()),
            settings(folder / service.SERVICE, "ExecStart")[0].strip('"'),
        )
        for _ in paths:
            assert b"Listening on" in daemon.stderr.readline()
        inodes = [path.stat().st_ino for path in paths]
        assert stopped.desk.status().pid == daemon.pid
        hear("READY=1")
        for _ in range(2):
            hear("WATCHDOG=1")
        stopped.business_file.write_text(
            stopped.business_file.read_text().replace('"reviewer": {', '"auditor": {')
        )
        daemon.send_signal(signal.SIGHUP)
        assert "MONOTONIC_USEC=" in hear("RELOADING=1")
        hear("READY=1")
        assert stopped.holder("auditor") is None
        daemon.terminate()
        hear("STOPPING=1")
    assert daemon.wait() == 0
    assert [path.stat().st_ino for path in paths] == inodes
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}


def test_a_daemon_started_by_hand_leaves_a_held_socket_alone(stopped):
    path = stopped.places.agent_socket
    private_folder(path.parent)
    with socket.socket(socket.AF_UNIX) as held:
        held.bind(str(path))
        held.listen()
        result = stopped.execute("mosaic-busd")
        assert result.returncode == 1
        assert "stop mosaic-bus.socket" in result.stderr
        held.setblocking(False)
        with pytest.raises(BlockingIOError):  # A connection would have started the service.
            held.accept()
    stopped.start_daemon()


def test_the_web_desk_has_a_unit_that_prints_no_link_to_the_journal(stopped, folder):
    assert service.WEB in stopped.busctl("service", "install", "--web").stdout
    assert settings(folder / service.WEB, "ExecStart")[0].endswith('mosaic-busctl" web --quiet')
    assert stopped.busctl("service", "uninstall").returncode == 0
    assert list(folder.iterdir()) == []
