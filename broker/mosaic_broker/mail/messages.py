"""Sending, fetching and acknowledging mail."""

from collections.abc import Callable
from typing import Any

from mosaic_broker.mail import delivery, queries
from mosaic_broker.server import events, lookup
from mosaic_broker.server.callers import Actor, Holder, Human
from mosaic_broker.storage.ledger import Ledger
from mosaic_schema import limits
from mosaic_schema.errors import KeyReused, NotPermitted, TextTooLong, UnknownName
from mosaic_schema.mail import (
    Ack,
    Acknowledged,
    Fetch,
    Instruct,
    Look,
    Message,
    Messages,
    OpenThread,
    ReadThread,
    Send,
    Sent,
    Thread,
)
from mosaic_schema.wire import BUS, EVERYONE, HUMAN, Done


def send(
    tx: Ledger, sender: Actor, request: Send, permit: Callable[[], object] | None = None
) -> Sent:
    """`permit` may refuse a message that is valid and new."""
    recipients = _recipients(sender, request.to)
    answered = find(tx, sender, request.in_reply_to) if request.in_reply_to else None
    corrected = find(tx, sender, request.corrects) if request.corrects else None
    if corrected and corrected.from_role != sender.role:
        raise NotPermitted(f"Only {corrected.from_role} may correct that message. Reply instead.")
    class_ = request.class_ or "INFO"
    in_reply_to, corrects = answered.id if answered else None, corrected.id if corrected else None
    if request.key and (earlier := queries.sent_with_key(tx, sender, request.key)):
        payload = (request.to, class_, request.body, in_reply_to, corrects)
        return _receipt(earlier, request.key, payload)

    if permit:
        permit()
    links, ids = delivery.Links(request.key), []
    if parent := answered or corrected:
        root = queries.thread_of(tx, parent)
        links = delivery.Links(request.key, in_reply_to, corrects, root, task_ref=parent.task_ref)
    for to in recipients:
        ids.append(
            delivery.post(tx, sender, to, class_, request.body, links, request.to == EVERYONE)
        )
    if answered and answered.to_role == sender.role:
        delivery.mark_read(tx, sender.run_id, answered.seq, "replied")
    if answered and sender.role == HUMAN:  # A person answers a conversation, not one line of it.
        for each in unread_in_thread(tx, answered):
            if each.from_role == answered.from_role:
                delivery.mark_read(tx, None, each.seq, "replied")
    return Sent(ids[0], ids)


def size_of_copies(sender: Actor, request: Send) -> int:
    """Each recipient gets a whole copy. Refuses what is too much for one call."""
    copies, size = len(_recipients(sender, request.to)), len(request.body.encode())
    if copies * size > limits.STORED_BYTES:
        raise TextTooLong(
            f"A message to {copies} roles may have at most {limits.STORED_BYTES // copies:,} "
            "bytes. Put long content in a file and send its path."
        )
    return copies * size


def instruct(tx: Ledger, human: Human, request: Instruct) -> Sent:
    sender, before = human.within(request.business), tx.head
    sent = send(tx, sender, request)
    if tx.head != before:  # A repeated key is no new input.
        events.human_input(tx, human, "instruction", "send", sender.business.id, sent.id)
    return sent


def fetch(tx: Ledger, caller: Holder, request: Fetch, marked: int | None = None) -> Messages | None:
    """None means that a waiting reader has nothing new yet. Only the first `marked` are marked."""
    had = queries.delivered_up_to(tx, caller.run.id, request.waiting_since)
    fresh = peek(tx, caller, had, request.limit) if request.wait_seconds else None
    if fresh and not fresh.messages:  # Old mail alone never ends a wait.
        return None
    found = peek(tx, caller, min(request.after or 0, had), request.limit)
    if fresh and found.messages[-1].seq <= had:  # If it fills the page, the new mail gets a page.
        found = fresh
    mark_fetched(tx, caller, found.messages[:marked])
    return found


def mark_fetched(tx: Ledger, caller: Holder, found: list[Message]) -> None:
    delivery.mark_fetched(tx, caller.run.id, found)


def peek(tx: Ledger, reader: Actor, after: int, limit: int | None) -> Messages:
    limit = limit or limits.LIST_ITEMS
    waiting = queries.unread(tx, reader.business.id, reader.role, after, limit + 1)
    return Messages(*lookup.page(waiting, limit))


def look(tx: Ledger, human: Human, request: Look) -> Messages:
    business = human.config.business(request.business)
    role = request.role or HUMAN
    if role != HUMAN:
        business.seat(role)
    return peek(tx, Actor(business, role), request.after or 0, request.limit)


