import shutil
import signal
import socket
import stat

import pytest

from mosaic_schema import errors


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def refusal_to_start(world, **env):
    result = world.execute("mosaic-busd", env=env)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_second_daemon_names_the_first_and_leaves_it_alone(world):
    inode = world.places.agent_socket.stat().st_ino
    elsewhere = world.root / "run2"
    elsewhere.mkdir(mode=0o700)
    assert f"pid {world.daemon.pid}" in refusal_to_start(world)
    assert f"pid {world.daemon.pid}" in refusal_to_start(world, XDG_RUNTIME_DIR=str(elsewhere))
    assert world.places.agent_socket.stat().st_ino == inode
    assert list(elsewhere.rglob("*.sock")) == []
    assert world.desk.status().pid == world.daemon.pid
    assert [event.kind for event in world.events()] == ["config.loaded"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_is_clean_with_a_client_in_mid_frame(world, number):
    with socket.socket(socket.AF_UNIX) as stalled:
        stalled.connect(str(world.places.operator_socket))
        stalled.sendall(b'{"method"')
        world.desk.send("pm", "Keep me.")
        assert world.stop_daemon(number) == 0
    assert list(world.places.runtime.rglob("*.sock")) == []
    assert world.places.agent_socket.parent.is_dir()
    assert world.sql("SELECT body FROM messages") == [("Keep me.",)]


def test_sockets_folders_and_databases_are_private_even_if_a_folder_was_not(stopped):
    places = stopped.places
    places.agent_socket.parent.mkdir(parents=True)
    places.agent_socket.parent.chmod(0o755)
    stopped.start_daemon()
    files = places.agent_socket, places.operator_socket, stopped.bus_file, stopped.reports_file
    assert [(mode(path.parent), mode(path)) for path in files] == [(0o700, 0o600)] * 4


def test_sighup_applies_a_valid_edit_and_survives_an_invalid_one(world):
    with world.editing(reload=False) as business:
        business["roles"]["coder2"] = business["roles"]["coder"]
    with pytest.raises(errors.UnknownName):
        world.desk.send("coder2", "Too early.")
    with world.log.open() as log:
        world.daemon.send_signal(signal.SIGHUP)
        while "configuration reloaded" not in log.read():
            world.desk.status()
            log.seek(0)
    world.desk.send("coder2", "Welcome.")

    world.business_file.write_text("{")
    world.daemon.send_signal(signal.SIGHUP)
    assert world.wait_for("config.refused").body["file"].endswith("acme.json")
    world.desk.send("coder2", "Still here.")


def test_an_unsafe_or_overlong_runtime_folder_is_refused(stopped):
    deep = stopped.root / ("deep" * 25)
    deep.mkdir(mode=0o700)
    assert "shorter" in refusal_to_start(stopped, XDG_RUNTIME_DIR=str(deep))
    stopped.places.runtime.mkdir()
    stopped.places.runtime.chmod(0o777)
    assert "chmod 700" in refusal_to_start(stopped)
    assert list(stopped.places.runtime.iterdir()) == []


def test_without_configuration_the_daemon_points_to_init(stopped):
    shutil.rmtree(stopped.places.config)
    assert "busctl init" in refusal_to_start(stopped)
    assert not stopped.places.config.exists()
    assert not stopped.bus_file.exists()
