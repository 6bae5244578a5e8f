import signal

import pytest

from tests.support.ports import free_port
from tests.web.browsers import Phone, launched


@pytest.fixture(scope="session")
def browser():
    with launched() as chromium:
        yield chromium


@pytest.fixture
def port():
    return free_port()


class Desk:
    """Calling it starts `busctl web`, and returns the last line before its address: the link."""

    def __init__(self, world, port):
        self._world, self.port, self.process = world, port, None

    def __call__(self):
        self.process = desk = self._world.spawn("busctl", "web", "--port", self.port, text=True)
        said = []
        while not (line := desk.stdout.readline()).startswith("The desk is at"):
            assert line, desk.stderr.read()
            said.append(line.strip())
        return said[-1] if said else None

    def stop(self, number=signal.SIGTERM):
        desk, self.process = self.process, None
        desk.send_signal(number)
        assert (desk.communicate()[1], desk.returncode) == (
            "",
            -number if number == signal.SIGKILL else 0,
        )


@pytest.fixture
def serve(world, port):
    yield (desk := Desk(world, port))
    if desk.process:
        desk.stop()


@pytest.fixture
def phone(browser, serve):
    """Enrolled, and logged in."""
    with Phone(browser) as device:
        device.enrol(serve())
        yield device