def ack(tx: Ledger, reader: Actor, request: Ack) -> Done:
    for seq in seqs_to_ack(tx, reader, request.ids):
        delivery.mark_read(tx, reader.run_id, seq)
    return Done()


def ack_as_human(tx: Ledger, human: Human, request: Ack) -> Acknowledged:
    seqs = []
    for id in request.ids:
        seqs += seqs_to_ack(tx, human.within(find(tx, None, id).business), [id])
    return mark_read_by_human(tx, human, seqs)


def mark_read_by_human(tx: Ledger, human: Human, seqs: list[int]) -> Acknowledged:
    before = tx.head.seq
    for seq in seqs:
        delivery.mark_read(tx, None, seq)
    count = tx.head.seq - before
    if count:
        events.human_input(tx, human, "admin", "ack", None, None)
    return Acknowledged(count)


def thread(tx: Ledger, reader: Actor | None, request: ReadThread) -> Messages:
    root = queries.thread_of(tx, find(tx, reader, request.id))
    return Messages(*lookup.page(queries.in_thread(tx, reader, root, request.after or 0)))


def open_thread(tx: Ledger, _: Human, request: OpenThread) -> Thread:
    opened = find(tx, None, request.id)
    whole = queries.outline_of_thread(tx, queries.thread_of(tx, opened))
    seqs, limit = [each.seq for each in whole], request.limit or limits.LIST_ITEMS

    def page(wanted: list[int]) -> list[Message]:
        return lookup.page((queries.at(tx, seq) for seq in wanted), limit)[0]

    if request.before:
        shown = page([seq for seq in reversed(seqs) if seq < request.before])[::-1]
    elif request.after or not request.limit:
        shown = page([seq for seq in seqs if seq > (request.after or 0)])
    else:
        place = seqs.index(opened.seq)
        shown = page(seqs[max(min(place - limit // 4, len(seqs) - limit), 0) :])
        if shown[-1].seq < opened.seq:  # Long mail has filled the page before it.
            shown = page(seqs[place:])
    # Where only the human has written, a reply follows that up.
    answerable = [each for each in whole if each.from_role not in (BUS, HUMAN)]
    answerable = answerable or [
        each for each in whole if each.from_role == HUMAN and each.to_role != HUMAN
    ]
    return Thread(
        shown,
        more=bool(shown) and shown[-1].seq < seqs[-1],
        earlier=bool(shown) and shown[0].seq > seqs[0],
        total=len(seqs),
        unread=sum(each.to_role == HUMAN and not each.is_read for each in whole),
        newest=queries.at(tx, seqs[-1]),
        reply_to=queries.at(tx, answerable[-1].seq) if answerable else None,
    )


def unread_in_thread(tx: Ledger, last: Message) -> list[queries.Outline]:
    """What the human has not read of a message's thread, up to that message."""
    whole = queries.outline_of_thread(tx, queries.thread_of(tx, last))
    return [e for e in whole if e.to_role == HUMAN and not e.is_read and e.seq <= last.seq]


def find(tx: Ledger, reader: Actor | None, prefix: str) -> Message:
    """A role finds only what it sent or received. The human, or None, finds anything."""
    found = queries.named(tx, reader, prefix)
    lookup.only([message.id for message in found], prefix, "message", "the inbox")
    return found[0]


def _recipients(sender: Actor, to: str) -> list[str]:
    roles = sender.business.seats
    if to == HUMAN or to in roles:
        return [to]
    if to == EVERYONE and (others := [role for role in roles if role != sender.role]):
        return others
    raise UnknownName(
        f"Nobody would get mail to {to!r}. Send it to one of {', '.join(roles)}, {HUMAN}, "
        f"or {EVERYONE} for every other role."
    )


def _receipt(rows: list[Any], key: str, payload: tuple[object, ...]) -> Sent:
    """For a message that is sent again."""
    if rows[0][1:] != payload:
        raise KeyReused(f"The key {key!r} was used for the message {rows[0][0]}. Use a new key.")
    return Sent(rows[0][0], [row[0] for row in rows])


def seqs_to_ack(tx: Ledger, reader: Actor, ids: list[str]) -> list[int]:
    """The `seq` of each message. Refuses any that is not the reader's to acknowledge."""
    found = []
    for id in ids:
        rows = queries.addressed(tx, reader, id)
        lookup.only([whole for whole, _, _ in rows], id, "message", "the inbox")
        _, seq, to = rows[0]
        if to != reader.role:
            raise NotPermitted(f"The message {id} is for {to} to acknowledge.")
        found.append(seq)
    return found
