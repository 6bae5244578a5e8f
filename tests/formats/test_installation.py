"""A whole installation that d9aeeb1 wrote, with format 6, goes on working. It never changes.

It has one landed task, one whose landing waits, and one that was cancelled. The coder has
uncommitted work and a login, and has asked twice for a host: once really, and once by imitation.
"""

import shutil
from pathlib import Path

import pytest

from mosaic_broker.storage import migrations
from mosaic_schema import __version__
from tests.support.packages import need
from tests.support.teams import Team

ARCHIVE = Path(__file__).with_name("installation-6.tar.gz")


@pytest.fixture
def old(stopped):
    """Unpacked in the place of the world's own, with the paths in its settings moved along."""
    need("bwrap", "bubblewrap")
    world = stopped
    shutil.rmtree(world.places.config)
    world.execute("tar", "-xzf", ARCHIVE, "-C", world.root).check_returncode()
    written_in = (world.root / "root.txt").read_text()
    for file in (world.business_file, world.project / ".git/config"):
        file.write_text(file.read_text().replace(written_in, str(world.root)))
    assert world.sql("PRAGMA user_version") == [(6,)]
    world.start_daemon()
    assert world.sql("PRAGMA user_version") == [(migrations.BUS.latest,)]
    return world


def test_its_record_files_and_passkey_are_whole(old):
    assert old.busctl("verify", "--against", old.root / "checkpoint.txt").returncode == 0
    assert "Ünïcödé ✓" in old.busctl("inbox").stdout
    assert len(old.desk.reports().reports) == len(old.events("passkey.enrolled")) == 1
    assert len(old.busctl("passkeys", "list", "--json").json["passkeys"]) == 1
    assert old.desk.get_task("1").landing.state == "landed"

    checked = old.busctl("check")
    assert checked.returncode == 0
    for name in ("git.access", "landing.enabled", "network.enforce"):
        assert f"`vars.{name}` is retired" in checked.stdout
    assert "hunter2" not in (old.places.data / "launches/shell.json").read_text()  # Case 73.


def test_this_version_has_another_number(old):
    """Or pip would not install it over that one, and `doctor` would take its daemon for ours."""
    exported = old.busctl("export").stdout
    assert "mosaic-bus@0.2.0" in exported
    assert f"mosaic-bus@{__version__}" not in exported


def test_its_clone_login_landing_and_decisions_go_on(old):
    team = Team(old)
    assert team.coder.must("cat uncommitted ~/login").split() == ["draft", "token"]
    for decision in old.desk.open_decisions().decisions:
        old.desk.resolve(decision.id, "approve")
    old.wait_for("task.closed", subject="local:shop/2")
    assert team.files("main") == ["README.md", "cart", "till"]
    assert [each.host for each in old.desk.list_hosts().hosts] == ["wiki.invalid"]
    assert team.push("next", start="HEAD") == team.tip("next")


def test_a_run_that_reached_the_remote_itself_is_stopped_by_the_upgrade(stopped):
    shutil.copytree(ARCHIVE.with_name("store-1"), stopped.places.data)
    stopped.start_daemon()
    runs = stopped.sql("SELECT 'run ' || id FROM runs ORDER BY seq")
    assert runs
    assert stopped.sql("SELECT lane FROM effects WHERE kind = 'Stop' ORDER BY seq") == runs
