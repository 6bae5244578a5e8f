"""The SQL of messages and their deliveries."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from mosaic_broker.server.callers import Actor
from mosaic_broker.server.queries import starting_with
from mosaic_broker.storage.ledger import Ledger
from mosaic_broker.storage.pending import INDEXED, SORT, Sort
from mosaic_broker.storage.store import timestamp
from mosaic_schema.decisions import Decision
from mosaic_schema.mail import Message
from mosaic_schema.wire import HUMAN

_MESSAGE = (
    "SELECT seq, id, at, business, from_role, from_run, to_role, class, in_reply_to, corrects, "
    "decision, task_ref, body, requirement_at FROM messages"
)
# `op != 'routed'` is what lets SQLite use the partial index.
_READ = "EXISTS (SELECT 1 FROM deliveries WHERE message = {} AND op != 'routed' AND op = 'read')"
_GIVEN = (
    "EXISTS (SELECT 1 FROM deliveries WHERE message = {} AND op != 'routed' AND op = 'delivered' "
    "AND transport = 'turn' AND holder_run = :run)"
)
#: The detail of a message's `routed` row, which is the row after it, if it needs no action.
NEWS = "news"
_IS_NEWS = f"EXISTS (SELECT 1 FROM deliveries WHERE seq = {{}} + 1 AND detail = '{NEWS}')"


def _unread_where(condition: str) -> str:
    """`condition` is on the message whose `seq` is `m.seq`."""
    wanted = f"NOT {_READ.format('m.seq')} AND {condition} ORDER BY seq LIMIT :limit"
    return f"""
        {_MESSAGE} WHERE seq IN (
            SELECT * FROM (
                SELECT seq FROM pending.unread m
                WHERE business = :business AND role = :role AND seq > :after AND {wanted})
            UNION ALL SELECT * FROM (
                SELECT seq FROM messages m WHERE seq > max(:after, {INDEXED})
                    AND business = :business AND to_role = :role AND {wanted})
        ) ORDER BY seq LIMIT :limit
    """


_UNREAD = _unread_where("1")
_NOT_GIVEN = _unread_where(f"{_IS_NEWS.format('m.seq')} = :news AND NOT {_GIVEN.format('m.seq')}")
_COUNTS = f"""
    SELECT business, role, sort, sum(count) FROM (
        SELECT business, role, sort, count FROM pending.unread_counts
        UNION ALL SELECT business, to_role, {SORT}, 1 FROM messages m WHERE seq > {INDEXED}
        UNION ALL SELECT m.business, m.to_role, {SORT}, -1
            FROM deliveries d CROSS JOIN messages m ON m.seq = d.message
            WHERE d.seq > {INDEXED} AND d.op = 'read'
    ) GROUP BY 1, 2, 3
"""


def _newest_unread(index: str, indexed: str, newer: str) -> str:
    """The same condition twice: on the index's rows, and on the messages that it lacks yet."""
    wanted = f"business = :business AND NOT {_READ.format('m.seq')} ORDER BY seq DESC LIMIT :limit"
    return f"""
        SELECT * FROM (SELECT seq FROM pending.unread m INDEXED BY {index}
            WHERE {indexed} AND {wanted})
        UNION ALL SELECT * FROM (SELECT seq FROM messages m
            WHERE seq > {INDEXED} AND {newer} AND {wanted})
        ORDER BY seq DESC LIMIT :limit
    """


_OF_SORT = _newest_unread("unread_by_sort", "role = 'human' AND sort = :sort", f"{SORT} = :sort")
_FROM_SENDER = _newest_unread(
    "unread_by_sender",
    "'human' IN (role, sender) AND role = :role AND sender = :sender",
    "to_role = :role AND from_role = :sender",
)
_RELATED = 5
#: How many rows of the log are searched for recent mail.
_LATELY = 20_000


class Outline(NamedTuple):
    """A message without its body, which may be long."""

    seq: int
    from_role: str
    to_role: str
    is_read: bool


def unread(tx: Ledger, business: str, role: str, after: int, limit: int) -> Iterator[Message]:
    bindings = {"business": business, "role": role, "after": after, "limit": limit}
    return (Message(*row) for row in tx.scan(_UNREAD, bindings))


def not_given(tx: Ledger, reader: Actor, after: int, limit: int, *, news: bool) -> list[Message]:
    """The unread news, or the other unread mail, that no turn of the reader's run has had."""
    bindings = {"business": reader.business.id, "role": reader.role, "run": reader.run_id}
    rows = tx.rows(_NOT_GIVEN, bindings | {"after": after, "limit": limit, "news": news})
    return [Message(*row) for row in rows]


