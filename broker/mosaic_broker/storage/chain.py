"""The hash chain: each row's hash covers the row and the hash before it."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

_pack = msgspec.msgpack.Encoder().encode


class Head(NamedTuple):
    """The last row of a chain. An empty chain has the defaults."""

    seq: int = 0
    hash: bytes = bytes(32)


def link(previous: bytes, table: str, values: Sequence[object]) -> bytes:
    """SHA-256 of the MessagePack array [previous hash, table name, [column values]]."""
    return hashlib.sha256(_pack((previous, table, values))).digest()
