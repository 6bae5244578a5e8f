"""Makes text from agents or people safe to show: it cannot move a cursor or imitate a header."""

import re

# C0 and C1 controls except tab and newline, line separators, and what reorders text.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
GUTTER = "| "


def inert(text: str) -> str:
    """`text` with each control character spelled out. Line breaks stay."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 0) -> str:
    """`text` inert and on one line, cut to `width` characters if that is given."""
    line = inert(text[: 2 * width + 2] if width else text).replace("\n", "\\n").replace("\t", " ")
    return line[: width - 1] + "…" if 0 < width < len(line) else line


def quoted(text: str) -> str:
    """`text` inert and behind a gutter, so that no line of it starts where a header would."""
    return "\n".join(GUTTER + line for line in inert(text).rstrip("\n").split("\n"))


def inert_json(document: str) -> str:
    """The same JSON value, with the controls that JSON allows raw written as escapes."""
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", document)


def short(id: str) -> str:
    """The form of an id that listings show, and that every verb accepts."""
    return id[:8]
