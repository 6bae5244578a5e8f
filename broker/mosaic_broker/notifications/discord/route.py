"""Takes the human's mail to Discord."""

from dataclasses import dataclass

from mosaic_broker.config.model import Business, Config
from mosaic_broker.notifications.discord import wording
from mosaic_broker.notifications.discord.rest import Failed, Rest
from mosaic_broker.notifications.routes import Arrived, Route
from mosaic_broker.rules.decisions import posts, queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.mail import Message
from mosaic_schema.wire import HUMAN


@dataclass(frozen=True)
class DirectMessage(Route):
    @classmethod
    def to(cls, config: Config, business: Business) -> "DirectMessage":
        user = str(business.first_project.settings.discord_user_id)
        return cls("discord", user, None, business.id, HUMAN, config)

    async def attempt(self, tx: Ledger, message: Message) -> str | Arrived:
        business, id = self.config.business(self.business), message.decision
        if id:
            found = queries.get(tx, id)
            body = wording.decision(found, posts.why_not_here(tx, business, found), self.desk(tx))
        else:
            body = wording.letter(message, self.desk(tx))
        # With this, a second try after a lost answer or a crash makes no second message.
        body |= {"nonce": message.id.replace("-", "")[:25], "enforce_nonce": True}
        try:
            rest = Rest.of(self.config, business)
            channel = (
                await rest.call("POST", "/users/@me/channels", {"recipient_id": self.address})
            )["id"]
            posted = (await rest.call("POST", f"/channels/{channel}/messages", body))["id"]
        except Failed as failure:
            return failure.words
        except KeyError:
            return "Discord's answer cannot be read"

        def settle(tx: Ledger) -> None:
            if id and (now := queries.get(tx, id)).state != "open":  # It has closed meanwhile.
                posts.update(tx, now)

        return Arrived(f"{channel}/{posted}", settle)
