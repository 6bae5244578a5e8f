"""A decision as a message in Discord: what can be answered there, and its update on closing."""

from mosaic_broker.config.model import Business
from mosaic_broker.config.variables import QUESTION
from mosaic_broker.rules import effects
from mosaic_broker.rules.effects import Effect
from mosaic_broker.rules.mail import queries as mail_queries
from mosaic_broker.rules.signatures import queries as signature_queries
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.decisions import Decision
from mosaic_schema.inert import short


class UpdatePost(Effect, frozen=True):
    business: str
    decision: str

    @property
    def lane(self) -> str:
        return f"discord {self.business}"

    @property
    def matter(self) -> str:
        return f"updating decision {short(self.decision)} in Discord"


def update(tx: Ledger, decision: Decision) -> None:
    if mail_queries.posts_about(tx, decision.id):
        effects.add(tx, decision.business, UpdatePost(decision.business, decision.id))


def why_not_here(tx: Ledger, business: Business, decision: Decision) -> str | None:
    """None if it can be answered in Discord."""
    if decision.action in signature_queries.required(tx).get(business.id, ()):
        return "This needs your passkey."
    if (decision.action or QUESTION) not in business.first_project.settings.discord_answerable:
        return "This is not in `discord.answerable`."
    return None
