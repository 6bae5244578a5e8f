"""Starts and reloads on a real, full file system. It runs in a mount namespace of its own."""

import signal
import subprocess

import pytest

from mosaic_broker.host.places import private_folder
from mosaic_schema.errors import DaemonUnreachable, DiskFull, SignatureRequired
from tests.faults.full_disk import fill, until_full
from tests.support.bare_bus import pending
from tests.support.world import World


def story(world):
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


if __name__ == "__main__":
    with World(forked=True) as world:
        data = private_folder(world.places.data)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m,mode=700", "disk", data], check=True)
        try:
            story(world)
        finally:
            print(world.log.read_text())
            subprocess.run(["umount", "--lazy", data], check=True)
