"""The effects that start, stop and pause runs."""

from mosaic_broker.server import effects
from mosaic_broker.server.callers import Run
from mosaic_broker.server.effects import Effect
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.inert import short
from mosaic_schema.wire import BUS


class Launch(Effect, frozen=True):
    """Starts the role's configured command."""

    business: str
    project: str | None
    role: str
    requested_by: str
    #: As its last detached run was launched, and whether with a new conversation.
    again: bool = False
    fresh: bool = False

    @property
    def lane(self) -> str:
        return lane_of_role(self.business, self.role)

    @property
    def matter(self) -> str:
        if self.requested_by == BUS:
            return f"the restart of {self.role}"
        return f"the launch of {self.role} that {self.requested_by} asked for"


class Stop(Effect, frozen=True):
    run: str

    @property
    def lane(self) -> str:
        return lane_of(self.run)

    @property
    def matter(self) -> str:
        return f"stopping the run {short(self.run)}"


class Pause(Effect, frozen=True):
    """Freezes the run, or lets it go on."""

    run: str
    paused: bool

    @property
    def lane(self) -> str:
        return lane_of(self.run)

    @property
    def matter(self) -> str:
        return f"{'pausing' if self.paused else 'resuming'} the run {short(self.run)}"


def lane_of(run: str) -> str:
    return f"run {run}"


def lane_of_role(business: str, role: str) -> str:
    return f"role {business}/{role}"


def is_stopping(tx: Ledger, run: Run) -> bool:
    return any(isinstance(each.effect, Stop) for each in effects.pending(tx, lane_of(run.id)))


def stop(tx: Ledger, run: Run) -> None:
    if not is_stopping(tx, run):
        effects.add(tx, run.business, Stop(run.id))
