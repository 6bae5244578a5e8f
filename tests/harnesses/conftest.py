import pytest

from mosaic_broker.launcher.harnesses import HARNESSES
from tests.harnesses.model import Model
from tests.harnesses.seat import Seat


@pytest.fixture(params=list(HARNESSES))
def harness(request):
    return request.param


@pytest.fixture
def model(harness):
    with Model(harness) as server:
        yield server


@pytest.fixture
def seat(world, model, harness, mode):
    seated = Seat(world, model, harness, mode)
    yield seated
    print(seated.logs()[-6000:])  # Shown only with a failure.
