"""Finds the roles that have something to do and are not doing it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from mosaic_broker.config.model import Business
from mosaic_broker.config.variables import seconds
from mosaic_broker.rules.callers import Run
from mosaic_broker.rules.decisions import queries as decision_queries
from mosaic_broker.rules.runs import crashes, retries
from mosaic_broker.rules.runs import queries as run_queries
from mosaic_broker.rules.runs.activity import Activity, state_of
from mosaic_broker.rules.supervision import moves
from mosaic_broker.rules.supervision.moves import Move
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import epoch
from mosaic_schema.wire import HUMAN


class Stall(NamedTuple):
    business: str
    role: str
    #: Oldest first. A run that hangs is stalled even with none.
    moves: list[Move]
    #: Since when nothing has moved, and how long that may last.
    since: float
    patience: float
    why: str
    run: Run | None = None
    hangs: bool = False

    @property
    def episode(self) -> str:
        """It stays the same until the work moves on, also across a restart."""
        return self.moves[0].key if self.moves else "silence"

    @property
    def words(self) -> str:
        rest = f", and {len(self.moves) - 3} more" * (len(self.moves) > 3)
        owed = f" It is to {'; '.join(move.matter for move in self.moves[:3])}{rest}."
        return f"{self.role} {self.why}.{owed * bool(self.moves)}"


def survey(tx: Ledger, business: Business, activities: Mapping[str, Activity]) -> list[Stall]:
    """Each role that is still now, however briefly. `activities` are by run."""
    still = {role: _stillness(tx, business, role, activities) for role in business.roles}
    owed = defaultdict[str, list[Move]](list)
    for move in sorted(moves.of(tx, business), key=lambda move: move.at):
        if HUMAN not in move.roles and all(still.get(role, True) for role in move.roles):
            held = (role for role in move.roles if (found := still.get(role)) and found.run)
            owed[next(held, move.roles[0])].append(move)
    return [
        found._replace(
            moves=owed[role],
            since=found.since if found.hangs else max(found.since, owed[role][0].at),
        )
        for role, found in still.items()
        if found and (owed[role] or found.hangs)
    ]


def _stillness(
    tx: Ledger, business: Business, role: str, activities: Mapping[str, Activity]
) -> Stall | None:
    """None if the role is at work, has a wake-up due, or waits for the human."""
    seat = business.first_project.seat(role)
    patience = seconds(seat.settings.stall_after)
    if not (run := run_queries.holding_run(tx, business.id, role)):
        last = run_queries.latest_run(tx, business.id, role)
        if last and seat.settings.restart and crashes.due_at(tx, last) is not None:
            return None
        since = epoch(run_queries.last_change_of_hands(tx, business.id, role)) if last else 0
        return Stall(business.id, role, [], since, patience, "has no run")
    seen = activities.get(run.id) or Activity()
    if run_queries.is_paused(tx, run) or retries.pending(tx, run):  # The human knows of both.
        return None
    state, note = state_of(
        tx, run, seat, replace(seen, stall=None), headless=run_queries.is_headless(tx, run)
    )
    if state == "stalled":
        # A plain command need never call the bus, so its silence alone says nothing.
        hangs = run.harness != "command"
        return Stall(business.id, role, [], seen.at, patience, "gives no sign of life", run, hangs)
    asked = state == "waiting" and decision_queries.count_open(tx, business.id, role)
    if not seen.note and (state == "limited" or asked):
        return None
    why = f"is {state}, {note}" if note else "is idle"
    return Stall(business.id, role, [], seen.worked_at, patience, why, run)
