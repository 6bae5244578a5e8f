"""Whole teams work through seeded nights of misfortune. `SEED` and `NIGHTS` choose which."""

import os

import pytest

from tests.faults import trials
from tests.support.packages import need

NIGHTS = int(os.environ.get("NIGHTS") or (100 if trials.SOAK else 1))


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", range(trials.SEED, trials.SEED + NIGHTS))
def test_by_morning_each_task_has_landed_soundly_or_waits_on_one_decision(seed):
    need("bwrap", "bubblewrap")
    need("tmux")
    assert trials.with_own_mounts("tests.faults.night", seed) == 0
