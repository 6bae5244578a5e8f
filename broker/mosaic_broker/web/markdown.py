"""Renders what a person or an agent wrote as Markdown, so that it cannot pass for the desk.

There is no raw HTML, no image, and no heading of the page's own. A link goes only to a whole
`http` or `https` address, and is followed by its host unless it spells that out itself.
"""

from collections.abc import Sequence
from functools import lru_cache
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from markupsafe import Markup

from mosaic_broker.web.highlighting import highlighted, lexer_named
from mosaic_schema import limits
from mosaic_schema.inert import inert

_DEPTH = 20


def rendered(text: str) -> Markup:
    """A text that is too long, or nested too deeply to be shown whole, stays as it was typed."""
    html = _html(text) if len(text) <= limits.REQUIREMENT_BYTES else None
    return html or Markup('<p class="typed">{}</p>').format(inert(text))


def host_of(address: str) -> str | None:
    """None for an address that no page may link to."""
    try:
        parts = urlsplit(address)
    except ValueError:
        return None
    is_plain = "@" not in parts.netloc and "\\" not in parts.netloc and "%" not in parts.netloc
    return parts.hostname if parts.scheme in ("http", "https") and is_plain else None


@lru_cache(256)  # A page that is kept up to date is filled again and again.
def _html(text: str) -> Markup | None:
    tokens = _PARSER.parse(inert(text))
    if any(token.level >= _DEPTH - 1 for token in tokens):
        return None
    for token in tokens:
        token.attrs.pop("style", None)  # A column's alignment, which the page's policy forbids.
    return Markup(inert(_PARSER.renderer.render(tokens, _PARSER.options, {})))


class _Renderer(RendererHTML):
    def heading_open(self, *_: object) -> str:
        return '<p class="heading">'

    def heading_close(self, *_: object) -> str:
        return "</p>"

    def link_open(self, tokens: Sequence[Token], at: int, *_: object) -> str:
        if not tokens[at].attrs["href"]:  # The parser checks every address but an empty one.
            return ""
        tag = Markup('<a href="{}" target="_blank" rel="noopener noreferrer">')
        return str(tag.format(tokens[at].attrs["href"]))

    def link_close(self, tokens: Sequence[Token], at: int, *_: object) -> str:
        opening = next(tokens[n] for n in reversed(range(at)) if tokens[n].type == "link_open")
        host = host_of(str(opening.attrs["href"]))
        if not host:
            return ""
        if opening.info == "auto" and tokens[at - 1].content == opening.attrs["href"]:
            return "</a>"
        return str(Markup("</a> <small>({})</small>").format(host))

    def fence(self, tokens: Sequence[Token], at: int, *_: object) -> str:
        lines = tokens[at].content.removesuffix("\n").split("\n")
        lexer = lexer_named(tokens[at].info.strip().partition(" ")[0].lower())
        code = Markup("\n").join(highlighted(lines, lexer))
        return str(Markup("<pre><code>{}</code></pre>").format(code))


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(host_of(url))


_PARSER = _Parser(
    "js-default",
    {"html": False, "breaks": True, "linkify": True, "maxNesting": _DEPTH},
    renderer_cls=_Renderer,
).disable(["image", "reference"])  # An image becomes a link. A reference would hide its line.
if _PARSER.linkify:
    _PARSER.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # Or `cart.py` is a link.
