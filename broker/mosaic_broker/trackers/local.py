"""The tracker that needs no set-up: its tasks are rows of bus.sqlite."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from mosaic_broker.rules.tasks import queries as task_queries
from mosaic_broker.rules.tasks.cards import Card, CardState, Patch
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.writer import Writer
from mosaic_broker.trackers.interface import SHOWN_COMMENTS, Changes, changes
from mosaic_schema.tasks import Comment


class LocalTracker:
    def __init__(self, writer: Writer[Ledger], business: str, project: str) -> None:
        self._writer, self._business, self._project = writer, business, project
        self._prefix = f"local:{project}/"

    async def check(self, role: str) -> None:
        """It is there whenever the daemon is."""

    async def create(self, role: str, draft: Card, key: str) -> Card:
        def create(tx: Ledger) -> Card:
            if ref := task_queries.created_with_key(tx, key):
                return task_queries.require(tx, self._business, ref)
            last = task_queries.last_local_number(tx, self._business, self._project)
            card = replace(draft, ref=f"{self._prefix}{last + 1}")
            task_queries.store(tx, self._business, self._project, card, key=key)
            return card

        return await self._writer.submit(create)

    async def get(self, role: str, ref: str) -> Card:
        return task_queries.require(self._writer.store, self._business, ref)

    async def list(self, role: str) -> Sequence[Card]:
        return task_queries.board(self._writer.store, self._business, self._prefix)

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
            task_queries.require(tx, self._business, ref)
            if not task_queries.has_comment(tx, ref, key):
                columns = {"business": self._business, "ref": ref, "role": role, "key": key}
                tx.append("task_comments", body=text, **columns)

        await self._writer.submit(comment)

    async def comments(self, role: str, ref: str) -> Sequence[Comment]:
        return task_queries.comments(self._writer.store, self._business, ref, SHOWN_COMMENTS)

    async def changes_since(self, role: str, cursor: Mapping[str, str]) -> Changes:
        return changes(await self.list(role), cursor)

    async def aclose(self) -> None:
        """It holds nothing open."""

    async def _change(self, ref: str, expect_updated: str | None, fields: dict[str, Any]) -> Card:
        def change(tx: Ledger) -> Card:
            card = task_queries.require(tx, self._business, ref)
            card.expect(expect_updated)
            card = replace(card, **fields)
            task_queries.store(tx, self._business, self._project, card)
            return card

        return await self._writer.submit(change)
