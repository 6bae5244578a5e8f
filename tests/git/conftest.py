import pytest

from tests.support.teams import LANDING, Team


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
