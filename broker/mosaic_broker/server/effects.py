"""Effects: what the daemon must do outside the store, such as a launch or a push.

A rule stores one as a row in its own transaction, so no crash can come between the two.
`effect_runner` then carries it out, and a second row records the outcome.
"""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from mosaic_broker.server import events, queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import Refusal
from mosaic_schema.wire import BUS

#: Touched when an effect is stored.
EFFECTS = "effects"


class Effect(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A subclass's name is stored as the kind, and its fields as the details."""

    @property
    def lane(self) -> str:
        """The effects of one lane are done one at a time, in order."""
        raise NotImplementedError

    @property
    def matter(self) -> str:
        """What it is to bring about, for a notice."""
        raise NotImplementedError


class Pending(NamedTuple):
    """A stored effect that has no outcome yet."""

    seq: int
    business: str
    effect: Effect


def add(tx: Ledger, business: str, effect: Effect) -> int:
    tx.topics.add(EFFECTS)
    kind, details = type(effect).__name__, msgspec.json.encode(effect).decode()
    return tx.append("effects", business=business, lane=effect.lane, kind=kind, details=details)


def pending(tx: Ledger, lane: str | None = None) -> list[Pending]:
    """Oldest first."""
    kinds = {kind.__name__: kind for kind in Effect.__subclasses__()}
    return [
        Pending(seq, business, msgspec.json.decode(details, type=kinds[kind]))
        for seq, business, kind, details in queries.open_effects(tx, lane)
    ]


def complete(tx: Ledger, done: Pending) -> None:
    tx.append("effect_outcomes", effect=done.seq, outcome="done")


def abandon(tx: Ledger, failed: Pending, refusal: Refusal) -> None:
    tx.append("effect_outcomes", effect=failed.seq, outcome="abandoned", error=refusal.name)
    body = {"matter": failed.effect.matter, "error": refusal.name}
    events.write(tx, "effect.abandoned", failed.business, BUS, None, None, body)
