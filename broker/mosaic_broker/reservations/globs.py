"""Path globs: `*`, `?` and `[...]` within a name, and `**` for any number of names."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from mosaic_schema.errors import InvalidParameter

_TOKEN = re.compile(r"\[!?]?[^]]*]|.", re.DOTALL)
_WILDCARD = re.compile(r"[*?[]")
_WILDCARDS = 8
_QUICK = 4000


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
    return glob == path or overlap(glob, _WILDCARD.sub(r"[\g<0>]", path))


def first_overlap(wanted: list[str], held: list[str]) -> tuple[int, int] | None:
    """The positions of the first two that overlap."""
    pairs = itertools.product(enumerate(wanted), enumerate(held))
    return next(((i, j) for (i, one), (j, other) in pairs if overlap(one, other)), None)


def matching(paths: list[str], held: list[str]) -> list[list[int]]:
    """For each path, the positions of the globs that match it."""
    plain: defaultdict[str, list[int]] = defaultdict(list)
    for at, glob in enumerate(held):
        plain["" if _WILDCARD.search(glob) else glob].append(at)
    wild = plain.pop("", [])
    return [plain[path] + [at for at in wild if matches(held[at], path)] for path in paths]


def is_quick(ones: list[str], others: list[str]) -> bool:
    """Whether comparing each of the ones with each of the others surely takes next to no time."""
    return sum(map(len, ones)) * sum(map(len, others)) <= _QUICK


def _names_meet(one: str, other: str) -> bool:
    if one == other or not (_WILDCARD.search(one) or _WILDCARD.search(other)):
        return one == other
    return _meet(_TOKEN.findall(one), _TOKEN.findall(other), "*", _characters_meet)


def _characters_meet(one: str, other: str) -> bool:
    one, other = sorted((one, other), key=len)
    if "?" in (one, other) or len(one) > 1:
        return True
    return one == other if len(other) == 1 else fnmatchcase(one, other)


def _meet(a: Sequence[str], b: Sequence[str], star: str, meet: Callable[[str, str], bool]) -> bool:
    """`star` matches any run of items, and `meet` compares the others."""
    if star in a and star in b:  # Each one's middle fits under a star of the other.
        ends = zip(a, b, strict=False), zip(reversed(a), reversed(b), strict=False)
        return all(
            meet(*pair)
            for end in ends
            for pair in itertools.takewhile(lambda p: star not in p, end)
        )
    pattern, fixed = (a, b) if star in a else (b, a)
    pieces: list[list[str]] = [[]]
    for item in pattern:
        if item == star:
            pieces.append([])
        else:
            pieces[-1].append(item)

    def fits(piece: list[str], at: int) -> bool:
        return all(map(meet, piece, fixed[at : at + len(piece)]))

    at, end = len(pieces[0]), len(fixed) - len(pieces[-1])
    if len(pieces) == 1:
        return end == 0 and fits(pieces[0], 0)
    if at > end or not (fits(pieces[0], 0) and fits(pieces[-1], end)):
        return False
    for piece in pieces[1:-1]:  # The first place where it fits leaves the most room for the rest.
        found = next((n for n in range(at, end - len(piece) + 1) if fits(piece, n)), None)
        if found is None:
            return False
        at = found + len(piece)
    return True
