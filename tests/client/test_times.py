"""A terminal shows a time with its date, in the reader's zone, which it names. Field case 106."""

import time
from datetime import datetime, timedelta, timezone

from mosaic_schema.activity import Failure
from mosaic_schema.agent import Agent

TOKYO = {"TZ": "JST-9"}


def in_tokyo(at):
    return datetime.fromisoformat(at).astimezone(timezone(timedelta(hours=9)))


def test_the_end_of_a_long_grant_is_a_date(world):
    shown = world.busctl("standing", "landings", "--uses", 5, "--for", "20d", env=TOKYO).stdout
    until = in_tokyo(world.desk.list_standing().approvals[0].until)
    assert (f"{until:%a %d %b}" in shown, f"{until:%H:%M} JST" in shown) == (True, True)


def test_another_year_is_named(world):
    shown = world.busctl("brief", "--since", "2020-12-31T20:00:00Z", env=TOKYO).stdout
    assert shown.startswith("Since Fri 01 Jan 2021 05:00 JST\n")


def test_a_time_within_a_sentence_of_the_bus_is_the_readers(world, coder):
    failure = Failure(time.time(), "Out of quota", "usage-limit", time.time() + 3 * 86400)
    coder.call(Agent.fail_turn, failure)
    retry = in_tokyo(world.wait_for("turn.failed").body["retryAt"])
    for verb in ("status", "brief"):
        assert f"{retry:%H:%M} JST" in world.busctl(verb, env=TOKYO).stdout
