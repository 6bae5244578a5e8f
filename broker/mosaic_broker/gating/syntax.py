"""Parses bash within a budget, and removes its quoting."""

import re
import time

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

_BASH = Language(tree_sitter_bash.language())
_SECONDS = 0.25
_CHUNK = 256
_HEREDOCS_ON_A_LINE = 8
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}
_C_ESCAPE = re.compile(r"\\(?:x([\da-fA-F]{1,2})|u([\da-fA-F]{1,4})|([0-7]{1,3})|(.))", re.DOTALL)
# The grammar splits a word at a continuation, where bash joins it.
_CONTINUATION = re.compile(r"(?<=[^\s\\])(?:\\\n)+(?=\S)")
# Recovering from an error at the end of a long pipeline is quadratic, and reads no more input,
# so the deadline cannot interrupt it.
_PIPES_IN_A_ROW = 400
_ROW_END = re.compile(r"(?<![|&\\\s])[ \t]*\n")


class Unreadable(Exception):
    """The text is not bash that can be followed, or following it would take too long."""


class Budget:
    """The processor time that one call may take from the daemon's event loop."""

    def __init__(self) -> None:
        self._end = time.thread_time() + _SECONDS

    def spent(self) -> bool:
        return time.thread_time() > self._end

    def check(self) -> None:
        if self.spent():
            raise Unreadable


def parse(text: str, budget: Budget) -> tuple[Node, bytes]:
    """The tree and the bytes it indexes. Raises Unreadable."""
    lines = text.split("\n")
    # The grammar keeps pending heredocs in a buffer of fixed size.
    if any(line.count("<<") > _HEREDOCS_ON_A_LINE for line in lines):
        raise Unreadable
    source = _mended(lines).encode(errors="replace") + b"\n"
    if text.count("|") > _PIPES_IN_A_ROW:
        rows = _ROW_END.split(re.sub(r"[ \t]+", " ", text))
        if any(row.count("|") > _PIPES_IN_A_ROW for row in rows):
            raise Unreadable

    def read(offset: int, _: Point) -> bytes:
        return b"" if budget.spent() else source[offset : offset + _CHUNK]

    root = Parser(_BASH).parse(source if len(source) <= _CHUNK else read).root_node
    budget.check()
    if root.has_error:
        raise Unreadable
    return root, source


def _mended(lines: list[str]) -> str:
    """The same script, without the spellings that the grammar reads differently from bash."""
    mended = []
    for previous, line in zip(["", *lines], lines, strict=False):
        # It takes a heredoc's first line for arguments if that starts with a backslash.
        if line.startswith("\\") and "<<" in previous:
            line = f" {line}"
        # A backslash at the end of a comment continues nothing.
        if line.endswith("\\") and line.lstrip().startswith("#"):
            line = f"{line} "
        mended.append(line)
    return _CONTINUATION.sub("", "\n".join(mended))


def unescape(text: str, *, quoted: bool) -> str:
    pattern = r'\\(?:\n|([$`"\\]))' if quoted else r"\\(?:\n|(.))"
    return re.sub(pattern, r"\1", text) if "\\" in text else text


def c_string(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        if match[4]:
            return _CONTROLS.get(match[4], match[4])
        return chr(int(match[3], 8) if match[3] else int(match[1] or match[2], 16))

    return _C_ESCAPE.sub(character, text)
