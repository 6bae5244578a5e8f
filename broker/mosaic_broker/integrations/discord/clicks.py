"""Answers decisions for clicks in Discord, and updates its messages as they close.

The daemon loads this only where a business uses Discord.
"""

from functools import partial
from typing import Any

from mosaic_broker.decisions import queries as decision_queries
from mosaic_broker.decisions import routing
from mosaic_broker.integrations.channels import Resolver
from mosaic_broker.integrations.discord import messages
from mosaic_broker.integrations.discord.api import Failed, Gateway, Rest
from mosaic_broker.mail import delivery
from mosaic_broker.mail import queries as mail_queries
from mosaic_broker.server.broker import Broker
from mosaic_broker.server.callers import Human
from mosaic_broker.server.effect_runner import TryAgain
from mosaic_broker.server.effects import Pending
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema.decisions import Resolve
from mosaic_schema.errors import NotPermitted, Refusal, RemoteUnavailable

_BUTTON_CLICKED = 3


async def listen(resolve: Resolver, broker: Broker, name: str, rest: Rest) -> None:
    """Ends if Discord refuses the bot. A reload tries again."""
    try:
        await Gateway(rest, partial(broker.spawn, _answer, resolve, broker, name, rest)).run()
    except Failed as failure:
        why = failure.words
    body = f"No click in Discord can arrive: {why}. Mend the credential `discord`, and reload."
    business = broker.config.even_if_removed(name)
    key = f"discord/{name}"  # With the date, so that the human is told once a day.
    await broker.insist(lambda tx: delivery.alert(tx, business, f"{key}/{tx.now[:10]}", body))


async def _answer(
    resolve: Resolver, broker: Broker, name: str, rest: Rest, click: dict[str, Any]
) -> None:
    """The answer is stored first, so a click that Discord shows as done is done."""
    match click:
        case {
            "id": str(),
            "token": str(),
            "data": {"custom_id": str(button)},
            "message": {"id": str(message)},
        }:
            id, _, number = button.partition("/")
        case _:
            return
    recorded = f"{click.get('channel_id')}/{message}" in mail_queries.posts_about(broker.read(), id)
    if click.get("type") != _BUTTON_CLICKED or not recorded:
        return
    if decision_queries.get(broker.read(), id).business != name:
        return  # Another business may share the bot, and answers for its own.
    user = (click.get("user") or click.get("member", {}).get("user") or {}).get("id")
    origin = {"via": "discord", "user": user, "message": message, "interaction": click["id"]}
    try:
        await broker.bus.submit(
            lambda tx: _resolve(resolve, tx, Human(broker.config, origin), id, number)
        )
    except Refusal as refusal:
        await rest.respond(click, refusal.message)
    else:
        await rest.respond(click, None)


def _resolve(resolve: Resolver, tx: Ledger, human: Human, id: str, number: str) -> None:
    decision = decision_queries.get(tx, id)
    business = human.config.business(decision.business)
    if human.origin["user"] != str(business.settings.discord_user_id):
        raise NotPermitted("This decision is not yours to answer.")
    option = {str(n): each for n, each in enumerate(decision.options)}.get(number)
    if why_not := messages.why_not_here(tx, business, decision):
        raise NotPermitted(f"{why_not} Use `busctl open`.")
    if not option or (option.approves and not messages.fits(decision)):
        raise NotPermitted("That answer is not offered here. Use `busctl open`.")
    resolve(tx, human, Resolve(id, option.key))


class Posts:
    """Performs each stored `UpdatePost`: edits a closed decision's messages to show its outcome."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def perform(self, pending: Pending, *, awaited: bool) -> None:
        assert isinstance(pending.effect, routing.UpdatePost)
        config = self._broker.config
        business = config.even_if_removed(pending.business)
        if "discord" not in business.credentials:
            return
        tx = self._broker.read()
        id = pending.effect.decision
        body = messages.decision(decision_queries.get(tx, id), None, None)
        for where in mail_queries.posts_about(tx, id):
            path = f"/channels/{where.replace('/', '/messages/')}"
            try:
                await Rest.of(config, business).call("PATCH", path, body)
            except Failed as failure:
                if failure.status != 404:  # The human has deleted the message.
                    outage = failure.status not in (400, 403)
                    raise TryAgain(RemoteUnavailable(f"{failure.words}."), outage=outage) from None

    def abandon(self, tx: Ledger, pending: Pending, refusal: Refusal, *, awaited: bool) -> None:
        """The buttons stay, and a click on one is refused."""