def was_given(tx: Ledger, run: str, message: int) -> bool:
    return bool(tx.value(f"SELECT {_GIVEN.format(':message')}", {"message": message, "run": run}))


def is_news(tx: Ledger, message: int) -> bool:
    return bool(tx.value(f"SELECT {_IS_NEWS.format('?')}", (message,)))


def lately_about_no_task(tx: Ledger, role: Actor, limit: int) -> list[Message]:
    """The last that the role has sent or got, oldest first."""
    rows = tx.rows(
        f"{_MESSAGE} WHERE seq > ? AND business = ? AND ? IN (from_role, to_role) "
        "AND +task_ref IS NULL ORDER BY seq DESC LIMIT ?",
        (tx.head.seq - _LATELY, role.business.id, role.role, limit),
    )
    return [Message(*row) for row in reversed(rows)]


def unread_counts(tx: Ledger) -> dict[tuple[str, str], int]:
    counts: Counter[tuple[str, str]] = Counter()
    for business, role, _, count in tx.rows(_COUNTS):
        counts[business, role] += count
    return dict(counts)


def counts_by_sort(tx: Ledger) -> dict[tuple[str, Sort], int]:
    """Of the human's unread mail, in each business."""
    return {(name, sort): n for name, role, sort, n in tx.rows(_COUNTS) if role == HUMAN}


def unread_of_sort(tx: Ledger, business: str, sort: Sort, limit: int = -1) -> list[int]:
    """The `seq` of the human's unread mail, newest first."""
    bindings = {"business": business, "sort": sort, "limit": limit}
    return [seq for (seq,) in tx.rows(_OF_SORT, bindings)]


def unread_from(tx: Ledger, business: str, sender: str, role: str, limit: int) -> list[int]:
    """The `seq` of each, newest first. The sender or the role must be the human."""
    bindings = {"business": business, "sender": sender, "role": role, "limit": limit}
    return [seq for (seq,) in tx.rows(_FROM_SENDER, bindings)]


def answering_or_naming(tx: Ledger, seqs: list[int], id: str | None, word: str) -> list[Message]:
    """Of these messages, newest first. The word may be part of a longer one."""
    rows = tx.rows(
        f"{_MESSAGE} WHERE seq IN (SELECT value FROM json_each(?)) "
        "AND (in_reply_to = ? OR instr(upper(body), upper(?))) ORDER BY seq DESC",
        (json.dumps(seqs), id, word),
    )
    return [Message(*row) for row in rows]


def sort_of(tx: Ledger, message: int) -> Sort:
    sort: Sort = tx.value(f"SELECT {SORT} FROM messages m WHERE seq = ?", (message,))
    return sort


def key_of(tx: Ledger, message: int) -> str:
    return str(tx.value("SELECT key FROM messages WHERE seq = ?", (message,)))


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


def is_read(tx: Ledger, message: int) -> bool:
    return bool(tx.value(f"SELECT {_READ.format('?')}", (message,)))


def was_delivered(tx: Ledger, message: int) -> bool:
    query = "SELECT 1 FROM deliveries WHERE message = ? AND op != 'routed' AND op = 'delivered'"
    return bool(tx.value(f"{query} AND transport != 't3'", (message,)))  # T3 gets only a nudge.


def count_failures(tx: Ledger, message: int) -> int:
    query = "SELECT count(*) FROM deliveries WHERE message = ? AND op != 'routed' AND op = 'failed'"
    return int(tx.value(query, (message,)))


def posts_about(tx: Ledger, decision: str) -> list[str]:
    """Where the decision stands in Discord, each as `channel/message`."""
    rows = tx.rows(
        "SELECT detail FROM messages m CROSS JOIN deliveries d ON d.message = m.seq "
        "WHERE decision = ? AND op != 'routed' AND op = 'delivered' AND transport = 'discord'",
        (decision,),
    )
    return [where for (where,) in rows]


def at(tx: Ledger, seq: int) -> Message:
    return Message(*tx.row(f"{_MESSAGE} WHERE seq = ?", (seq,)))


def named(tx: Ledger, reader: Actor | None, prefix: str) -> list[Message]:
    """A few of the messages that the reader may see and whose ids start like this."""
    where, scope = _scope(reader)
    rows = starting_with(tx, f"{_MESSAGE} WHERE {where}", prefix, **scope)
    return [Message(*row) for row in rows]


def addressed(tx: Ledger, reader: Actor, prefix: str) -> list[tuple[str, int, str]]:
    """Like `named`, but only each one's id, `seq` and recipient: a body may be long."""
    where, scope = _scope(reader)
    query = f"SELECT id, seq, to_role FROM messages WHERE {where}"
    return starting_with(tx, query, prefix, **scope)


def thread_of(tx: Ledger, message: Message) -> str:
    return str(tx.value("SELECT ifnull(thread, id) FROM messages WHERE seq = ?", (message.seq,)))


