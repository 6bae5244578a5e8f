"""What the driver and the watcher know of a landing while they work on it between transactions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mosaic_broker.git.origins import Origin
from mosaic_broker.landing import (
    transitions,
)
from mosaic_broker.landing.lifecycle import Step
from mosaic_broker.repositories.remotes import HEADS, Listing
from mosaic_broker.server.broker import Broker


@dataclass
class Snapshot:
    """A landing's latest step, and the remote as it was listed after that step was read."""

    broker: Broker
    origin: Origin
    step: Step
    remote: Listing
    #: The one on which the work is to land.
    branch: str

    @property
    def head(self) -> str | None:
        return self.remote.refs.get(HEADS + self.branch)

    async def report(self, rule: Callable[..., object], *arguments: Any, **fields: Any) -> bool:
        """Applies a transition, unless the landing has moved on meanwhile.

        Returns whether it was applied, and has left the landing with the driver.
        """
        work = transitions.report(rule, self.origin.business, self.step, *arguments, **fields)
        taken = await self.broker.bus.submit(work)
        self.step = taken or self.step
        return bool(taken and taken.is_the_drivers)
