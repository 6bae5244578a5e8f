"""Whole teams work through seeded nights of misfortune. `SEED` and `NIGHTS` choose which."""

import os

import pytest

from tests.faults import trials
from tests.faults.night.defects import DEFECTS
from tests.support.forges import openapi
from tests.support.packages import need

NIGHTS = int(os.environ.get("NIGHTS") or (200 if trials.SOAK else 1))
pytestmark = pytest.mark.timeout(500)


def night(*arguments):
    need("bwrap", "bubblewrap")
    need("tmux")
    return trials.with_own_mounts("tests.faults.night", *arguments)


@pytest.mark.parametrize("seed", range(trials.SEED, trials.SEED + NIGHTS))
def test_by_morning_the_judge_has_no_complaint(seed):
    """Every fourth lands through pull requests."""
    on_forge = ["forge"] if seed % 4 == 0 and openapi.description() else []
    assert night(seed, *on_forge) == 0


@pytest.mark.skipif(not trials.SOAK, reason="`make soak` runs it")
@pytest.mark.parametrize("presence", ["planted", "absent"])
@pytest.mark.parametrize("defect", DEFECTS)
def test_the_judge_complains_of_a_night_only_with_the_defect(defect, presence):
    assert night(1, defect, presence) == 0
