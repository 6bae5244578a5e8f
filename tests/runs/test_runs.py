import json
import select
import signal
import subprocess
import sys

import pytest

from mosaic_broker.host import processes
from mosaic_schema import errors

WAIT = (
    b'{"method": "io.mosaicbus.Agent.WhoAmI"}\0'
    b'{"method": "io.mosaicbus.Agent.Inbox", "parameters": {"waitSeconds": 60}}\0'
)
STUBBORN = """
import signal
from mosaic_client import Client, Refusal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
bus = Client()
print(bus.who_am_i().run, flush=True)
for call in (lambda: bus.inbox(wait_seconds=60), lambda: bus.send("pm", "Hi"), bus.claim):
    try:
        call()
    except Refusal as refusal:
        print(refusal.name)
"""


def launch(role, *command):
    return "busctl", "launch", role, "--unconfined", "--", *command


def claims(world):
    return world.sql("SELECT op, holder_run FROM role_claims ORDER BY seq")


def ending(world, run):
    body = world.wait_for("session.ended", subject=run).body
    return body["reason"], body.get("exitCode")


def test_of_eight_racing_launches_one_starts_its_command(world):  # Field case 9.
    command = launch("coder", "sh", "-c", "echo started; cat")
    racers = [world.spawn(*command, stdin=subprocess.PIPE) for _ in range(8)]
    said = [racer.stdout.readline() for racer in racers]
    assert sorted(said) == [b""] * 7 + [b"started\n"]
    for racer, started in zip(racers, said, strict=True):
        complaint = racer.communicate()[1]
        assert (racer.returncode, b"RoleHeld" in complaint) == (
            (0, False) if started else (1, True)
        )
    assert len(world.events("session.launched")) == 1


def test_a_killed_holder_frees_its_role_unasked(world, coder):  # Field case 10.
    coder.launcher.kill()
    assert ending(world, coder.id) == ("vanished", None)
    heir = world.launch("coder")
    assert claims(world) == [("claim", coder.id), ("release", coder.id), ("claim", heir.id)]
    coder.exit()


def test_stdio_and_the_exit_status_pass_through_and_the_status_is_recorded(world):
    done = world.execute(*launch("coder", "sh", "-c", "cat; pwd; echo oh >&2; exit 7"), input="é\0")
    assert (done.returncode, done.stdout) == (7, f"é\0{world.project}\n")
    assert "oh\n" in done.stderr
    assert world.execute(*launch("coder", "sh", "-c", "kill -9 $$")).returncode == 137

    runs = [event.subject for event in world.events("session.launched")]
    assert [ending(world, run) for run in runs] == [("exited", 7), ("exited", 137)]
    assert world.events("action.refused") == []


def test_what_a_command_leaves_behind_is_ended(world):
    coder = world.launch("coder", confined=False)
    pid = coder.sh("(trap '' TERM; exec setsid sleep 100) >/dev/null & echo $!").stdout
    with open(processes.pidfd_open(int(pid))) as leftover:
        assert select.select([leftover], [], [], 0)[0] == []
        assert coder.exit() == 0
        assert select.select([leftover], [], [], 0)[0] == [leftover]


def test_a_release_ends_all_authority_until_the_free_role_is_claimed(world, coder):
    with coder.connect() as reader:
        reader.sendall(WAIT)
        reader.recv(65536)
        coder.release("Lunch")
        assert json.loads(reader.recv(65536)[:-1])["error"].endswith(".NotTheHolder")
    assert not coder.who_am_i().holder
    for refused in (lambda: coder.send("pm", "Hi"), coder.inbox, coder.release):
        with pytest.raises(errors.NotTheHolder, match="mosaic claim"):
            refused()

    other = world.launch("coder")
    with pytest.raises(errors.RoleHeld):
        coder.claim()
    other.release()
    coder.claim()
    coder.claim()
    other.exit()
    assert world.holder("coder") == coder.id
    assert [op for op, _ in claims(world)] == ["claim", "release", "claim", "release", "claim"]
    coder.send("pm", "Back.")


def test_a_revoked_run_that_will_not_stop_has_no_authority_left(world):
    stubborn = world.spawn(*launch("coder", sys.executable, "-c", STUBBORN))
    run = stubborn.stdout.readline().decode().strip()
    world.desk.revoke("coder", "Stuck")
    assert stubborn.communicate()[0].split() == [b"NotTheHolder"] * 3
    assert ending(world, run)[0] == "revoked"
    assert claims(world) == [("claim", run), ("revoke", run)]


def test_busctl_revoke_cites_its_own_decision_and_stops_the_run(world, coder):
    revoked = world.busctl("revoke", "coder", "--reason", "Looping", "--json").json
    assert coder.launcher.wait() == 128 + signal.SIGTERM
    cited = "SELECT action, target, reason FROM role_claims JOIN decisions d ON d.id = decision"
    assert world.sql(f"{cited} WHERE d.id = ?", revoked["decision"]) == [
        ("role.revoke", f"coder@{coder.id}", "Looping")
    ]
    with pytest.raises(errors.RoleNotHeld):
        world.desk.revoke("coder", "Again")


def test_an_agents_revoke_waits_for_the_human_and_binds_to_one_run(world, pm, coder):
    def ask():
        with pytest.raises(errors.DecisionRequired) as pending:
            pm.act("role.revoke", "coder")
        return pending.value.details["decision"]

    stale = ask()
    assert coder.exit() == 0
    heir = world.launch("coder")
    world.desk.resolve(stale, "approve")
    with pytest.raises(errors.ApprovalMismatch):
        pm.act("role.revoke", "coder", stale)
    fresh = ask()
    assert world.holder("coder") == heir.id

    world.desk.resolve(fresh, "approve")
    assert heir.launcher.wait() == 128 + signal.SIGTERM
    assert pm.act("role.revoke", "coder", fresh).target == f"coder@{heir.id}"
    assert ending(world, heir.id)[0] == "revoked"


def test_runs_outlive_the_daemon_and_one_that_ended_meanwhile_is_released(world, pm, coder):
    world.restart(signal.SIGTERM)
    assert (pm.who_am_i().run, coder.who_am_i().run) == (pm.id, coder.id)

    world.stop_daemon(signal.SIGKILL)
    assert coder.exit() == 0
    world.start_daemon()
    assert [event.subject for event in world.events("session.ended")] == [coder.id]
    assert (world.holder("pm"), world.holder("coder")) == (pm.id, None)

    pm.send("coder", "Still here.")
    pm.exit()
    assert ending(world, pm.id) == ("exited", 0)
