"""Plain text to Vikunja's HTML and back, with the footer in which the bus keeps its own fields.

The footer is visible text, since Vikunja's editor drops comments and unknown attributes.
"""

import hashlib
import html
import re
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import quote, unquote

_FOOTER = re.compile(r"\[mosaic(?: requirement=([\w.~%/:#-]+))?(?: key=([0-9a-f]+))?\]")
#: The spaces that HTML would fold away.
_FOLDED = re.compile(r"^ | $|(?<= ) ")
_BLOCKS = {"p", "div", "li", "tr", "pre", "blockquote", "hr", "h1", "h2", "h3", "h4", "h5", "h6"}


class Prose(NamedTuple):
    text: str
    requirement: str | None = None
    #: What `digest` makes of the idempotency key.
    key: str | None = None


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:20]


def to_html(prose: Prose) -> str:
    """The footer comes last even when it is empty, so that the text cannot pass for one."""
    lines = prose.text.split("\n") if prose.text else []
    escaped = (_FOLDED.sub("&nbsp;", html.escape(line, quote=False)) for line in lines)
    return "".join(f"<p>{line}</p>" for line in (*escaped, f"<code>{_footer(prose)}</code>"))


def from_html(markup: str) -> Prose:
    text = _Reader().text_of(markup)
    if not (footer := _last_footer(text)):
        return Prose(text)
    before, after = text[: footer.start()], text[footer.end() :]
    if before.endswith("\n") and after[:1] in ("", "\n"):
        before = before[:-1]
    elif not before:
        after = after.removeprefix("\n")
    return Prose(before + after, footer[1] and unquote(footer[1]), footer[2])


def with_requirement(markup: str, requirement: str) -> str:
    """Leaves a person's formatting as it is."""
    if not (footer := _last_footer(markup)):
        return markup + to_html(Prose("", requirement))
    new = _footer(Prose("", requirement, footer[2]))
    return markup[: footer.start()] + new + markup[footer.end() :]


def _footer(prose: Prose) -> str:
    fields = {"requirement": quote(prose.requirement or "", safe="/:#"), "key": prose.key}
    return "[mosaic" + "".join(f" {name}={value}" for name, value in fields.items() if value) + "]"


def _last_footer(text: str) -> re.Match[str] | None:
    return next(reversed(list(_FOOTER.finditer(text))), None)


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self._lines: list[str] = []
        #: None between blocks, where white space means nothing.
        self._line: str | None = None
        self._bullet = self._link = ""

    def text_of(self, markup: str) -> str:
        # The parser raises at a marked section that it does not know.
        self.feed(markup.replace("&nbsp;", " ").replace("<![", "&lt;!["))
        self.close()
        self._end_line()
        return "\n".join(self._lines)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "br" or (tag in _BLOCKS and self._line):
            self._end_line()
        if tag in ("p", "pre", "br"):
            self._line = ""
        elif tag == "li":
            checked = dict(attrs).get("data-checked") or ""
            self._bullet = {"true": "- [x] ", "false": "- [ ] "}.get(checked, "- ")
        elif tag == "a":
            self._link = dict(attrs).get("href") or ""

    def handle_endtag(self, tag: str) -> None:
        if tag in _BLOCKS:
            self._end_line()
        elif tag in ("td", "th"):
            self.handle_data(" ")
        elif tag == "a" and self._link not in (self._line or ""):
            self.handle_data(f" ({self._link})")

    def handle_data(self, data: str) -> None:
        if not self.cdata_elem and (self._line is not None or data.strip()):
            self._line = (self._line or "") + data

    def _end_line(self) -> None:
        if self._line is not None:
            self._lines.append(self._bullet + self._line)
            self._line, self._bullet = None, ""
