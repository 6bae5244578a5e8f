"""Root passes checks that users do not, so root leaves the boundary tests to an ordinary user."""

import os

import pytest

from tests.support import ordinary


@pytest.mark.timeout(600)
@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite is running as an ordinary user")
def test_the_boundary_holds_for_an_ordinary_user(pytestconfig):
    tests = pytestconfig.stash.get(ordinary.HANDED_OVER, None) or ["-m", "boundary and not as_root"]
    words = ("-m", "pytest", "-pno:cacheprovider", "--tb=short", *tests)
    result = ordinary.python(*words, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    if skipped := [line for line in result.stdout.splitlines() if line.startswith("SKIPPED")]:
        pytest.skip(f"all passed but these: {skipped}")
