"""Carries what each run was last seen doing across a restart of the daemon.

Without it a restart would show every run as at work, and start its wait for a stall anew. The file
is in the runtime folder, so a reboot ends it together with the runs. A run cannot give a sign of
life while the daemon is away, so a long absence does not count as its silence.
"""

import logging
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from mosaic_broker.host import files
from mosaic_broker.host.places import Places
from mosaic_broker.server.activity import Activity
from mosaic_schema.activity import State

log = logging.getLogger(__name__)


class _Seen(Struct):
    state: State
    note: str | None
    at: float
    worked_at: float
    stall: str | None
    #: Whether a call of its own was blocked in the daemon.
    waits: bool


class _Saved(Struct):
    #: When the next save was due. The daemon has been away since then at the latest.
    good_until: float
    runs: dict[str, _Seen]


def save(places: Places, activities: Mapping[str, Activity], good_for: float) -> None:
    runs = {
        run: _Seen(each.state, each.note, each.at, each.worked_at, each.stall, bool(each.waits))
        for run, each in activities.items()
    }
    try:
        files.replace(_file(places), msgspec.json.encode(_Saved(time.time() + good_for, runs)))
    except OSError as error:
        log.warning("cannot note what the runs are doing: %s", error.strerror)


def restore(places: Places, activities: Mapping[str, Activity]) -> None:
    try:
        saved = msgspec.json.decode(_file(places).read_bytes(), type=_Saved)
    except (OSError, msgspec.DecodeError):
        return
    away = max(time.time() - saved.good_until, 0)
    for run, activity in activities.items():
        if seen := saved.runs.get(run):
            activity.worked_at, activity.stall = seen.worked_at + away, seen.stall
            # One that was idle either waits again soon, or has begun a turn meanwhile.
            if seen.note or (seen.state in ("starting", "working") and not seen.waits):
                activity.state, activity.note, activity.at = seen.state, seen.note, seen.at + away


def _file(places: Places) -> Path:
    return places.operator_socket.with_name("last-seen.json")
