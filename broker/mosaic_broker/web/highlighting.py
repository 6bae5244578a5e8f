"""Colours code by its language, with Pygments.

The code is an agent's, and a lexer's patterns can be slow on a text that is made for it. So only
the usual languages are coloured, a few lines at a time, and a very long line is left plain.
"""

from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from markupsafe import Markup, escape
from pygments import lexers
from pygments.lexer import Lexer
from pygments.token import Token

_LINES, _WIDTH = 100, 300
#: Pygments' name for each language, with the endings and names of its files.
_LANGUAGES = {
    "bash": "sh bash zsh",
    "c": "c h",
    "cpp": "cc cpp cxx hpp",
    "csharp": "cs",
    "css": "css",
    "dart": "dart",
    "docker": "dockerfile containerfile",
    "elixir": "ex exs",
    "go": "go",
    "html": "html htm vue svelte",
    "ini": "ini cfg",
    "java": "java",
    "javascript": "js mjs cjs jsx",
    "json": "json",
    "kotlin": "kt kts",
    "lua": "lua",
    "make": "mk makefile",
    "php": "php",
    "python": "py pyi",
    "ruby": "rb rakefile gemfile",
    "rust": "rs",
    "scss": "scss",
    "sql": "sql",
    "swift": "swift",
    "toml": "toml",
    "typescript": "ts mts cts tsx",
    "xml": "xml svg",
    "yaml": "yaml yml",
}
_NAMED = {word: name for name, words in _LANGUAGES.items() for word in (name, *words.split())}
_CLASSES: tuple[tuple[Any, str], ...] = (
    (Token.Comment, "comment"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Name.Tag, "keyword"),
    (Token.Literal.String, "string"),
    (Token.Literal.Number, "number"),
    (Token.Name.Builtin, "number"),
    (Token.Name.Function, "name"),
    (Token.Name.Class, "name"),
    (Token.Name.Decorator, "name"),
)


def lexer_for(path: str) -> Lexer | None:
    return lexer_named(PurePosixPath(path).name.rpartition(".")[2].lower())


def lexer_named(word: str) -> Lexer | None:
    return _lexer(_NAMED[word]) if word in _NAMED else None


def highlighted(lines: list[str], lexer: Lexer | None) -> list[Markup]:
    """One for each line, with exactly its characters."""
    found: list[Markup] = []
    for start in range(0, len(lines), _LINES):
        some = lines[start : start + _LINES]
        coloured = _coloured(some, lexer) if lexer and max(map(len, some)) <= _WIDTH else None
        found += coloured or map(escape, some)
    return found


@lru_cache
def _lexer(name: str) -> Lexer:
    return lexers.get_lexer_by_name(name, stripnl=False, startinline=True)


def _coloured(lines: list[str], lexer: Lexer) -> list[Markup] | None:
    """None if the lexer has lost a character, as it does with a byte order mark."""
    text = "\n".join(lines) + "\n"
    tokens = list(lexer.get_tokens(text))
    if "".join(words for _, words in tokens) != text:
        return None
    html = []
    for kind, words in tokens:
        name = next((name for family, name in _CLASSES if kind in family), None)
        parts = str(escape(words)).split("\n")
        html.append("\n".join(f'<i class="{name}">{p}</i>' if name and p else p for p in parts))
    return [Markup(line) for line in "".join(html).split("\n")[:-1]]
