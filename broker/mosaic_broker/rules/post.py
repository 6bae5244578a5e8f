"""Stores messages and their deliveries, for senders whose right to do so is already settled."""

import json
from collections.abc import Iterator

from mosaic_broker.rules.callers import Actor
from mosaic_broker.rules.holders import holder_of
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import INDEXED
from mosaic_broker.storage.store import new_id, timestamp
from mosaic_schema.inert import one_line
from mosaic_schema.mail import Message
from mosaic_schema.mail_classes import MailClass
from mosaic_schema.wire import BUS

MESSAGE = (
    "SELECT seq, id, at, business, from_role, from_run, to_role, class, in_reply_to, corrects, "
    "decision, task_ref, body FROM messages"
)
# `op != 'routed'` is what lets SQLite use the partial index.
READ = "EXISTS (SELECT 1 FROM deliveries WHERE message = {} AND op != 'routed' AND op = 'read')"

_UNREAD = f"""
    {MESSAGE} WHERE seq IN (
        SELECT * FROM (
            SELECT seq FROM pending.unread u
            WHERE business = :business AND role = :role AND seq > :after
                AND NOT {READ.format("u.seq")} ORDER BY seq LIMIT :limit)
        UNION ALL SELECT * FROM (
            SELECT seq FROM messages m
            WHERE seq > max(:after, {INDEXED}) AND business = :business AND to_role = :role
                AND NOT {READ.format("m.seq")} ORDER BY seq LIMIT :limit)
    ) ORDER BY seq LIMIT :limit
"""
_COUNTS = f"""
    SELECT business, role, sum(count) FROM (
        SELECT business, role, count FROM pending.unread_counts
        UNION ALL SELECT business, to_role, 1 FROM messages WHERE seq > {INDEXED}
        UNION ALL SELECT m.business, m.to_role, -1
            FROM deliveries d CROSS JOIN messages m ON m.seq = d.message
            WHERE d.seq > {INDEXED} AND d.op = 'read'
    ) GROUP BY 1, 2
"""


def mailbox(business: str, role: str) -> tuple[str, str, str]:
    """The topic on which a role's reader waits."""
    return "mail", business, role


def post(
    tx: Ledger, sender: Actor, to: str, class_: MailClass, body: str, **links: str | int | None
) -> str:
    """Stores and routes one message, and returns its id. `links` are further columns."""
    id, business = new_id(), sender.business.id
    links["class"] = class_
    seq = tx.append(
        "messages",
        id=id,
        business=business,
        from_role=sender.role,
        from_run=sender.run_id,
        to_role=to,
        body=body,
        **links,
    )
    holder = holder_of(tx, business, to)
    tx.append("deliveries", message=seq, op="routed", holder_run=holder, transport="socket")
    tx.topics.add(mailbox(business, to))
    return id


def notify(
    tx: Ledger, about: Actor, to: str, class_: MailClass, body: str, **links: str | None
) -> str:
    """A message from the bus itself, within the business of `about`."""
    return post(tx, Actor(about.business, BUS), to, class_, body, **links)


def cited(text: str, width: int = 2000) -> str:
    """Somebody's words within a notice: on one line, and unable to end their quotes."""
    return json.dumps(one_line(text, width), ensure_ascii=False)


def unread(tx: Ledger, business: str, role: str, after: int, limit: int) -> Iterator[Message]:
    bindings = {"business": business, "role": role, "after": after, "limit": limit}
    return (Message(*row) for row in tx.scan(_UNREAD, bindings))


def unread_counts(tx: Ledger) -> dict[tuple[str, str], int]:
    return {(business, role): count for business, role, count in tx.rows(_COUNTS)}


def delivered_up_to(tx: Ledger, run: str, before: float | None = None) -> int:
    """Mail is delivered oldest first, so one number tells what a run has had.

    A wait that lost its reply counts only what was delivered `before` it began.
    """
    seq = tx.value(
        "SELECT message FROM deliveries WHERE holder_run = ? AND op = 'delivered' "
        "AND transport = 'socket' AND ifnull(at < ?, 1) ORDER BY message DESC LIMIT 1",
        (run, before and timestamp(before)),
    )
    return int(seq or 0)


def mark_fetched(tx: Ledger, run: str, messages: list[Message]) -> None:
    had = delivered_up_to(tx, run)
    for message in messages:
        if message.seq > had:
            mark_delivered(tx, run, message.seq)


def mark_delivered(tx: Ledger, run: str, message: int) -> None:
    tx.append("deliveries", message=message, op="delivered", holder_run=run, transport="socket")


def mark_read(tx: Ledger, run: str | None, message: int, detail: str | None = None) -> None:
    if not tx.value(f"SELECT {READ.format('?')}", (message,)):
        fields = {"holder_run": run, "transport": "socket", "detail": detail}
        tx.append("deliveries", message=message, op="read", **fields)
