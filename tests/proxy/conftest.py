import pytest

from tests.support.packages import need
from tests.support.servers import Server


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
