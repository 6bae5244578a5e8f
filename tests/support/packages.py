"""What a test needs from the system."""

import os
import shutil

import pytest


def missing(reason):
    """Skips the test. CI installs everything, so there it fails."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def need(program, package=None):
    return shutil.which(program) or missing(
        f"needs {program}, from the package {package or program}"
    )
