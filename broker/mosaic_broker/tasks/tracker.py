"""What the bus asks of a task tracker, and the local one, whose tasks are rows of bus.sqlite."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Writer
from mosaic_broker.tasks import queries
from mosaic_broker.tasks.cards import Card, CardState, Patch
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


class LocalTracker:
    def __init__(self, writer: Writer[Ledger], business: str, project: str) -> None:
        self._writer, self._business, self._project = writer, business, project
        self._prefix = f"local:{project}/"

    async def check(self, role: str) -> None:
        """It is there whenever the daemon is."""

    async def create(self, role: str, draft: Card, key: str) -> Card:
        def create(tx: Ledger) -> Card:
            if ref := queries.created_with_key(tx, key):
                return queries.require(tx, self._business, ref)
            last = queries.last_local_number(tx, self._business, self._project)
            card = replace(draft, ref=f"{self._prefix}{last + 1}")
            queries.store(tx, self._business, self._project, card, key=key)
            return card

        return await self._writer.submit(create)

    async def get(self, role: str, ref: str) -> Card:
        return queries.require(self._writer.store, self._business, ref)

    async def list(self, role: str) -> Sequence[Card]:
        return queries.board(self._writer.store, self._business, self._prefix)

    async def update(self, role: str, ref: str, patch: Patch, expect_updated: str | None) -> Card:
        return await self._change(ref, expect_updated, patch.given())

    async def assign(self, role: str, ref: str, to: str, expect_updated: str | None) -> Card:
        return await self._change(ref, expect_updated, {"assignee": to})

    async def transition(
        self, role: str, ref: str, state: CardState, expect_updated: str | None
    ) -> Card:
        return await self._change(ref, expect_updated, {"state": state})

    async def comment(self, role: str, ref: str, text: str, key: str) -> None:
        def comment(tx: Ledger) -> None:
            queries.require(tx, self._business, ref)
            if not queries.has_comment(tx, ref, key):
                columns = {"business": self._business, "ref": ref, "role": role, "key": key}
                tx.append("task_comments", body=text, **columns)

        await self._writer.submit(comment)

    async def comments(self, role: str, ref: str) -> Sequence[Comment]:
        return queries.comments(self._writer.store, self._business, ref, SHOWN_COMMENTS)

    async def changes_since(self, role: str, cursor: Mapping[str, str]) -> Changes:
        return changes(await self.list(role), cursor)

    async def aclose(self) -> None:
        """It holds nothing open."""

    async def _change(self, ref: str, expect_updated: str | None, fields: dict[str, Any]) -> Card:
        def change(tx: Ledger) -> Card:
            card = queries.require(tx, self._business, ref)
            card.expect(expect_updated)
            card = replace(card, **fields)
            queries.store(tx, self._business, self._project, card)
            return card

        return await self._writer.submit(change)
