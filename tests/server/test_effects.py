"""Launches, stops and pauses are carried out once, in order, and whenever they come."""

import shutil
import signal
import socket
from contextlib import closing

import pytest

from mosaic_broker.host import processes
from mosaic_broker.runs import orders
from mosaic_broker.server import effects
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema import errors
from mosaic_schema.evidence import Backup
from mosaic_schema.operator import Operator
from tests.support.packages import need
from tests.support.runs import states
from tests.support.teams import git_that_first
from tests.support.world import until


@pytest.fixture
def starts(world):
    """Gives the coder a command, and returns the file to which each of its starts adds a line."""
    need("bwrap", "bubblewrap")
    need("tmux")
    world.commit_project()
    (folder := world.root / "starts").mkdir()
    command = ["sh", "-c", f"echo started >> {folder}/log; exec sleep 600"]
    world.set_variables({"command": command, "sandbox.writable": [str(folder)]}, "coder")
    return folder / "log"


def unfinished(world):
    return world.sql(
        "SELECT kind FROM effects WHERE seq NOT IN (SELECT effect FROM effect_outcomes)"
    )


@pytest.mark.parametrize("after", ["approval", "session.launched"])
def test_an_approved_launch_starts_once_across_a_crash(world, starts, after):
    cto = world.launch("cto")
    with pytest.raises(errors.DecisionRequired) as asked:
        cto.act("role.launch", "coder")
    world.desk.resolve(asked.value.details["decision"], "approve")
    if after != "approval":
        world.wait_for(after, count=2)
    world.restart()
    until(lambda: starts.exists() and not unfinished(world))
    assert starts.read_text() == "started\n"
    assert world.sql("SELECT count(*) FROM runs WHERE role = 'coder'") == [(1,)]
    assert world.desk.waiting_mail() == []


def test_a_stop_that_a_crash_cut_short_is_finished(world, coder):
    world.stop_daemon()
    with closing(Ledger.open(world.bus_file)) as ledger:  # The commit, and nothing after it.
        effects.add(ledger, "acme", orders.Stop(coder.id))
    world.start_daemon()
    assert world.wait_for("session.ended").body["reason"] == "stopped"
    until(lambda: not unfinished(world))


@pytest.fixture
def cloning(world, starts):
    """A launch that is in its first clone. Calling it lets the clone go on."""
    gate = socket.create_server(str(world.root / "gate"), family=socket.AF_UNIX)
    wait = f"import socket; s = socket.socket(1); s.connect('{world.root}/gate'); s.recv(1)"
    path = git_that_first(world, "--no-local*--bare", f'python -c "{wait}"')
    launcher = world.spawn("busctl", "launch", "coder", env={"PATH": path})
    with gate, gate.accept()[0] as held:
        yield launcher, held.close


@pytest.mark.parametrize("verb", ["revoke", "stop"])
def test_a_run_that_is_ended_during_its_first_clone_never_starts(world, starts, cloning, verb):
    launcher, go_on = cloning
    world.desk.revoke("coder", "No.") if verb == "revoke" else world.desk.stop("coder")
    go_on()
    assert launcher.wait() == 128 + signal.SIGTERM
    assert world.wait_for("session.ended").body["reason"] == {"revoke": "revoked"}.get(
        verb, "stopped"
    )
    assert not starts.exists()


def test_a_pause_during_the_first_clone_holds_the_command_back(world, starts, cloning):
    launcher, go_on = cloning
    world.desk.pause("coder", True)
    go_on()
    until((world.places.runtime / "wiring/acme/coder/bin/mosaic").exists)
    until(lambda: processes.stat(launcher.pid).state == "S")
    assert processes.descendants(launcher.pid) == []
    world.desk.pause("coder", False)
    until(starts.exists)


@pytest.mark.parametrize("last", [True, False])
def test_the_processes_end_up_as_the_last_of_several_pauses_says(world, last):
    coder = world.launch("coder", confined=False)
    (puppet,) = processes.descendants(coder.launcher.pid)
    coder.launcher.send_signal(signal.SIGSTOP)  # So that it gets all the signals at once.
    for paused in (last, not last, last):
        world.desk.pause("coder", paused)
    until(lambda: not unfinished(world))
    coder.launcher.send_signal(signal.SIGCONT)
    if not last:
        assert coder.sh("echo going").stdout == "going\n"
    until(lambda: processes.stat(coder.launcher.pid).state == "S")
    until(lambda: (processes.stat(puppet).state == "T") == last)


def test_a_sandbox_that_is_paused_at_once_dies_with_its_supervisor(world, starts):
    launcher = world.spawn("busctl", "launch", "coder")
    until(
        lambda: any("agent" in _command_line(pid) for pid in processes.descendants(launcher.pid)),
        pause=0,
    )
    world.desk.pause("coder", True)
    until(lambda: "T" in states(processes.descendants(launcher.pid)))
    inside = processes.descendants(launcher.pid)
    launcher.kill()
    assert all(processes.await_exit(pid, 30) for pid in inside)


def _command_line(pid):
    try:
        with open(f"/proc/{pid}/cmdline") as words:
            return words.read()
    except OSError:
        return ""


def test_a_run_that_a_restored_backup_does_not_know_ends(world, starts):
    list(world.desk.stream(Operator.backup, Backup(str(world.root / "backup"))))
    first = world.spawn("busctl", "launch", "coder")
    until(starts.exists)
    world.stop_daemon()
    for folder in ("bus", ".regulator"):
        shutil.rmtree(world.places.data / folder)
    shutil.copytree(world.root / "backup", world.places.data, dirs_exist_ok=True)
    world.start_daemon()
    world.spawn("busctl", "launch", "coder")
    until(lambda: starts.read_text().count("started") == 2)
    assert processes.await_exit(first.pid, 0), "two runs were in one clone"
    assert "restoring a backup" in first.communicate()[1].decode()


def test_when_the_runtime_folder_is_cleared_runs_end_and_the_daemon_listens_again(world, starts):
    launcher = world.spawn("busctl", "launch", "coder")
    until(starts.exists)
    shutil.rmtree(world.places.runtime)
    assert "runtime folder was cleared" in launcher.communicate()[1].decode()
    until(world.places.operator_socket.exists)
    assert world.holder("coder") is None
    assert "coder" in world.desk.waiting_mail()[0].body
    assert world.launch("pm").who_am_i().holder
