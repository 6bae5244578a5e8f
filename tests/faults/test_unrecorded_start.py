from tests.faults import trials


def test_a_configuration_that_cannot_be_recorded_does_not_come_into_force():  # Field case 78.
    assert trials.with_own_mounts("tests.faults.unrecorded_start") == 0
