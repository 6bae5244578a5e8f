"""A crashed role comes back, and one that the human stopped does not."""

import os
import re
import shlex
import shutil
import signal

import pytest

from mosaic_broker.storage.store import epoch
from tests.support.servers import Server
from tests.support.world import until

REST = "exec sleep 600"


def test_a_role_that_keeps_crashing_backs_off_and_ends_in_one_notice(world, up):
    world.give_credential("registry", "sk-a-real-secret", "coder")
    up(
        "test -e mended && exec sleep 600; "
        "echo No module named $(cat $MOSAIC_CREDENTIAL_REGISTRY_FILE); exit 3"
    )
    world.wait_for("session.ended", count=5)
    ends = world.events("session.ended")
    assert [round(epoch(e.body["restartAt"]) - epoch(e.at)) for e in ends[:4]] == [1, 2, 4, 8]
    assert all(
        e.body["restartAt"] <= s.at
        for e, s in zip(ends, world.events("session.launched")[1:], strict=False)
    )
    (notice,) = world.desk.waiting_mail()
    assert "5 crashes in 15 minutes" in notice.body
    assert "| No module named (secret)" in notice.body
    assert [e.body["verb"] for e in world.events("human.input")].count("launch") == 1

    (world.project / "mended").touch()
    assert world.execute(*shlex.split(re.search("`(busctl .*)`", notice.body)[1])).returncode == 0
    assert world.holder("coder")


@pytest.mark.boundary
def test_a_run_that_the_daemon_starts_again_is_the_same(world, up):
    world.set_variables({"network.allow": ["wiki.invalid"], "sandbox.env": ["FLAVOUR"]})
    script = f"echo $(umask) $FLAVOUR $SSL_CERT_DIR $(curl -s http://wiki.invalid) >> seen; {REST}"
    with Server() as proxy:
        env = {"FLAVOUR": "s3cret", "SSL_CERT_DIR": "/etc/ssl"}
        env["http_proxy"] = f"http://me:s3cret@{proxy.address}"
        launch = ("busctl", "launch", "coder", "--detach", "--", "sh", "-c", script)
        world.execute(*launch, env=env, umask=0o002).check_returncode()
        seen = world.project / "seen"
        until(lambda: seen.exists() and seen.read_text())
        world.restart()
        os.kill(world.desk.role_status("coder").pid, signal.SIGKILL)
        until(lambda: seen.read_text().count("\n") == 2)
    assert set(seen.read_text().splitlines()) == {"0002 s3cret /etc/ssl served"}
    assert all("proxy-authorization" in request.headers for request in proxy.requests)
    saved = world.execute("grep", "-rl", "s3cret", world.places.data, world.places.runtime)
    assert saved.stdout == ""  # Field case 73.
    assert world.desk.waiting_mail() == []


def test_a_team_that_died_with_the_daemon_returns_but_for_what_the_human_ended(world, up):
    runs = {role: up(REST, role=role) for role in ("pm", "cto", "reviewer", "coder")}
    world.busctl("stop", "pm")
    world.busctl("revoke", "cto", "--reason", "Enough.")
    world.wait_for("session.ended", count=2)
    world.busctl("pause", "reviewer")
    world.stop_daemon(signal.SIGKILL)
    for role in ("reviewer", "coder"):
        os.kill(runs[role].pid, signal.SIGKILL)
    world.start_daemon()
    assert world.wait_for("session.launched", count=5).actor_role == "coder"
    assert [event.body["role"] for event in world.events("restart.ordered")] == ["coder"]


def test_a_role_that_waits_for_its_restart_can_be_stopped(world, up):
    up("exit 3")
    world.wait_for("session.ended", count=2)
    assert world.busctl("stop", "coder", "--json").json["roles"] == ["coder"]
    launches = len(world.events("session.launched"))
    up("exit 3", role="cto")
    world.wait_for("session.launched", count=3, role="cto")  # Later than the coder's would be.
    assert len(world.events("session.launched", role="coder")) == launches


def test_a_restart_that_meets_a_full_disk_is_tried_again(world, up):
    """A stand-in for tmux fails once. The nights fill a real disk."""
    full, programs = world.root / "full", world.root / "programs"
    programs.mkdir()
    failing = f"rm {full} 2>/dev/null && echo No space left on device >&2 && exit 1"
    script = f'case "$*" in *new-session*) {failing};; esac; exec {shutil.which("tmux")} "$@"'
    (programs / "tmux").write_text(f"#!/bin/sh\n{script}\n")
    (programs / "tmux").chmod(0o755)
    first = up(REST, env={"PATH": f"{programs}:{world.env['PATH']}"})
    full.touch()
    os.kill(first.pid, signal.SIGKILL)
    world.wait_for("session.launched", count=2)
    assert not full.exists()
    assert not world.events("launch.failed")


def test_without_the_setting_a_crash_is_only_reported_with_its_last_lines(world, up):
    up("echo Out of cheese; exit 3", {"supervision.restart": False})
    assert "restartAt" not in world.wait_for("session.ended").body
    assert "| Out of cheese" in world.desk.waiting_mail()[0].body
