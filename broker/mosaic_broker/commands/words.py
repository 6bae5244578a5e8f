"""A command's words: their quoting, which are known, their options, and how to show them safely."""

import hashlib
import re
import sys
from collections.abc import Collection, Sequence
from typing import NamedTuple

# Private-use characters bracket a value that only the running shell would know. They are plain
# letters to the parser, so the mark survives `eval` and `bash -c`.
_OPEN, _CLOSE = "\ue000", "\ue001"
#: Starts the label of an unknown value that git printed.
GIT_OUTPUT = "git-output"
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}
_C_ESCAPE = re.compile(
    r"\\(?:(x[\da-fA-F]{1,2}|u[\da-fA-F]{1,4}|U[\da-fA-F]{1,8})|([0-7]{1,3})|c(.)|(.))",
    re.DOTALL | re.ASCII,
)
_C_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*+)'", re.DOTALL)
_TARGET_LENGTH = 1000
_TOKEN = re.compile(r"\b(?:gh[pousr]_|github_pat_|glpat-|npm_|pypi-)[\w-]{8,}")
_USERINFO = re.compile(r"(?<=://)[^/\s]*@|^[^/\s:@]+:[^/\s@]*@(?!sha256:)")


class Call(NamedTuple):
    """One simple command, with its wrappers taken off."""

    program: str
    arguments: list[str]
    #: What is fed to it, if anything is.
    stdin: str | None = None


class Options(NamedTuple):
    flags: list[tuple[str, str]]
    operands: list[str]

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.flags if name in names]

    def last(self, *names: str) -> str | None:
        return next(reversed(self.values(*names)), None)

    def has(self, *names: str) -> bool:
        return bool(self.values(*names))


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def unknown(label: str) -> str:
    """Stands for a value that only the running shell would know."""
    return _OPEN + label + _CLOSE


def known(*words: str) -> bool:
    return not any(_OPEN in word for word in words)


def is_git_output(word: str) -> bool:
    return re.fullmatch(unknown(rf"{GIT_OUTPUT}-\w+"), word) is not None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def unescape(text: str, *, quoted: bool) -> str:
    pattern = r'\\(?:\n|([$`"\\]))' if quoted else r"\\(?:\n|(.))"
    return re.sub(pattern, r"\1", text) if "\\" in text else text


def unquoted(text: str) -> str:
    """Roughly, for text that has not been parsed."""
    return re.sub(r"""\\\n|['"\\]""", "", text)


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


def read_options(
    words: Sequence[str],
    valued: Collection[str],
    *,
    longs: Collection[str] = (),
    stop: bool = False,
) -> Options:
    """Reads as getopt does.

    The `valued` options take a value, and the `longs` may be abbreviated. With `stop`, all that
    follows the first operand is an operand too.
    """
    found = Options([], [])
    rest = iter(words)
    for word in rest:
        if word == "--":
            found.operands.extend(rest)
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            full = [long for long in longs if long.startswith(name)]
            if len(full) == 1:
                name = full[0]
            found.flags.append((name, next(rest, "") if name in valued and not equals else value))
        elif word.startswith("-") and word != "-":
            for end, letter in enumerate(word[1:64], 2):
                if f"-{letter}" in valued:
                    found.flags.append((f"-{letter}", word[end:].lstrip("=") or next(rest, "")))
                    break
                found.flags.append((f"-{letter}", ""))
        else:
            found.operands.append(word)
            if stop:
                found.operands.extend(rest)
    return found


def without_secrets(word: str) -> str:
    """The word less its URL userinfo, with a digest in place of any query."""
    address, mark, query = _USERINFO.sub("", word).partition("?")
    return address + (f"?<{digest(query)}>" if mark else "")


def as_target(text: str) -> str:
    """One printable line without tokens. A long one ends in a digest, so it stays unique."""
    line = _TOKEN.sub("<hidden>", text).replace(_OPEN, "${").replace(_CLOSE, "}")
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line[: _TARGET_LENGTH + 1])
    if len(shown) <= _TARGET_LENGTH:
        return shown
    tail = f"... <{digest(line)}>"
    return shown[: _TARGET_LENGTH - len(tail)] + tail
