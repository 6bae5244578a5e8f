"""Reads a harness's output in bounded memory, however long a line is.

A huge line of JSON keeps its structure, and loses the ends of its long strings. It may be the
one that ends a turn, so it cannot just be skipped.
"""

import re
from collections.abc import Iterator
from typing import IO

_PIECE_BYTES = 256 * 1024
_LINE_BYTES = 1024 * 1024
_STRING_BYTES = 2048
# A quotation mark, or a stretch without one that ends between two escapes.
_TOKEN = re.compile(rb'"|(?:[^"\\]|\\u.{4}|\\[^u]){1,256}', re.DOTALL)
_ESCAPE_BYTES = 6


def lines(stream: IO[bytes]) -> Iterator[str]:
    while line := stream.readline(_PIECE_BYTES):
        if len(line) == _PIECE_BYTES and not line.endswith(b"\n"):
            line = _shortened(line, stream)
        yield line.decode(errors="replace")


def _shortened(piece: bytes, stream: IO[bytes]) -> bytes:
    kept, rest = bytearray(), b""
    room: int | None = None  # For the string that is open, if one is.
    while piece:
        data, at = rest + piece, 0
        while len(kept) < _LINE_BYTES and (token := _TOKEN.match(data, at)):
            at = token.end()
            if token[0] == b'"':
                room = _STRING_BYTES if room is None else None
            elif room is not None:
                room -= len(token[0])
                if room < 0:
                    continue
            kept += token[0]
        rest = data[at : at + _ESCAPE_BYTES]
        piece = b"" if piece.endswith(b"\n") else stream.readline(_PIECE_BYTES)
    return bytes(kept)
