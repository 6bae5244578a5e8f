"""Path globs: `*`, `?` and `[...]` within a name, and `**` for any number of names."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from mosaic_schema.errors import InvalidParameter

_TOKEN = re.compile(r"\[!?]?[^]]*]|.", re.DOTALL)
_WILDCARDS = 8


def normal(glob: str) -> str:
    """One spelling for each glob. A folder, written with a final slash, stands for all in it."""
    text = glob.strip()
    names = [name for name in text.split("/") if name not in ("", ".")]
    if text.endswith("/") or not names:
        names.append("**")
    if text.startswith(("/", "~/")) or ".." in names or not text:
        problem = "must lie within the project. Write it from the project's top, as src/**/*.py"
    elif re.search(r"{.*,.*}", text):
        problem = "has alternatives in braces. Give each as a glob of its own"
    elif text.count("*") > _WILDCARDS:
        problem = f"has more than {_WILDCARDS} stars. Use a simpler one"
    else:
        return "/".join(names)
    raise InvalidParameter(f"The glob {glob!r} {problem}.", parameter="globs")


def overlap(one: str, other: str) -> bool:
    """Whether some path matches both. Two character classes are taken to share a character."""
    return _meet(one.split("/"), other.split("/"), "**", _names_meet)


def matches(glob: str, path: str) -> bool:
    literal = re.sub(r"[*?[]", r"[\g<0>]", path)
    return overlap(glob, literal) or glob == path


def _names_meet(one: str, other: str) -> bool:
    return one == other or _meet(_TOKEN.findall(one), _TOKEN.findall(other), "*", _characters_meet)


def _characters_meet(one: str, other: str) -> bool:
    one, other = sorted((one, other), key=len)
    if "?" in (one, other) or len(one) > 1:
        return True
    return one == other if len(other) == 1 else fnmatchcase(one, other)


def _meet(a: Sequence[str], b: Sequence[str], star: str, meet: Callable[[str, str], bool]) -> bool:
    """Walks both patterns at once. `star` matches any run of items, and `meet` compares others."""
    seen, pending = set(), [(0, 0)]
    while pending:
        if (position := pending.pop()) in seen:
            continue
        seen.add(position)
        i, j = position
        if i == len(a) and j == len(b):
            return True
        if star in (*a[i : i + 1], *b[j : j + 1]):
            pending += [(min(i + 1, len(a)), j), (i, min(j + 1, len(b)))]
        elif i < len(a) and j < len(b) and meet(a[i], b[j]):
            pending.append((i + 1, j + 1))
    return False
