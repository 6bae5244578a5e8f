"""Parses bash with tree-sitter, within a budget of processor time.

The grammar reads a few spellings differently from bash, and a few inputs crash or hang it. So the
text is checked and rewritten first, and parsed again where the tree shows a known mistake.
"""

import re
import time
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point, Query, QueryCursor

_BASH = Language(tree_sitter_bash.language())
_SECONDS = 2
_CHUNK = 256
_HEREDOCS_ON_A_LINE = 8
# The grammar splits a word at a continuation, where bash joins it.
_CONTINUATION = re.compile(r"(?<=[^\s\\])(?:\\\n)+(?=\S)")
# Recovering from an error at the end of a long pipeline is quadratic, and reads no more input,
# so the deadline cannot interrupt it.
_PIPES = 400
_PIPE = re.compile(rb"(?<!\|)\|(?!\|)")
_DATA = ("heredoc_body", "heredoc_content", "string_content", "raw_string", "comment")
_WORD_LISTS = Query(_BASH, "[(command) (file_redirect) (declaration_command)] @words")
# The grammar loses a pipe that follows a heredoc's start and then a redirection.
_HEREDOC_FIRST = re.compile(rb"""((?<!<)<<-? ?['"]?\w+['"]?)((?: +[\d&]?>>?&? ?[\w./-]+)+)""")
_LINE_END = re.compile(rb"(?<!\\)\n")


class Unreadable(Exception):
    """The text is not bash that can be followed, or following it would take too long."""


class Budget:
    """The processor time that following one command may take."""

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
    _limit_pipes(source, budget)
    root = _tree(source, budget)
    if root.has_error and _HEREDOC_FIRST.search(source):
        source = _HEREDOC_FIRST.sub(rb"\2 \1", source)
        root = _tree(source, budget)
    while len(lines) > 1 and not root.has_error and (ends := _missed_ends(root, source)):
        spans = zip([0, *ends], [*ends, len(source)], strict=True)
        source = b";".join(source[start:end] for start, end in spans)
        root = _tree(source, budget)
    if root.has_error:
        raise Unreadable
    return root, source


def _tree(source: bytes, budget: Budget) -> Node:
    def read(offset: int, _: Point) -> bytes:
        return b"" if budget.spent() else source[offset : offset + _CHUNK]

    parser = Parser(_BASH)
    tree = parser.parse(source) if len(source) <= _CHUNK else parser.parse(read)
    budget.check()
    return tree.root_node


def _limit_pipes(source: bytes, budget: Budget) -> None:
    """Tells pipes from the bars of a table by parsing once with letters in their place."""
    bars = [match.start() for match in _PIPE.finditer(source)]
    if len(bars) <= _PIPES:
        return
    root = _tree(_PIPE.sub(b"_", source), budget)
    pipes = 0
    for at in bars:
        budget.check()
        node = root.descendant_for_byte_range(at, at + 1)
        pipes += node is None or node.type not in _DATA
        if pipes > _PIPES:
            raise Unreadable


def _missed_ends(root: Node, source: bytes) -> list[int]:
    """Where the grammar ran a command on into the next line, as it can after a long pipeline."""
    ends = set()
    for node in QueryCursor(_WORD_LISTS).captures(root).get("words", []):
        parts = [child for child in node.children if child.type != "comment"]
        for left, right in pairwise(parts):
            gap = source[left.end_byte : right.start_byte + 1]
            if _LINE_END.search(gap) or b"#" in gap[:-1]:
                ends.add(left.end_byte)
    return sorted(ends)


def _mended(lines: list[str]) -> str:
    """The same script, without the spellings that the grammar reads differently from bash."""
    mended = []
    for previous, line in pairwise(["", *lines]):
        # It takes a line that starts with a backslash for more words of the line before.
        if line.startswith("\\") and not previous.endswith("\\"):
            line = f" {line}"
        # A backslash at the end of a comment continues nothing.
        if line.endswith("\\") and not line[-2:-1].isspace() and " #" in f" {line}":
            line = f"{line} "
        mended.append(line)
    return _CONTINUATION.sub("", "\n".join(mended))
