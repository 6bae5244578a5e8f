"""Records refusals, and folds a flood of like ones into one event with a count."""

from collections import Counter
from typing import NamedTuple

from mosaic_broker.server import events
from mosaic_broker.server.callers import Run
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import Refusal, TrackerRefused

#: How often the daemon writes the counts.
WINDOW_SECONDS = 10.0
_DISTINCT_PER_WINDOW = 20


class Refused(NamedTuple):
    """One kind of refusal. It holds no payload, and so not the message, which may quote one."""

    business: str | None
    role: str | None
    run: str | None
    method: str | None
    error: str
    decision: str | None = None
    about: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(
        cls, refusal: Refusal, method: str | None, run: Run | None, role: str | None
    ) -> "Refused":
        business, role, id = (run.business, run.role, run.id) if run else (None, role, None)
        layer = {"layer": "credential"} if isinstance(refusal, TrackerRefused) else {}
        about = tuple((refusal.about | layer).items())
        return cls(business, role, id, method, refusal.name, refusal.details.get("decision"), about)


class Tally:
    """The refusals of the current window."""

    def __init__(self) -> None:
        self._repeats: dict[Refused, int] = {}
        self._distinct: Counter[str | None] = Counter()

    def is_first(self, refused: Refused) -> bool:
        """True if the caller must record this one now. Otherwise it has been counted."""
        if refused not in self._repeats:
            if self._distinct[refused.run] < _DISTINCT_PER_WINDOW:
                self._distinct[refused.run] += 1
                self._repeats[refused] = 0
                return True
            about = tuple(item for item in refused.about if item[0] != "target")
            refused = refused._replace(decision=None, about=about)
        self._repeats[refused] = self._repeats.get(refused, 0) + 1
        return False

    def drain(self) -> dict[Refused, int]:
        counts, self._repeats = self._repeats, {}
        self._distinct.clear()
        return {refused: count for refused, count in counts.items() if count}


def record(tx: Ledger, counts: dict[Refused, int]) -> None:
    for (business, role, run, method, error, decision, about), count in counts.items():
        body = {"error": error, "method": method, "layer": "verb", **dict(about), "count": count}
        events.write(tx, "action.refused", business, role, run, decision, body)


def record_bad_configuration(tx: Ledger, refusal: Refusal) -> None:
    events.write(tx, "config.refused", None, None, None, None, refusal.details)
