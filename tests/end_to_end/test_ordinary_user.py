"""Root passes checks that users do not, so root runs the boundary tests again as a user."""

import os

import pytest

from tests.support import ordinary


@pytest.mark.timeout(600)
@pytest.mark.skipif(os.geteuid() != 0, reason="the whole suite is running as an ordinary user")
def test_the_boundary_holds_for_an_ordinary_user():
    pytest_words = ("-m", "pytest", "-m", "boundary", "-pno:cacheprovider")
    result = ordinary.python(*pytest_words, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
