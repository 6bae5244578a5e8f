import pytest

from tests.support.packages import need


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
