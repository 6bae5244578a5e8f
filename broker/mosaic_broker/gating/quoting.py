"""Removes bash's quoting."""

import re
import sys

_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}
_C_ESCAPE = re.compile(
    r"\\(?:(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8})|([0-7]{1,3})|c(.)|(.))",
    re.DOTALL | re.ASCII,
)
_C_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)


def unescape(text: str, *, quoted: bool) -> str:
    pattern = r'\\(?:\n|([$`"\\]))' if quoted else r"\\(?:\n|(.))"
    return re.sub(pattern, r"\1", text) if "\\" in text else text


def c_string(text: str) -> str:
    """The value of `$'text'`, which bash ends at a NUL."""
    return _c_unescape(text).partition("\0")[0]


def spellings(command: str) -> str:
    """The command, followed by what its `$'...'` strings could make of it."""
    if "$'" not in command:
        return command
    joined = _C_QUOTED.sub(lambda match: c_string(match[1]), command)
    return f"{command} {_c_unescape(command)} {joined}"


def _c_unescape(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        hexadecimal, octal, control, other = match.groups()
        if hexadecimal:
            return chr(min(int(hexadecimal[1:], 16), sys.maxunicode))
        if octal:
            return chr(int(octal, 8) & 0xFF)
        return chr(ord(control) & 0x1F) if control else _CONTROLS.get(other, other)

    return _C_ESCAPE.sub(character, text)