def in_thread(tx: Ledger, reader: Actor | None, thread: str, after: int) -> Iterator[Message]:
    where, scope = _scope(reader)
    rows = tx.scan(
        f"{_MESSAGE} WHERE (id = :root OR thread = :root) AND seq > :after AND {where} "
        "ORDER BY seq",
        scope | {"root": thread, "after": after},
    )
    return (Message(*row) for row in rows)


def outline_of_thread(tx: Ledger, thread: str) -> list[Outline]:
    rows = tx.rows(
        f"SELECT seq, from_role, to_role, {_READ.format('m.seq')} FROM messages m "
        "WHERE id = ?1 OR thread = ?1 ORDER BY seq",
        (thread,),
    )
    return [Outline(*row) for row in rows]


def about(tx: Ledger, link: Literal["decision", "task_ref"], id: str) -> Iterator[Message]:
    rows = tx.scan(f"{_MESSAGE} WHERE {link} = ? ORDER BY seq", (id,))
    return (Message(*row) for row in rows)


def related_to(tx: Ledger, decision: Decision) -> list[Message]:
    """The mail about its task, and what its raiser sent or got just before raising it."""
    rows = tx.rows(
        f"{_MESSAGE} WHERE business = :business AND from_role != 'bus' AND (task_ref = :task "
        "OR seq BETWEEN :seq - 2000 AND :seq AND :role IN (from_role, to_role)) "
        f"ORDER BY seq DESC LIMIT {_RELATED}",
        {
            "business": decision.business,
            "task": decision.task_ref,
            "seq": decision.seq,
            "role": decision.raised_by_role,
        },
    )
    return [Message(*row) for row in reversed(rows)]


def notices_of(tx: Ledger, decision: str, role: str) -> list[tuple[int, str]]:
    """The `seq` and recipient of what the role and the human were sent about the decision."""
    query = "SELECT seq, to_role FROM messages WHERE decision = ? AND to_role IN (?, 'human')"
    return tx.rows(query, (decision, role))


def notices_about(tx: Ledger, business: str, ref: str) -> list[tuple[int, str, str]]:
    """The `seq`, recipient and class of the task's notices. A reply to one is no notice."""
    query = "SELECT seq, to_role, class FROM messages WHERE task_ref = ? AND business = ?"
    return tx.rows(f"{query} AND thread IS NULL", (ref, business))


def keyed(tx: Ledger, prefix: str) -> list[int]:
    """The bus's own notices whose key has this prefix."""
    query = "SELECT seq FROM messages WHERE key >= ? AND key < ? AND from_role = 'bus'"
    return [seq for (seq,) in tx.rows(query, (prefix, prefix + "\U0010ffff"))]


def sent_with_key(tx: Ledger, sender: Actor, key: str) -> list[Any]:
    """Each copy's id, and then its payload."""
    return tx.rows(
        "SELECT id, iif(broadcast, 'all', to_role), class, body, in_reply_to, corrects "
        "FROM messages WHERE key = ? AND business = ? AND from_role = ? ORDER BY seq",
        (key, sender.business.id, sender.role),
    )


def was_notified(tx: Ledger, key: str) -> bool:
    return bool(tx.value("SELECT 1 FROM messages WHERE key = ? AND from_role = 'bus'", (key,)))


def any_from_human(tx: Ledger, reader: Actor, after: int) -> bool:
    """Whether the human has written to the role since then, or answered a decision of its."""
    return bool(
        tx.value(
            """SELECT 1 FROM messages m WHERE seq > ? AND business = ? AND to_role = ?
                AND (from_role = 'human' OR EXISTS (
                    SELECT 1 FROM decision_events
                    WHERE decision = m.decision AND op = 'resolved' AND "by" = 'human')) LIMIT 1""",
            (after, reader.business.id, reader.role),
        )
    )


def needs_no_delivery(tx: Ledger, message: int, way: Mapping[str, object]) -> bool:
    """Whether it was read, or has arrived by this transport, address and holder_run."""
    return bool(
        tx.value(
            """SELECT 1 FROM deliveries WHERE message = :message AND op != 'routed' AND (op = 'read'
                OR op = 'delivered'
                    AND (transport, address, holder_run) IS (:transport, :address, :holder_run))""",
            {**way, "message": message},
        )
    )


def _scope(reader: Actor | None) -> tuple[str, dict[str, str | int]]:
    """A role sees only what it sent or received. The human, or None, sees anything."""
    if reader is None:
        return "1", {}
    own = "" if reader.role == HUMAN else " AND :role IN (from_role, to_role)"
    return f"business = :business{own}", {"business": reader.business.id, "role": reader.role}
