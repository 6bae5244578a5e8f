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


@pytest.fixture
def serve(world, port):
    """Starts the desk, and returns the link that it prints."""
    desks = []

    def start():
        desks.append(desk := world.spawn("busctl", "web", "--port", port, text=True))
        said = []
        while not (line := desk.stdout.readline()).startswith("The desk is at"):
            assert line, desk.stderr.read()
            said.append(line.strip())
        return said[-1] if said else None

    yield start
    for desk in desks:
        desk.terminate()
        assert (desk.communicate()[1], desk.returncode) == ("", 0)


@pytest.fixture
def phone(browser, serve):
    """Enrolled, and logged in."""
    with Phone(browser) as device:
        device.enrol(serve())
        yield device
