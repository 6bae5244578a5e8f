"""Finds the requirements in a mail. Each runs from a line that opens with its name to the next.

`REQ-1:` is always a name, and `Note:` never is. `SHOP-12:` has the shape of one, but so has
`UTF-8:`. Such a word counts if a requirement already has its prefix, or if it opens the mail in
capitals and is not the name of a well-known standard.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Word processors change hyphens.
_HYPHENS = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013", "-"))
_OPENING = re.compile(
    r"""\s* (?: (?:[-*+\u2022]|\d{1,3}[.)]) \s+ (?:\[[ xX]\]\s+)? )? (?P<heading>\#{1,6}\s*)?
    (?P<emphasis>[*_`\[]{0,3})
    (?P<name> [A-Za-z]{1,12} (?:-[A-Za-z]{1,12})? -\d{1,9} (?:\.\d{1,4}){0,3} [A-Za-z]? )
    (?P<closed>[*_`\]]{0,3})
    (?: \s?[:\uff1a] | (?(heading) (?:\s+[-\u2014](?=\s)|(?=\s|$)) | (?!)) )""",
    re.VERBOSE,
)
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
_STANDARDS = {
    "AES", "ANSI", "BASE", "COVID", "CP", "CRC", "CVE", "CWE", "ECMA", "GPT", "HTTP", "IEC", "IEEE",
    "ISO", "LATIN", "MD", "PEP", "RFC", "RSA", "SHA", "TLS", "UCS", "UTC", "UTF", "WCAG", "WINDOWS",
}  # fmt: skip


class Section(NamedTuple):
    name: str
    text: str
    #: Whether nothing comes before it.
    is_first: bool


def in_capitals(name: str) -> str:
    """For the bus's own series. Any other name keeps the human's spelling."""
    return "REQ" + name[3:] if name[:4].upper() == "REQ-" else name


def is_mentioned(name: str, text: str) -> bool:
    """REQ-1 is not mentioned in REQ-12, nor in REQ-1.2."""
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?!\w|\.\d)", text, re.IGNORECASE))


def sections(mail: str, existing: Iterable[str]) -> list[Section]:
    """A name with nothing after it makes none. One that comes twice has both texts."""
    prefixes = {"REQ", *(_prefix(name) for name in existing)}
    parts: list[tuple[str, int, list[str]]] = []
    for number, (line, is_code) in enumerate(_lines(mail)):
        found = None if is_code else _OPENING.match(line.translate(_HYPHENS))
        if found and number == 0 and found["name"].isupper():
            prefixes |= {_prefix(found["name"])} - _STANDARDS
        if found and _prefix(found["name"]) in prefixes:
            parts.append((in_capitals(found["name"]), number, [_rest_of(line, found)]))
        elif parts:
            parts[-1][2].append(line)
    by_name: dict[str, Section] = {}
    for name, number, lines in parts:
        text = "\n".join(lines).lstrip("\n").rstrip()
        if earlier := by_name.get(name.upper()):
            by_name[name.upper()] = earlier._replace(text=f"{earlier.text}\n\n{text}".rstrip())
        elif text:
            by_name[name.upper()] = Section(name, text, number == 0)
    return list(by_name.values())


def _prefix(name: str) -> str:
    return name.partition("-")[0].upper()


def _lines(mail: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it is in a fenced block of code."""
    fence = None
    for line in re.split(r"\r\n|\r|\n", mail.lstrip("\ufeff \t\r\n")):
        found = _FENCE.match(line)
        yield line, bool(fence or found)
        if found and not fence:
            fence = found[1]
        elif found and fence and found[1].startswith(fence):
            fence = None


def _rest_of(line: str, opening: re.Match[str]) -> str:
    """Emphasis may end before the colon, after it, or further on."""
    rest, emphasis = line[opening.end() :], "" if opening["closed"] else opening["emphasis"]
    if rest.startswith(emphasis[::-1]):
        return rest[len(emphasis) :].lstrip()
    return emphasis + rest.lstrip()
