"""The tracker that needs no set-up: its tasks are rows of bus.sqlite."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from mosaic_broker.rules import cards
from mosaic_broker.rules.cards import Card, Patch
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Writer
from mosaic_broker.trackers.interface import Changes, changes
from mosaic_schema.tasks import Comment, State


class LocalTracker:
    def __init__(self, writer: Writer[Ledger], business: str, project: str) -> None:
        self._writer, self._business, self._project = writer, business, project
        self._prefix = f"local:{project}/"

    async def check(self, role: str) -> None:
        """It is there whenever the daemon is."""

    async def create(self, role: str, draft: Card, key: str) -> Card:
        def create(tx: Ledger) -> Card:
            if ref := tx.value("SELECT ref FROM task_cards WHERE key = ?", (key,)):
                return cards.require(tx, self._business, ref)
            count = tx.value(
                "SELECT count(*) FROM task_cards WHERE key IS NOT NULL "
                "AND business = ? AND project = ?",
                (self._business, self._project),
            )
            card = replace(draft, ref=f"{self._prefix}{count + 1}")
            cards.store(tx, self._business, self._project, card, key=key)
            return card

        return await self._writer.submit(create)

    async def get(self, role: str, ref: str) -> Card:
        return cards.require(self._writer.store, self._business, ref)

    async def list(self, role: str) -> Sequence[Card]:
        return cards.board(self._writer.store, self._business, self._prefix)

    async def update(self, role: str, ref: str, patch: Patch, expect_updated: str | None) -> Card:
        return await self._change(ref, expect_updated, patch.given())

    async def assign(self, role: str, ref: str, to: str, expect_updated: str | None) -> Card:
        return await self._change(ref, expect_updated, {"assignee": to})

    async def transition(
        self, role: str, ref: str, state: State, expect_updated: str | None
    ) -> Card:
        return await self._change(ref, expect_updated, {"state": state})

    async def comment(self, role: str, ref: str, text: str, key: str) -> None:
        def comment(tx: Ledger) -> None:
            cards.require(tx, self._business, ref)
            if not tx.value("SELECT 1 FROM task_comments WHERE ref = ? AND key = ?", (ref, key)):
                columns = {"business": self._business, "ref": ref, "role": role, "key": key}
                tx.append("task_comments", body=text, **columns)

        await self._writer.submit(comment)

    async def comments(self, role: str, ref: str) -> Sequence[Comment]:
        return cards.comments(self._writer.store, self._business, ref)

    async def changes_since(self, role: str, cursor: Mapping[str, str]) -> Changes:
        return changes(await self.list(role), cursor)

    async def aclose(self) -> None:
        """It holds nothing open."""

    async def _change(self, ref: str, expect_updated: str | None, fields: dict[str, Any]) -> Card:
        def change(tx: Ledger) -> Card:
            card = cards.require(tx, self._business, ref)
            card.expect(expect_updated)
            card = replace(card, **fields)
            cards.store(tx, self._business, self._project, card)
            return card

        return await self._writer.submit(change)
