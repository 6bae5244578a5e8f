"""How long the trials run, and the seed that they follow."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import packages

SOAK = os.environ.get("SOAK") == "1"
SEED = int(os.environ.get("SEED") or 1)
MARKS = [pytest.mark.timeout(0)] if SOAK else []


def dice():
    print(f"SEED={SEED}")  # Shown with a failure.
    return random.Random(SEED)


def with_own_mounts(module, *arguments):
    """The operator has to share the daemon's user namespace, so the whole story runs in one."""
    private = [packages.need("unshare", "util-linux"), "--map-root-user", "--mount"]
    packages.need("mount")
    if subprocess.run([*private, "true"]).returncode:
        packages.missing("needs unprivileged user namespaces")
    story = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run([*private, *story], cwd=Path(__file__).parents[2]).returncode
