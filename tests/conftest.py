import pytest

from tests.support.world import World


@pytest.fixture
def stopped():
    """A configured installation whose daemon has not started."""
    with World() as world:
        yield world
        log = world.log.read_text() if world.log.exists() else ""
        assert "Traceback" not in log, log


@pytest.fixture
def world(stopped):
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
