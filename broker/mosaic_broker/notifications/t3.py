"""Starts a turn in a role's T3 thread for its mail, also while nobody holds the role."""

from dataclasses import dataclass
from pathlib import Path

from mosaic_broker.config.t3 import Seats
from mosaic_broker.notifications import t3_server
from mosaic_broker.notifications.routes import Arrived, Route
from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.mail import queries as mail_queries
from mosaic_broker.rules.runs import outside
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.errors import RemoteUnavailable
from mosaic_schema.mail import Message

#: Never the mail itself, because T3 presents each turn as the person's words.
_TEXT = "Mosaic Bus: you have mail. Read it, deal with it, and acknowledge it."


@dataclass(frozen=True)
class Turn(Route):
    async def attempt(self, tx: Ledger, message: Message) -> str | Arrived | None:
        tx.begin_turn()
        role, head = Actor(self.config.business(self.business), self.role), tx.head.seq
        if outside.is_covered(tx, role, message):
            return None
        if held := outside.why_held(tx, role, message):
            return held
        if not (pairing := Seats(self.config).pairing()):
            return "The bus is not paired with T3. Run `busctl t3 setup`."
        key = f"{message.id}/{mail_queries.count_failures(tx, message.seq)}"
        try:
            async with t3_server.reach(Path(pairing.home), pairing) as server:
                await server.start_turn(self.address or "", _TEXT, key)
        except RemoteUnavailable as refusal:
            return refusal.message
        return Arrived(None, lambda tx: outside.woke(tx, role, head))
