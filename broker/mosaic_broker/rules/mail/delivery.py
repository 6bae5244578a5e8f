"""Stores messages and their deliveries, for senders whose right to do so is already settled."""

import json
from collections.abc import Mapping

from mosaic_broker.config.model import Business
from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.mail import queries
from mosaic_broker.rules.queries import holder_of
from mosaic_broker.storage.ledger import Field, Ledger
from mosaic_broker.storage.store import new_id
from mosaic_schema.inert import one_line
from mosaic_schema.mail import Message
from mosaic_schema.mail_classes import MailClass
from mosaic_schema.wire import BUS, HUMAN


def mailbox(business: str, role: str) -> tuple[str, str, str]:
    """The topic on which a role's reader waits."""
    return "mail", business, role


def post(
    tx: Ledger, sender: Actor, to: str, class_: MailClass, body: str, links: Mapping[str, Field]
) -> str:
    """Stores and routes one message, and returns its id. `links` are further columns."""
    id, business = new_id(), sender.business.id
    message = {
        "id": id,
        "business": business,
        "from_role": sender.role,
        "from_run": sender.run_id,
        "to_role": to,
        "class": class_,
        "body": body,
        **links,
    }
    seq, holder = tx.append_row("messages", message), holder_of(tx, business, to)
    tx.append_row(
        "deliveries", {"message": seq, "op": "routed", "holder_run": holder, "transport": "socket"}
    )
    tx.topics.add(mailbox(business, to))
    return id


def notify(
    tx: Ledger, about: Actor, to: str, class_: MailClass, body: str, **links: str | None
) -> str:
    """A message from the bus itself, within the business of `about`."""
    return post(tx, Actor(about.business, BUS), to, class_, body, links)


def alert(tx: Ledger, business: Business, key: str, body: str, **links: str) -> None:
    """Tells the human unasked, and only once for each `key`."""
    if not queries.was_notified(tx, key):
        notify(tx, Actor(business, BUS), HUMAN, "BLOCKED", body, key=key, **links)


def cited(text: str, width: int = 2000) -> str:
    """Somebody's words within a notice: on one line, and unable to end their quotes."""
    return json.dumps(one_line(text, width), ensure_ascii=False)


def mark_fetched(tx: Ledger, run: str, messages: list[Message]) -> None:
    had = queries.delivered_up_to(tx, run)
    for message in messages:
        if message.seq > had:
            mark_delivered(tx, run, message.seq)


def mark_delivered(tx: Ledger, run: str, message: int) -> None:
    tx.append("deliveries", message=message, op="delivered", holder_run=run, transport="socket")


def mark_read(tx: Ledger, run: str | None, message: int, detail: str | None = None) -> None:
    if not queries.is_read(tx, message):
        fields = {"holder_run": run, "transport": "socket", "detail": detail}
        tx.append("deliveries", message=message, op="read", **fields)
