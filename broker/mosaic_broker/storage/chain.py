"""The hash chain: each row's hash covers the row and the hash before it."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

_pack = msgspec.msgpack.Encoder().encode
_SHA256 = hashlib.sha256()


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
