"""Stores messages and their deliveries, for senders whose right to do so is already settled."""

import json
from typing import Any

from msgspec import Struct

from mosaic_broker.config.model import Business
from mosaic_broker.mail import queries
from mosaic_broker.server.callers import Actor
from mosaic_broker.server.queries import holder_of
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.store import new_id
from mosaic_schema.inert import one_line, quoted
from mosaic_schema.mail import Message
from mosaic_schema.mail_classes import MailClass
from mosaic_schema.wire import BUS, HUMAN


class Links(Struct, frozen=True):
    """What a message belongs to, and the key that makes it safe to send again."""

    key: str | None = None
    in_reply_to: str | None = None
    corrects: str | None = None
    thread: str | None = None
    decision: str | None = None
    task_ref: str | None = None
    #: The human's own words. They follow the body, and are marked as not the sender's.
    requirement: str | None = None
    #: It needs no action, so it wakes nobody.
    news: bool = False


def mailbox(business: str, role: str) -> tuple[str, str, str]:
    """The topic on which a role's reader waits."""
    return "mail", business, role


def post(
    tx: Ledger,
    sender: Actor,
    to: str,
    class_: MailClass,
    body: str,
    links: Links,
    broadcast: bool = False,
) -> str:
    """Stores and routes one message, and returns its id."""
    id, business = new_id(), sender.business.id
    requirement_at = None
    if links.requirement:
        body, requirement_at = f"{body}\n\n{links.requirement}", len(body) + 2
    seq = tx.append_row(
        "messages",
        id,
        business,
        sender.role,
        sender.run_id,
        to,
        1 if broadcast else None,
        class_,
        links.in_reply_to,
        links.corrects,
        links.thread,
        links.decision,
        links.task_ref,
        links.key,
        body,
        requirement_at,
    )
    detail = queries.NEWS if links.news else None
    tx.append_row("deliveries", seq, "routed", holder_of(tx, business, to), "socket", None, detail)
    tx.topics.add(mailbox(business, to))
    return id


def notify(tx: Ledger, about: Actor, to: str, class_: MailClass, body: str, **links: Any) -> str:
    """A message from the bus itself, within the business of `about`."""
    return post(tx, Actor(about.business, BUS), to, class_, body, Links(**links))


def alert(tx: Ledger, business: Business, key: str, body: str, **links: str) -> None:
    """Tells the human unasked, and only once for each `key`."""
    if not queries.was_notified(tx, key):
        notify(tx, Actor(business, BUS), HUMAN, "BLOCKED", body, key=key, **links)


def settle(tx: Ledger, prefix: str) -> None:
    """Marks as read each alert whose key has this prefix, because its cause is gone."""
    for seq in queries.keyed(tx, prefix):
        mark_read(tx, None, seq, "mended")


def cited(text: str, width: int = 2000) -> str:
    """Somebody's words within a notice: on one line, and unable to end their quotes."""
    return json.dumps(one_line(text, width), ensure_ascii=False)


def passage(text: str) -> str:
    """Somebody's words, whole, to follow a colon and end their line. Several lines stay several."""
    if "\n" in text.strip():
        return f"\n{quoted(text.strip())}"
    return f" {cited(text.strip(), 0)}"


def mark_fetched(tx: Ledger, run: str, messages: list[Message]) -> None:
    had = queries.delivered_up_to(tx, run)
    for message in messages:
        if message.seq > had:
            mark_delivered(tx, run, message.seq)


def mark_given(tx: Ledger, run: str, messages: list[Message]) -> None:
    """In a turn of a headless run. Mail that its agent has only fetched still gets a turn."""
    mark_fetched(tx, run, sorted(messages, key=lambda message: message.seq))
    for message in messages:
        if not queries.was_given(tx, run, message.seq):
            mark_delivered(tx, run, message.seq, "turn")


def mark_delivered(tx: Ledger, run: str, message: int, transport: str = "socket") -> None:
    tx.append("deliveries", message=message, op="delivered", holder_run=run, transport=transport)


def mark_read(tx: Ledger, run: str | None, message: int, detail: str | None = None) -> None:
    if not queries.is_read(tx, message):
        fields = {"holder_run": run, "transport": "socket", "detail": detail}
        tx.append("deliveries", message=message, op="read", **fields)
