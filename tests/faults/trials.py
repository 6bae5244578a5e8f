"""How long the kill and disk trials run, and the seed that they follow."""

import os
import random

import pytest

SOAK = os.environ.get("SOAK") == "1"
SEED = int(os.environ.get("SEED") or 1)
MARKS = [pytest.mark.timeout(0)] if SOAK else []


def dice():
    print(f"SEED={SEED}")  # Shown with a failure.
    return random.Random(SEED)
