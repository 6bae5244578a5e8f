"""What the two stores share: a connection, a hash chain, a clock and the current transaction.

Each row's hash covers the row and the hash before it, so an edit breaks every later link.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import apsw
import msgspec

_pack = msgspec.msgpack.Encoder().encode
_SHA256 = hashlib.sha256()

_unused_ids: list[str] = []


class Head(msgspec.Struct, frozen=True):
    """The last row of a chain. An empty chain has the defaults."""

    seq: int = 0
    hash: bytes = bytes(32)


def link(previous: bytes, table: str, values: Sequence[object]) -> bytes:
    """SHA-256 of the MessagePack array [previous hash, table name, [column values]]."""
    hasher = _SHA256.copy()  # Cheaper than having OpenSSL look the algorithm up.
    hasher.update(_pack((previous, table, values)))
    return hasher.digest()


class Checkpoint(NamedTuple):
    """Both heads. Kept where the daemon's user cannot write, it shows a rewrite or a truncation."""

    bus: Head = Head()
    reports: Head = Head()

    def __str__(self) -> str:
        return ":".join(["mosaic1", *(f"{head.seq}:{head.hash.hex()}" for head in self)])

    @classmethod
    def all_in(cls, text: str) -> list["Checkpoint"]:
        found = re.findall("mosaic1" + r":(\d{1,18}):([0-9a-f]{64})" * 2, text.lower())
        if not found or len(found) != text.lower().count("mosaic1:"):
            raise ValueError("not what `busctl checkpoint` prints, or not all of it")
        return [
            cls(Head(int(seq), bytes.fromhex(hash)), Head(int(other), bytes.fromhex(its_hash)))
            for seq, hash, other, its_hash in found
        ]


class Store:
    """A database as a rule sees it. The writer begins and ends the transactions."""

    def __init__(self, db: apsw.Connection, clock: Callable[[], float] = time.time) -> None:
        self.db = db
        self.clock = clock
        self.head = Head()
        self._cursor = db.cursor()
        Store.begin_turn(self)

    def begin_turn(self) -> None:
        """Reads the clock, and forgets what the last transaction announced."""
        self.time = self.clock()
        self.now = timestamp(self.time)
        #: What the transaction changed, for those who wait on it.
        self.topics: set[Hashable] = set()

    def rewind(self, head: Head) -> None:
        """Follows a rollback to the point at which the chain ended in `head`."""
        self.head = head

    def later(self, seconds: float) -> str:
        return timestamp(self.time + seconds)

    def rows(self, sql: str, bindings: Any = ()) -> list[Any]:
        return self._cursor.execute(sql, bindings).fetchall()

    def row(self, sql: str, bindings: Any = ()) -> Any:
        """The first row, or None."""
        rows = self._cursor.execute(sql, bindings).fetchall()
        return rows[0] if rows else None

    def value(self, sql: str, bindings: Any = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self._cursor.execute(sql, bindings).fetchall()
        return rows[0][0] if rows else None

    def scan(self, sql: str, bindings: Any = ()) -> Iterator[Any]:
        """Rows one by one. Finish with it before awaiting anything: it pins the log."""
        cursor = self.db.execute(sql, bindings)
        try:
            yield from cursor
        finally:
            cursor.close(force=True)

    def close(self) -> None:
        self.db.close()


def timestamp(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1e6) // 1000, 1000)
    return f"{_to_the_second(whole)}.{milliseconds:03}Z"


@lru_cache(maxsize=8)  # Every transaction reads the clock.
def _to_the_second(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()[:-6]


def epoch(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def new_id() -> str:
    """A random UUID. Drawn one by one, ids would cost a send a thirtieth of its time."""
    try:
        return _unused_ids.pop()
    except IndexError:
        _unused_ids.extend(
            f"{h[:8]}-{h[8:12]}-4{h[13:16]}-{'89ab'[int(h[16], 16) & 3]}{h[17:20]}-{h[20:]}"
            for h in os.urandom(16 * 128).hex(" ", 16).split()
        )
        return new_id()
