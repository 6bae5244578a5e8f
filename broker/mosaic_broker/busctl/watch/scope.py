"""What the operator asked to watch."""

from dataclasses import dataclass

from mosaic_broker.host.places import Places


@dataclass(frozen=True)
class Scope:
    places: Places
    business: str | None = None
    project: str | None = None
    #: Whether runs launched from the view go without a sandbox.
    unconfined: bool = False
