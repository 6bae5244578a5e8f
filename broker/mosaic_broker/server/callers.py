"""Who a rule acts for: a run, the human or the bus.

The daemon makes these "stamps" from the kernel's word and the record, and never from a payload.
"""

from typing import Any, NamedTuple

from msgspec import Struct, structs

from mosaic_broker.config.model import Business, Config, Project, Seat
from mosaic_broker.server.queries import has_released, holder_of
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.egress import Amount
from mosaic_schema.errors import NotTheHolder
from mosaic_schema.wire import HUMAN

#: How the human has spoken when a passkey has signed the call.
WEB = "webui"
#: The topic that is touched whenever a role changes hands, or a run ends.
CLAIMS = "claims"


class Run(Struct, frozen=True):
    """A launch record."""

    seq: int
    at: str
    id: str
    business: str
    project: str
    role: str
    harness: str
    unit: str | None
    address: str | None
    cwd: str
    workspace: str
    source_revision: str | None
    confinement: str
    network: str
    detached: int
    boot_id: str
    pid: int
    start_time: int


class Actor(Struct, frozen=True):
    """Whoever a row is written for: a run, the human, or the bus itself."""

    business: Business
    role: str
    run_id: str | None = None
    #: How the human has spoken, if not through `busctl`.
    via: str | None = None


class Holder(Actor, frozen=True, kw_only=True):
    """A run, with its role as the configuration has it at this call."""

    run: Run
    project: Project
    seat: Seat

    @classmethod
    def of(cls, run: Run, config: Config) -> "Holder":
        business = config.business(run.business)
        project = business.project(run.project)
        seat = project.seat(run.role)
        return cls(business, run.role, run.id, run=run, project=project, seat=seat)

    def within(self, project: Project) -> "Holder":
        """With the authority that its role has there."""
        return structs.replace(self, project=project, seat=project.seat(self.role))


class Signature(Struct, frozen=True):
    """A passkey's signature on a call, once it has been checked."""

    passkey: str
    nonce: str
    statement: str
    assertion: dict[str, Any]


class Human(Struct, frozen=True):
    """The operator, and the process through which they act: its pid, executable and terminal."""

    config: Config
    origin: dict[str, Any]
    signature: Signature | None = None

    def within(self, business: str | None) -> Actor:
        return Actor(self.config.business(business), HUMAN, via=self.origin.get("via"))


def require_holder(tx: Ledger, caller: Holder) -> None:
    if holder_of(tx, caller.business.id, caller.role) == caller.run_id:
        return
    if has_released(tx, caller.run.id):
        way = "`mosaic claim` takes it back if it is free."
        raise NotTheHolder(f"This run released {caller.role}. {way}")
    raise lost_role(caller.run)


def lost_role(run: Run) -> NotTheHolder:
    return NotTheHolder(f"This run lost the role {run.role} for good. Stop working, and exit.")


class Reservation(NamedTuple):
    """What a run holds of the day's caps, for its requests that are not counted yet."""

    business: str
    role: str
    amount: Amount
    at: float
