"""Runs as root at each boot of the virtual machine, and acts as the user `op` would."""

import json
import subprocess
import time
from pathlib import Path

HOME, STAGE = Path("/home/op"), Path("/var/lib/stage")
BUSINESS = HOME / ".config/mosaic-dev/businesses/shop.json"
SYSTEMCTL = "systemctl --user"


def session(script, check=True):
    """A whole login, from its start to its logout."""
    login = ["su", "-", "op", "-c", f"set -e; PATH=/opt/bus/bin:$PATH; {script}"]
    done = subprocess.run(login, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert not (check and done.returncode), (script, done.stdout, done.stderr)
    return done.stdout + done.stderr * (not check)


def busctl(words):
    return json.loads(session(f"cd shop; busctl {words} --json"))


def roles():
    return {role["role"]: role for role in busctl("status")["roles"]}


def until(holds):
    deadline = time.monotonic() + 300
    while not (found := holds()):
        assert time.monotonic() < deadline, session(
            "busctl log; journalctl --user -n 30", check=False
        )
        time.sleep(1)
    return found


def passed(words):
    print(f"ok: {words}")


def first_boot():
    who = "-c user.name=Op -c user.email=op@example.invalid"
    session(
        f"git init -qb main shop; cd shop; echo test: > Makefile; "
        f"git add .; git {who} commit -qm Open"
    )
    report = busctl("setup --yes")
    assert "systemd service" in report["facts"]["Daemon"], report
    assert Path("/var/lib/systemd/linger/op").exists(), report
    passed("setup installs and starts the service, and turns linger on")

    business = json.loads(BUSINESS.read_text())
    business["vars"] |= {"command": ["sleep", "infinity"], "limits.memoryMegabytes": 150}
    business["vars"]["limits.processes"] = 40
    BUSINESS.write_text(json.dumps(business))
    session(f"{SYSTEMCTL} reload mosaic-bus; busctl up pm coder cto; busctl stop cto")
    before = roles()
    assert (before["pm"]["guards"]["memoryMegabytes"], before["pm"]["guards"]["processes"]) == (
        150,
        40,
    )
    until(lambda: not subprocess.check_output(["loginctl", "list-sessions", "--no-legend"]))
    passed("the user has logged out, and each run has its limits")

    session(f"{SYSTEMCTL} restart mosaic-bus; {SYSTEMCTL} kill -s KILL mosaic-bus")
    assert [roles()[role]["run"] for role in ("pm", "coder")] == [
        before[r]["run"] for r in ("pm", "coder")
    ]
    passed("runs outlast a logout, a restart of the service and a kill of it")

    session(f"kill -KILL {before['coder']['pid']}")
    again = until(
        lambda: (found := roles()["coder"])["run"] not in (None, before["coder"]["run"]) and found
    )
    session(f"{SYSTEMCTL} restart mosaic-bus")
    assert (roles()["coder"]["run"], again["guards"]) == (again["run"], before["coder"]["guards"])
    passed("a run that the service starts has the same limits, and outlasts the service")

    business["roles"]["reviewer"]["vars"] = {"supervision.restart": False}
    BUSINESS.write_text(json.dumps(business))
    hog = (
        'python3 -c \'import os; os.system("for n in $(seq 60); do sleep 9 & done"); b"x" * 10**9\''
    )
    session(f"busctl reload; cd shop; busctl launch reviewer --detach -- {hog}")
    (notice,) = until(lambda: busctl("inbox")["messages"])
    assert "ran out of memory" in notice["body"], notice
    assert "Cannot fork" in notice["body"], notice
    assert busctl("log --kind session.ended")["events"][-1]["body"]["reason"] == "out-of-memory"
    passed("a run meets its limit on processes, is ended for memory, and is reported as that")

    BUSINESS.write_text("{")
    session(f"{SYSTEMCTL} restart mosaic-bus")
    for _ in range(6):
        assert "shop.json" in session("busctl status", check=False)
    assert "Failed: configuration" in session("busctl doctor", check=False)
    BUSINESS.write_text(json.dumps(business))
    assert roles()["pm"]["run"] == before["pm"]["run"]
    passed("an invalid file is named, and mending it is enough")

    store = HOME / ".local/share/mosaic-dev/bus"
    store.chmod(0)
    session(f"{SYSTEMCTL} restart mosaic-bus", check=False)
    until(
        lambda: (
            "start-limit-hit" in session(f"{SYSTEMCTL} show -p Result mosaic-bus.socket mosaic-bus")
            or "failed" in session(f"{SYSTEMCTL} is-active mosaic-bus", check=False)
        )
    )
    findings = json.loads(session("busctl doctor --json || true"))["findings"]
    (fix,) = [found["fix"] for found in findings if "given up" in found["message"]]
    store.chmod(0o700)
    session(fix.split("`")[1])
    assert roles()["pm"]["run"] == before["pm"]["run"]
    passed("doctor finds a service that systemd has given up on, and its fix works")

    STAGE.write_text(before["pm"]["run"])
    Path("/run/again").touch()


def second_boot():
    sleepers = ["pgrep", "--count", "--uid", "op", "--exact", "sleep"]
    until(lambda: subprocess.run(sleepers, capture_output=True).stdout == b"2\n")
    now = roles()
    assert [role for role in now if now[role]["run"]] == ["pm", "coder"], now
    assert now["pm"]["run"] != STAGE.read_text()
    session("busctl verify")
    passed("after a reboot the team returns with nobody logged in, but for what was stopped")
    print("All passed.")


second_boot() if STAGE.exists() else first_boot()
