import gc
import os
import shutil
import subprocess

import pytest

from mosaic_broker.storage.stores import open_stores
from tests.support import ordinary
from tests.support.bare_bus import BareBus
from tests.support.packages import need
from tests.support.servers import Server
from tests.support.teams import LANDING, Team
from tests.support.world import World


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        ordinary.compile_product()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing makes no garbage, and what it loads need never be searched for any."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """As root, one test runs the boundary tests as an ordinary user. It is long, so it is first."""
    runner = next((item for item in items if item.path.name == "test_ordinary_user.py"), None)
    if not runner or os.geteuid() != 0:
        return
    theirs = [
        item
        for item in items
        if item.get_closest_marker("boundary") and not item.get_closest_marker("as_root")
    ]
    config.stash[ordinary.HANDED_OVER] = [item.nodeid for item in theirs]
    items[:] = [runner, *(item for item in items if item is not runner and item not in theirs)]


@pytest.fixture
def stopped():
    """A configured installation whose daemon has not started."""
    with World(forked=True) as world:
        yield world
        log = world.log.read_text() if world.log.exists() else ""
        assert "Traceback" not in log, log


@pytest.fixture
def from_scratch(stopped):
    """Nothing is forked from here on. Ask for it before `world`, to cover the daemon too."""
    stopped.popen = subprocess.Popen


@pytest.fixture(scope="session")
def empty_stores(tmp_path_factory):
    """Copying them costs far less than taking every step of their formats again."""
    with open_stores(root := tmp_path_factory.mktemp("stores"), root):
        pass
    for file in root.rglob("*"):
        file.chmod(0o700 if file.is_dir() else 0o600)
    return root


@pytest.fixture
def world(stopped, empty_stores):
    if not stopped.places.data.exists():
        shutil.copytree(empty_stores, stopped.places.data)
    stopped.start_daemon()
    return stopped


@pytest.fixture
def coder(world):
    return world.launch("coder")


@pytest.fixture
def pm(world):
    return world.launch("pm")


@pytest.fixture
def cto(world):
    return world.launch("cto")


@pytest.fixture
def reviewer(world):
    return world.launch("reviewer")


@pytest.fixture
def remote(world):
    world.commit_project()
    return world.add_remote()


@pytest.fixture
def team(world, remote):
    return Team(world)


@pytest.fixture
def landing(world, remote):
    return Team(world, LANDING)


@pytest.fixture
def up(world):
    """Starts a role detached, with a shell script as its command."""
    need("tmux")
    need("bwrap", "bubblewrap")

    def start(script, variables=None, role="coder", env=None):
        settings = {
            "command": ["sh", "-c", script],
            "workspace": "shared",
            "supervision.restart": True,
        }
        world.set_variables(settings | (variables or {}), role)
        started = world.busctl("up", role, env=env)
        assert started.returncode == 0, started.stderr
        return world.desk.role_status(role)

    yield start
    if world.daemon:
        world.busctl("down")


@pytest.fixture
def server():
    with Server() as serving:
        yield serving


@pytest.fixture
def sealed(world):
    """Launches a role with no way out but the proxy."""
    need("bwrap", "bubblewrap")
    need("curl")

    def launch(variables=None, role="coder", env=None):
        world.set_variables(variables or {})
        return world.launch(role, confined=True, env=env)

    return launch


@pytest.fixture
def bare(stopped):
    with open_stores(stopped.places.data, stopped.places.data) as stores:
        yield BareBus(stopped, stores.ledger, stores.reports)
