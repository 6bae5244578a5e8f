"""Fills a real, small file system under the daemon. Each story needs its own mount namespace."""

import errno
import signal
import subprocess
import sys

import pytest

from mosaic_broker.host.places import private_folder
from mosaic_schema.errors import DaemonUnreachable, DiskFull, SignatureRequired
from tests.faults.load import report
from tests.support.bare_bus import pending
from tests.support.runs import Run
from tests.support.world import World


def fill(path):
    with path.open("ab", buffering=0) as file, pytest.raises(OSError) as full:  # noqa: PT011, PT012
        while True:
            file.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def until_full(write):
    """The receipts from whatever room the files still had inside them."""
    receipts = []
    for _ in range(500):
        try:
            receipts.append(write())
        except DiskFull:
            return receipts
    raise AssertionError("no write was refused")


def refused_writes(world):
    ballast = world.places.data / "ballast"
    world.set_variables({"limits.writesPerSecond": 0})
    world.commit_project()
    world.add_remote()
    world.start_daemon()
    coder, pm, cto = (world.launch(role) for role in ("coder", "pm", "cto"))
    reviewer = Run(world, "reviewer", cloned=True)
    reviewer.must("git fetch")
    next(world.places.data.glob("mirrors/*/*/hooks/proc-receive")).unlink()  # It is put back.
    sent, reported = [coder.send("pm", "Before.").id], [report(coder, "Before.").event_id]

    def refuses_writes_and_serves_reads():
        fill(ballast)
        sent.extend(until_full(lambda: coder.send("pm", "Meanwhile.").id))
        reported.extend(until_full(lambda: report(coder, "Meanwhile.").event_id))
        assert world.holder("coder") == coder.id
        assert pm.inbox().messages[0].body == "Before."
        assert world.desk.inbox("pm").messages[0].body == "Before."
        assert world.desk.log().events
        assert "The disk is full" in reviewer.sh("git ls-remote origin").stderr
        for verb in ("status", "inbox", "log"):
            result = world.busctl(verb)
            assert result.returncode == 0, result

    refuses_writes_and_serves_reads()
    cto.exit()
    world.restart(signal.SIGKILL)
    refuses_writes_and_serves_reads()

    ballast.unlink()
    sent.append(coder.send("pm", "After.").id)
    reported.append(report(coder, "After.").event_id)
    reviewer.must("git fetch")
    world.wait_for("session.ended", subject=cto.id)
    assert world.holder("cto") is None

    world.restart(signal.SIGKILL)
    mail = world.sql("SELECT id FROM messages WHERE from_role = 'coder' ORDER BY seq")
    assert [id for (id,) in mail] == sent
    query = "SELECT event_id FROM regulatory_events ORDER BY sequence"
    assert [id for (id,) in world.sql(query, file=world.reports_file)] == reported
    verified = world.busctl("verify", "--json")
    assert verified.returncode == 0, verified
    assert "Traceback" not in world.log.read_text()


def unrecorded_start(world):
    world.set_variables({"limits.writesPerSecond": 0})
    world.start_daemon()
    decision = pending(world.launch("coder").act, "deploy", "production")
    as_recorded = world.business_file.read_text()
    fill(ballast := world.places.data / "ballast")
    until_full(lambda: world.desk.send("pm", "Meanwhile."))

    with world.editing(reload=False) as business:
        business["vars"]["decisions.requireSignature"] = ["deploy"]
    stricter = world.business_file.read_text()
    with pytest.raises(DiskFull, match="the old one stays"):
        world.desk.reload()
    assert "reload" in world.busctl("status").stdout
    world.stop_daemon(signal.SIGKILL)

    for text, arguments, said in (
        (stricter, [], "The changed configuration cannot be recorded"),
        (as_recorded, ["--reset-passkeys"], "The reset of the passkeys cannot be recorded"),
        (as_recorded.replace('"vars"', '"varz"', 1), [], "varz"),
    ):
        world.business_file.write_text(text)
        with pytest.raises(DaemonUnreachable, match=said):
            world.start_daemon(*arguments)

    world.business_file.write_text(as_recorded)
    world.start_daemon()
    assert len(world.events("config.loaded")) == 1
    ballast.unlink()
    world.desk.send("pm", "After.")
    assert world.wait_for("config.loaded", count=2).body["cause"] == "start"

    world.business_file.write_text(stricter)
    world.restart()
    with pytest.raises(SignatureRequired):
        world.desk.resolve(decision, "approve")
    assert "Traceback" not in world.log.read_text()


STORIES = {story.__name__: story for story in (refused_writes, unrecorded_start)}

if __name__ == "__main__":
    with World(forked=True) as world:
        data = private_folder(world.places.data)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "disk", data], check=True)
        try:
            STORIES[sys.argv[1]](world)
        finally:
            print(world.log.read_text())
            subprocess.run(["umount", "--lazy", data], check=True)
