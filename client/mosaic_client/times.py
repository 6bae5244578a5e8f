"""Times for a person at a terminal or a phone: in this machine's zone, which is named."""

import re
from collections.abc import Callable
from datetime import datetime

_STAMP = re.compile(r"\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z")


def dated(at: str) -> str:
    """Always with its date, and with its year unless that is the present one."""
    try:
        moment = datetime.fromisoformat(at).astimezone()
    except (ValueError, OverflowError):
        return at
    year = "" if moment.year == datetime.now().year else f" {moment.year}"
    return f"{moment:%a %d %b}{year} {moment:%H:%M %Z}"


def within(sentence: str, words: Callable[[str], str] = dated) -> str:
    """The bus writes a time within its own words in UTC, since it does not know the reader."""
    return _STAMP.sub(lambda found: words(found[0]), sentence)
