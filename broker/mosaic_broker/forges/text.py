"""Text on its way to a forge, and from one.

A forge acts on what it is given: `@name` notifies a person, "[skip ci]" keeps the checks from
running, and "fixes #3" closes an issue once it reaches the default branch. No agent's words may do
any of that.
"""

import re

#: How each comment of the bus's own ends. A forge does not show it.
MARK = "<!-- mosaic-bus"

_CLOSING = re.compile(
    r"""\b((?:clos|fix|resolv|implement|reopen)(?:e|es|ed|s|ing)?) [\s:]* (?:issues?\s+)?
    (?= [\w./-]*[\#!]\d | gh-\d | https?://\S+/(?:issues|pulls?)/\d )""",
    re.IGNORECASE | re.VERBOSE,
)
_SKIPPING = re.compile(r"\[(\w+[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]", re.IGNORECASE)
_MENTION = re.compile(r"(?<![A-Za-z0-9])(@|&\#0*64;|&\#x0*40;|&commat;)(?=\w)", re.IGNORECASE)
_CODE_OR_COMMENT = re.compile(
    r"(?P<code>^(?P<fence>```|~~~).*?(?:^(?P=fence)|\Z)|`[^`\n]+`)|<!--.*?(?:-->|\Z)",
    re.DOTALL | re.MULTILINE,
)
_INVISIBLE = re.compile("[\U000e0000-\U000e007f\0]")
_COLOUR_OR_TIME = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.M)


def without_commands(text: str) -> str:
    return _SKIPPING.sub(r"(\1)", _CLOSING.sub(r"\1 the matter of ", text))


def harmless(text: str) -> str:
    """It also mentions nobody: a space of no width follows the @."""
    return _MENTION.sub("\\1\u200b", without_commands(text))


def as_code(text: str) -> str:
    """A block of Markdown in which nothing is a link, an image or a heading."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{harmless(text)}\n{fence}"


def as_shown(markdown: str) -> str:
    """Without what a person who reads it on the forge does not see."""
    return _INVISIBLE.sub("", _CODE_OR_COMMENT.sub(lambda found: found["code"] or "", markdown))


def end_of_log(log: str, characters: int) -> str:
    """GitHub's runner goes on after the last error, with a clean-up that says nothing."""
    log = _COLOUR_OR_TIME.sub("", log)
    before, marker, after = log.rpartition("##[error]")
    if marker:
        log = before + marker + after.partition("\n")[0]
    return log.rstrip()[-characters:]
