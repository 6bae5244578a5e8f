"""What the bus asks of a task tracker."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from mosaic_broker.rules.tasks.cards import Card, CardState, Patch
from mosaic_schema.tasks import Comment

SHOWN_COMMENTS = 20


class Changes(NamedTuple):
    changed: Sequence[Card]
    deleted: Sequence[str]


class Tracker(Protocol):
    """The tasks of one project. `role` is who acts: a role instance, or `human`.

    A write that was cut short may be repeated, and then does only what is left of it. A write
    raises `StaleTask` unless the task's `updated` is `expect_updated`, where that is given. Any
    call raises `NotFound` for a task that is gone, `TrackerRefused` when repeating it cannot
    help, and `TrackerUnavailable` when it might.
    """

    async def check(self, role: str) -> None:
        """Raises if the tracker cannot be used by this role now."""

    async def create(self, role: str, draft: Card, key: str) -> Card:
        """The draft's `ref` and `url` are empty. The same `key` again gives the same task."""

    async def get(self, role: str, ref: str) -> Card: ...

    async def list(self, role: str) -> Sequence[Card]: ...

    async def update(
        self, role: str, ref: str, patch: Patch, expect_updated: str | None
    ) -> Card: ...

    async def assign(self, role: str, ref: str, to: str, expect_updated: str | None) -> Card: ...

    async def transition(
        self, role: str, ref: str, state: CardState, expect_updated: str | None
    ) -> Card: ...

    async def comment(self, role: str, ref: str, text: str, key: str) -> None:
        """The same `key` again adds nothing."""

    async def comments(self, role: str, ref: str) -> Sequence[Comment]:
        """Oldest first, and at least the latest `SHOWN_COMMENTS`."""

    async def changes_since(self, role: str, cursor: Mapping[str, str]) -> Changes:
        """`cursor` maps each task that the caller knows to its `updated`."""

    async def aclose(self) -> None: ...


def changes(cards: Sequence[Card], cursor: Mapping[str, str]) -> Changes:
    present = {card.ref for card in cards}
    changed = [card for card in cards if cursor.get(card.ref) != card.updated]
    return Changes(changed, [ref for ref in cursor if ref not in present])
